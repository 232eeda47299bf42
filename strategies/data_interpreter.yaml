# Data Interpreter: plans a list of tasks, then codes each in one notebook and repairs it from its error.

preset: data_interpreter  # keep this line in a copy
playbook: conversation
model: default  # a current one of whichever provider has a key
max_turns: 10
plan_tasks: true
max_retries: 3
builtin_tools: [python, search_models]
system_prompt: You solve a data task by working through a plan, one notebook cell for each of its tasks.
