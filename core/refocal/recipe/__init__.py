"""Recipes: from YAML and `--set` to validated settings, and back."""
