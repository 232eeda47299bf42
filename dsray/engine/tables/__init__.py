"""Evaluates candidates on a table, against labels that they never see."""
