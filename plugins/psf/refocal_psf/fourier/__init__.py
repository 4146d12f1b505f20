"""The Fourier light-field microscope, from a recorded PSF."""
