# Optuna against simpler rules, on small tasks, where a short run has many choices to make.
only: [ames-prices, hpc-jobs, leaf-species, train-ridership]
time: 30s
seeds: [0, 1, 2]
strategies:
  optuna: {strategy: auto}
  greedy: {strategy: auto, allocator: greedy, late_focus: false}
  round-robin: {strategy: auto, allocator: round_robin, late_focus: false}
  rank: {strategy: auto, allocator: rank, late_focus: false}
baseline: [optuna]
