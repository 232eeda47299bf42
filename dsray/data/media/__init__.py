"""Finds and reads the files that rows name: images, sounds and signals."""
