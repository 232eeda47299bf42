# auto against AutoGluon, on the eight main tasks.
only: [ames-prices, flight-delays, food-reviews, hotel-rates, hpc-jobs, lecture-ratings, telco-churn, train-ridership]
time: 60s
seeds: [0]
strategies: [auto]
peers:
  autogluon-medium:
    command: [$AUTOGLUON_PYTHON, "{here}/autogluon_peer.py", medium, "{public}", "{target}", "{metric}", "{seconds}", "{submission}"]
    seeds: [0]
  autogluon-best:
    command: [$AUTOGLUON_PYTHON, "{here}/autogluon_peer.py", best, "{public}", "{target}", "{metric}", "{seconds}", "{submission}"]
    seeds: [0]
  autogluon-v150:
    command: [$AUTOGLUON_PYTHON, "{here}/autogluon_peer.py", v150, "{public}", "{target}", "{metric}", "{seconds}", "{submission}"]
    seeds: [0]
baseline: [autogluon-medium, autogluon-best, autogluon-v150]
