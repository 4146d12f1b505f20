"""The seam between shared array code and the hardware that it runs on."""
