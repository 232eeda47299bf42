"""Tasks whose reader, metric and submission a language model wrote."""
