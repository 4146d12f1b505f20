"""The operator of a microscope that records a volume in one frame, with a PSF for each depth."""
