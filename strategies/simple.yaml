# One coder with a notebook and tools. It can also just answer.

preset: simple  # keep this line in a copy
playbook: conversation
model: default  # a current one of whichever provider has a key
max_turns: 10
builtin_tools: [python, files, fetch_url, skills, search_models]
system_prompt: >-
  You are a careful data analyst. Answer a general question directly. For a question about the user's files, run code,
  and answer from its output.
