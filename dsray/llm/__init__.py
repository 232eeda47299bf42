"""Talks to language models through LiteLLM, within a budget, and reads their replies."""
