# dsray's default strategy. Copy it, change what you like, and pass your copy to --strategy.
# docs/options.md lists every key.

# Drafted in this order, leaving out those that don't suit the data.
recipes: [text, lightgbm, linear, stacked, forest, kernel, network]
num_drafts: 7

allocator: optuna
tune_prob: 0.2
default_time: 5m
