# AIDE: draft several solutions, repair those that break, and improve the best by one change at a time.

preset: aide  # keep this line in a copy
model: default  # a current one of whichever provider has a key
default_nodes: 10

num_drafts: 5
debug_prob: 0.8
max_debug_depth: 10
allocator: optuna  # greedy gives the original rule: always the best node
tune_prob: 0
blend: false

# For --model builtin
recipes: [all]
