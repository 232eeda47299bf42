"""Mirrors a run's journal into MLflow."""
