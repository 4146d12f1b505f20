"""Images of emitters that lie off the grid, summed one by one from the PSF, with no operator."""

import numpy as np

from refocal_psf import Widefield
from runs import OPTICS

PSF = Widefield(**{key: value for key, value in OPTICS.items() if key != "name"})


def imaged(emitters, shape, voxel_um, first_focus_um, psf=PSF):
    """Rows of depth, y, x and counts, seen in planes that run into the sample."""
    focus = first_focus_um + voxel_um[0] * np.arange(shape[0])
    y, x = (
        spacing * np.arange(size) for spacing, size in zip(voxel_um[1:], shape[1:], strict=True)
    )
    image, fine = np.zeros(shape, np.float32), voxel_um[2] / 4
    for depth, at_y, at_x, counts in emitters:
        ring, share = np.divmod(np.hypot(y[:, None] - at_y, x - at_x) / fine, 1)
        ring = ring.astype(int)
        light = psf.intensity(focus, np.array([depth]), fine * np.arange(ring.max() + 2))[:, 0]
        light *= counts * voxel_um[1] * voxel_um[2]
        image += light[:, ring] * (1 - share) + light[:, ring + 1] * share
    return image


def point(shape=(16, 32, 32), voxel_um=(0.3, 0.1, 0.1), peak=200, psf=PSF):
    """One emitter, in focus at the middle voxel of a stack whose first focus is 1 um."""
    z, y, x = np.array(shape) // 2 * voxel_um
    depths = np.linspace(0, 2 * (1 + z), 400)
    depth = np.interp(1 + z, psf.best_focus_um(depths), depths)
    image = imaged([(depth, y, x, 1)], shape, voxel_um, 1.0, psf)
    return peak * image / image.max()


def scattered(depths_um, width_um, seed=0, spots=30, filaments=3):
    """Spots and short, tilted filaments, some of them outside the field."""
    random = np.random.default_rng(seed)
    low, high = (depths_um[0], -1, -1), (depths_um[1], width_um + 1, width_um + 1)
    rows = [(*at, random.uniform(0.3, 1)) for at in random.uniform(low, high, (spots, 3))]
    for start in random.uniform(low, high, (filaments, 3)):
        way = random.normal(size=3) * (0.3, 1, 1)
        line = start + np.arange(12)[:, None] * 0.12 * way / np.linalg.norm(way)
        rows += [(*at, 0.3) for at in line if at[0] > 0]
    return np.array(rows)
