# AutoKaggle: phases that a model plans and a reviewer rates. The last one's code is scored on a hidden holdout.

preset: autokaggle  # keep this line in a copy
playbook: phases
model: default  # a current one of whichever provider has a key
max_turns: 10  # of each attempt
max_attempts_per_phase: 5
success_threshold: 3.0
parallel_attempts: 1
max_stages: 8
folds: holdout
blend: false
builtin_tools: [python, files]
system_prompt: You are the developer in a competition team. You do one phase of a plan well, and a reviewer rates your work.
