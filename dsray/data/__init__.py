"""Reads a user's files as tables with typed columns."""
