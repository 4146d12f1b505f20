"""Where a focal stack lies: its first focus and its z direction, found from the data.

An index mismatch stretches the PSF along z and makes it lopsided, more so with depth. A specimen's
spots, filaments and membranes favour no side. So of the filters matched to each depth, the right
one gathers their light into the highest peaks. Unlike a trial restoration, this takes no
iterations, and it needs neither the background nor the gain. Only for a specimen with no spots, or
a PSF that hardly skews, as in a confocal, do a few trial restorations of one small patch follow.
"""
