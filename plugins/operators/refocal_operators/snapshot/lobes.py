"""Cutting the PSFs into lobes, such as the views of a Fourier light field. Pairs are (y, x)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from refocal import Floats

Pairs = NDArray[np.intp]
BRIGHT = 0.02
"""A spot above this share of the PSFs' peak may be a lobe. A fainter one is another's tail."""
GAP_PIXELS = 4
"""Bright pixels this near to each other belong to one lobe, as a spot's rings do."""


@dataclass(frozen=True)
class Lobes:
    """The parts into which the PSFs of all depths are cut."""

    low: Pairs
    high: Pairs
    """The box that holds all but the faint tails of each lobe, with the end left out."""
    owner: NDArray[np.integer]
    """The lobe that each of the PSF's pixels belongs to."""
    light: Floats
    """The sum of the PSFs."""

    @classmethod
    def of(cls, images: Sequence[Floats], tolerance: float) -> Lobes:
        """Lobes with such boxes that tails which wrap around cause at most this relative error."""
        light, peaks = np.zeros((2, *images[0].shape), np.float32)
        for image in images:
            light += image
            np.maximum(peaks, image / np.linalg.norm(image), out=peaks)
        # A point in the field's corner wraps on two sides. What wraps counts twice: where it is
        # missed, and where it lands.
        owner, spare = _owners(peaks), tolerance**2 / 4
        boxes = np.array([_boxes(image, owner, spare) for image in images])
        return cls(boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0), owner, light)

    def joined(self) -> Lobes:
        """All as one lobe."""
        low, high = self.low.min(axis=0, keepdims=True), self.high.max(axis=0, keepdims=True)
        return Lobes(low, high, np.broadcast_to(0, self.owner.shape), self.light)

    @property
    def reach(self) -> Pairs:
        """How far the boxes extend from the PSF's middle pixel."""
        middle = np.array(self.light.shape) // 2
        return np.asarray(np.maximum(middle - self.low, self.high - 1 - middle).max(axis=0))


def _owners(peaks: Floats) -> NDArray[np.integer]:
    """The number of each pixel's nearest bright patch."""
    ndimage = scipy.ndimage
    patches, _ = ndimage.label(ndimage.maximum_filter(peaks > BRIGHT * peaks.max(), GAP_PIXELS))
    nearest = ndimage.distance_transform_edt(
        patches == 0, return_distances=False, return_indices=True
    )
    return np.asarray(patches[*nearest] - 1)


def _boxes(image: Floats, owner: NDArray[np.integer], spare: float) -> Pairs:
    """The low and the high corner of each lobe. Beyond one side, all have `spare` of the power."""
    pixels, count = np.nonzero(image), int(owner.max()) + 1
    power, lobe, ends = np.square(image[pixels], dtype=float), owner[pixels], []
    for at, size in zip(pixels, image.shape, strict=True):
        profiles = np.bincount(lobe * size + at, power, count * size).reshape(count, size)
        most = np.minimum(spare * power.sum() / count, profiles.sum(axis=1, keepdims=True) / 4)
        before, after = (np.cumsum(each, axis=1) <= most for each in (profiles, profiles[:, ::-1]))
        ends.append((before.sum(axis=1), size - after.sum(axis=1)))
    return np.transpose(ends, (1, 2, 0))
