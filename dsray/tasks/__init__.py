"""From a user's files to a task: tables, target, metric, folds and the submission's layout."""
