"""Finds and reads image and audio files."""
