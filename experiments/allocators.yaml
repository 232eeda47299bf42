# Optuna against choice by rank with no portfolio, on real runs. replay.py compares them on many more tasks.
only: [ames-prices, hotel-rates, hpc-jobs, telco-churn]
time: 30s
seeds: [0]
strategies:
  optuna: {strategy: auto}
  rank: {strategy: auto, allocator: rank, portfolio: false}
baseline: [rank]
