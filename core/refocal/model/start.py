"""How a first estimate shares its light between the planes."""

import numpy as np

from refocal.model.geometry import Floats
from refocal.model.imaging import Imaging

BLAND_CONTRAST = 0.15
"""An image's standard deviation over its mean, below which it is mostly an even glow."""
RIDGE = 1e-3
INNER_FREEDOM = 0.03
"""How readily a written plane departs from even density, relative to one in a margin."""


def starting_profile(imaging: Imaging, contrast: Floats) -> Floats:
    """Amounts with axes (frames, planes): an even density, unless a frame's image is bland.

    The grid ends where a glow does not, so an even density images darker at the stack's ends.
    With no detail to go by, a solver would make up for that with a rim.
    """
    thickness = np.array(imaging.grid.thickness_um)
    blandness = 1 / (1 + (contrast[:, None] / BLAND_CONTRAST) ** 4)
    if blandness.max() < 0.01 or (sheets := imaging.uniform_plane_images()) is None:
        return np.tile(thickness, (len(contrast), 1))
    freedom = np.ones(len(thickness))
    freedom[imaging.grid.crop[0]] = INNER_FREEDOM
    amounts = thickness.copy()
    for _ in range(8):  # Gauss-Newton on the logarithms, toward an even image.
        image = np.maximum(sheets @ amounts, 1e-30)
        slopes = sheets * (amounts * freedom) / image[:, None]
        slopes -= slopes.mean(axis=0)
        unevenness = np.log(image) - np.log(image).mean()
        normal = slopes @ slopes.T + RIDGE**2 * np.eye(len(image))
        amounts *= np.exp(
            -np.clip(freedom * (slopes.T @ np.linalg.solve(normal, unevenness)), -1, 1)
        )
    return np.asarray(thickness * (amounts / thickness) ** blandness)
