"""Operators turn a policy's request into a candidate's code."""
