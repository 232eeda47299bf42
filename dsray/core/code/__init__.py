"""Reads candidates' and users' Python without trusting it."""
