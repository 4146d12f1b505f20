"""Running any solver on any problem: the loop, stopping criteria, and the fitter."""
