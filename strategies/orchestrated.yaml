# A reviewed plan, stages that a coder and a reviewer loop on, criteria of success, reflection, and a report.

preset: orchestrated  # keep this line in a copy
playbook: stages
model: default  # a current one of whichever provider has a key
max_turns: 10  # of each attempt
max_plan_rounds: 3
max_stages: 10
max_attempts_per_phase: 5
success_threshold: 3.0
builtin_tools: [python, files, fetch_url, skills, search_models]
system_prompt: You are the coder in a team of analysts. You do one stage of a plan well, and a reviewer checks your work.
