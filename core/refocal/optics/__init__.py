"""The objective and its pupil, which all computed PSFs share, and views of a PSF."""
