"""What a PSF model, an operator, a solver and a prior promise to each other.

Lengths are in micrometres and axes run z, y, x. Arrays that pass between an operator and a solver
are float32, live on one `Device`, and have a leading axis of frames that are solved independently.
"""
