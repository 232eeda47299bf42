# `dsray qa answer`: a small model answers many questions at once, from a library's signatures.

preset: qa_answer  # keep this line in a copy
playbook: answer
model: default-small  # a current, cheap one of whichever provider has a key
temperature: 0
prompt_tokens: 4000
max_turns: 6
parallel_calls: 24  # and so many questions at once
tool_calls: text
cell_time: 2m
