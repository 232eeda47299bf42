"""The types that every other layer shares. Nothing here knows of Ray, Optuna or MLflow."""
