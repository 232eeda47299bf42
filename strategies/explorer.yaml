# Data Explorer: adds, edits and runs notebook cells, and has a vision model read each plot.
# Given a question file or a helper library, it answers as `dsray qa answer` does.

preset: explorer  # keep this line in a copy
playbook: conversation
model: default  # a current one of whichever provider has a key
max_turns: 10
builtin_tools: [notebook, files, fetch_url, skills, search_models]
describe_plots: true
system_prompt: >-
  You explore data in a notebook that a colleague will read. Take one step at a time, and let each result choose the
  next. Check the data's quality before you trust it. Plot what matters, and improve a plot if its description shows a
  flaw. Mend a failed cell by editing it, and note each finding beside its cell.
