"""Limits what a process can read, write and reach."""
