# AutoMind: AIDE's tree, with expert tricks, past cases, and hard plans coded step by step.

preset: automind  # keep this line in a copy
model: default  # a current one of whichever provider has a key
default_nodes: 10

num_drafts: 5
debug_prob: 0.8
max_debug_depth: 10
allocator: optuna
greedy_prob: 0.8  # under `allocator: greedy`, another branch's best is taken the rest of the time
tune_prob: 0
blend: false

trick_prob: 0.8
stepwise: true
complexity_threshold: 3.5
max_code_steps: 6
code_step_tries: 3
enable_rag: true  # for the cases in case_dir, if you give one

# For --model builtin
recipes: [all]
