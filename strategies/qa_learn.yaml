# `dsray qa learn`: a strong model solves seed questions, and grows a library from its solutions.

preset: qa_learn  # keep this line in a copy
playbook: learn
model: default  # a current one of whichever provider has a key
max_turns: 10  # of each attempt
max_stages: 10  # seeds
max_attempts_per_phase: 3
tool_calls: text
