"""A PSF from recordings of beads."""
