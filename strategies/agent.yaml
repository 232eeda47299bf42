# A general agent. Declare yours in a file of its own: docs/agents.md shows how.
# Given files, the top-level agent has the tools python and files, unless builtin_tools says otherwise.

preset: agent  # keep this line in a copy
playbook: conversation
model: default  # a current one of whichever provider has a key
max_turns: 10
planner: true  # once it has tools or sub-agents
creativity: precise
temperature: null  # so that creativity sets it
message_window_size: 12
max_retries: 5
delay_after_error: 1
max_reflection_rounds: 1
