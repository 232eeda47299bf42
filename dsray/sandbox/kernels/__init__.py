"""Confined Jupyter kernels, for agents' notebooks."""
