# DS-Agent: a chain of plan, execute and log, guided by retrieved cases.

preset: dsagent  # keep this line in a copy
model: default  # a current one of whichever provider has a key
default_nodes: 10

chain: true
research_log: true
max_debug_depth: 3
race: false  # each experiment is logged with its full score
tune_prob: 0
blend: false
enable_rag: true  # for the cases in case_dir, if you give one

# For --model builtin
recipes: [all]
