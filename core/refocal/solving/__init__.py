"""Running any solver on any problem."""
