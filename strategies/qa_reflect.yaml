# `dsray qa reflect`: a strong model reviews a batch's solutions, and patches the library.

preset: qa_reflect  # keep this line in a copy
playbook: reflect
model: default  # a current one of whichever provider has a key
max_stages: 20  # groups of similar questions
max_attempts_per_phase: 2
