"""Optuna's two jobs: dividing the budget among branches, and tuning a node's SPACE."""
