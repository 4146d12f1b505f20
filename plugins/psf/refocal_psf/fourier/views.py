"""The views of a Fourier light field, as its PSF shows them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from refocal import Floats

DIMMEST = 0.1
"""The faintest spot that counts as a view, relative to the brightest."""
LEAST_SPOTS = 10
"""A view is at least this many spots wide. Nearer ones are the lobes or speckles of one PSF."""
EVENNESS = 0.6
"""The least distance between two views, relative to the usual one. A diffuser's spots have less."""


@dataclass(frozen=True)
class Views:
    count: int
    pitch_px: float
    """The distance from a view to the nearest one."""


def find_views(images: Sequence[Floats], nearest_to_focus: int) -> Views | None:
    """The views, or None if the PSF is not a few sharp spots that lie evenly apart."""
    sharpness = np.array([np.square(image).sum() / image.sum() ** 2 for image in images])
    # Among planes that are about as sharp, the one in focus has the lenslets' own pitch.
    sharp = np.flatnonzero(sharpness >= sharpness.max() / 2)
    image = ndimage.gaussian_filter(images[sharp[np.abs(sharp - nearest_to_focus).argmin()]], 1)
    labels, count = ndimage.label(image > DIMMEST * image.max(), np.ones((3, 3)))
    if count < 2:
        return None
    spots = np.array(ndimage.center_of_mass(image, labels, range(1, count + 1)))
    distances = spatial.KDTree(spots).query(spots, [2])[0]
    pitch = float(np.median(distances))
    # A Gaussian spot's full width at half maximum, from its area under the peak.
    widths = np.sqrt(image[labels > 0].sum() ** 2 / np.square(image).sum() / count / 2.27)
    is_array = pitch >= LEAST_SPOTS * widths and distances.min() >= EVENNESS * pitch
    return Views(count, pitch) if is_array else None
