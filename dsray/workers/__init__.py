"""Runs jobs and kernels on Ray actors."""
