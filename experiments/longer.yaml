# Five times the budget, on the three largest of the main tasks and of the held-out tables. Put all six in one folder.
only: [flight-delays, hotel-rates, lecture-ratings, adult-income, movie-ratings, police-stops]
time: 300s
seeds: [0]
strategies:
  auto: {}
  auto-60s: {strategy: auto, time: 60s}
peers:
  autogluon-best:
    command: [$AUTOGLUON_PYTHON, "{here}/autogluon_peer.py", best, "{public}", "{target}", "{metric}", "{seconds}", "{submission}"]
baseline: [autogluon-best]
