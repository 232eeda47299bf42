# DeepAnalyze: a dialogue in <Analyze>, <Code>, <Execute> and <Answer> blocks.

preset: deepanalyze  # keep this line in a copy
playbook: conversation
model: default  # a current one of whichever provider has a key
max_turns: 10
tool_calls: tags
builtin_tools: [python]
system_prompt: You are a data scientist who works alone, from raw files to a clear, well-supported answer.
