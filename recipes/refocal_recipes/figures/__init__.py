"""The figures that the papers' recipes name, with the measures that only they need."""
