"""Recipes: candidates that dsray can draft, improve and debug without a language model."""

from dsray.recipes.declarations import Change, Recipe, Remedy, recipe
from dsray.recipes.profile import Profile

__all__ = ["Change", "Profile", "Recipe", "Remedy", "recipe"]
