"""Puts the parts of a run together, and starts or resumes it."""
