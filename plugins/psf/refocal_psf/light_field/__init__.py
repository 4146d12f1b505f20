"""The light-field microscope of Broxton et al., Optics Express 21, 25418 (2013)."""
