# `dsray qa check`: runs a library's seed questions. It uses no model.

preset: qa_check  # keep this line in a copy
playbook: check
parallel_calls: 4  # seeds at once
mlflow: false
