# Five times the budget, to compare with main.yaml.
only: [ames-prices, flight-delays, hotel-rates, hpc-jobs]
time: 300s
seeds: [0]
strategies: [auto]
