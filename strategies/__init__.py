"""Presets and recipe templates: data only, installed as dsray.strategies."""
