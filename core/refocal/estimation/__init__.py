"""The estimate stage: every `auto` of a recipe gets a value, from samples of the data."""
