"""Runs candidates on one machine: a warm process, and one confined fork of it for each job."""
