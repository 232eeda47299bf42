"""Describes a folder's files to a model."""

Outline = tuple[str, ...]  # the same description, from the fullest to the briefest
SAMPLE_ROWS = 20_000
