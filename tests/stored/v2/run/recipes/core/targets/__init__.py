"""Plain functions on targets that have a structure. Recipes bundle them, so they import only NumPy."""
