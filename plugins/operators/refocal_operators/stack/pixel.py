"""What sampling with pixels does to each lateral frequency.

A voxel sums the dye over the area over which a pixel sums the light. That blur is therefore in the
specimen already, and the map from one to the other must not add it again.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from refocal import Floats, Grid

NODES = 65


def pixel_transfer(grid: Grid, band_limit: float, sharpest: Callable[[Floats], Floats]) -> Floats:
    """The factor at each frequency of the half spectrum.

    For an adequately sampled stack it is 1. Otherwise the frequencies that fold onto each one are
    added, weighted by the pixel's sinc and by `sharpest`, the in-focus transfer function.
    Without them the kernel rings, and the model misses light that the pixels do record.
    """
    (height, width), (dy, dx) = grid.plane_shape, grid.pixel_um
    nodes = np.linspace(0, 0.5, NODES)  # cycles per pixel
    factor = np.ones((NODES, NODES))
    folds = [
        int(band_limit * step + 0.5) * (size > 1) for step, size in [(dy, height), (dx, width)]
    ]
    if any(folds):
        frequency = np.linspace(0, band_limit, NODES)
        envelope = np.maximum.accumulate(sharpest(frequency)[::-1])[::-1]

        def passed(y: Floats, x: Floats) -> Floats:
            distance = np.hypot(y[:, None] / dy, x / dx)
            return np.asarray(np.interp(distance, frequency, envelope, right=0))

        direct = np.maximum(passed(nodes, nodes), 1e-6 * envelope[0])
        for m, n in product(*(range(-fold, fold + 1) for fold in folds)):
            if m or n:
                y, x = nodes + m, nodes + n
                factor += np.outer(np.sinc(y), np.sinc(x)) * passed(y, x) / direct
    rows, columns = (
        np.maximum(1 - np.abs(np.abs(cycles)[:, None] - nodes) / nodes[1], 0)
        for cycles in (np.fft.fftfreq(height), np.fft.rfftfreq(width))
    )
    return np.asarray(rows @ factor @ columns.T)
