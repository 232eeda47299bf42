"""Answers batches of questions, with a helper library that it learns."""
