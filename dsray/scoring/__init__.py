"""Scores predictions against the hidden labels, and blends them."""
