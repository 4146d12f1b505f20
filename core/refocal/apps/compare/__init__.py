"""Several variants of one recipe, measured alike and reported together."""
