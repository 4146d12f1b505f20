"""The real optics, fitted to a few patches of a stack together with the specimen in them.

No specimen has negative light, so a restoration through the wrong pupil cannot explain the flares
and rings around sharp features. What it leaves unexplained gives a Gauss-Newton step for the pupil.
A term moves only if the patches' blocks agree on it, and held-out pixels are then predicted better.
The first focus moves with the pupil, and the z direction is judged against its mirror image.
"""
