"""Runs candidates: Ray actor, then warm process, then one confined fork per job."""
