"""What a model is told beyond the task: expert tricks, and cases from earlier runs."""
