"""What a run returns, and what can be read from its folder."""
