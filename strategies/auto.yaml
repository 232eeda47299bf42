# dsray's default strategy: recipes, joined by a language model only if you name one.
# Copy it, change what you like, and pass your copy to --strategy. docs/options.md lists every key.

preset: auto  # keep this line in a copy
default_time: 5m

# All that are installed and suit the data can be drafted.
recipes: [all]
num_drafts: 16
tune_prob: 0.2

allocator: optuna
portfolio: true  # start from results on stored tasks
patience: auto  # stop once more search would only fit the validation rows
blend_reward: true
cost_aware: true
late_focus: true

# With a model
recipes_first: true
max_debug_depth: 4
run_memory: false
diagnosis: true
error_analysis: true
sample_first: true
patches: true
turns_per_node: auto
reflect_on_stall: true
merge_on_stall: true
