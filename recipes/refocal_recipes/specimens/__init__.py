"""The specimens that `input.simulate` can name."""
