"""A low estimate of the background. Too low costs little; too high erases dim structure."""

import numpy as np

from refocal.camera.noise import Raw, evenly, pixel_noise
from refocal.camera.padding import grown, padding

BLOCK = 8
MOST_PIXELS = 2**20
DARKEST = 0.01
SIGMAS_TO_DARKEST, SIGMAS_TO_QUARTILE = 2.33, 0.67
"""How far below the mean those quantiles of a normal distribution lie."""


def estimate_background(frame: Raw, blank: float | None = None) -> float:
    """The counts per pixel under the darkest part of a frame (z, y, x).

    A true background is a floor on which many blocks of pixels rest. Where the blocks keep
    getting darker, even the darkest is haze, and the estimate continues their fall.
    """
    blocks = _blocks(frame, blank)
    if not len(blocks):
        return 0.0
    means = blocks.mean(axis=(1, 2))
    darkest, quartile = np.quantile(means, [DARKEST, 0.25])
    dark = blocks[means <= quartile]
    # The first is blind to sparse photons, the second is raised by any structure.
    noise = pixel_noise(dark) or float(np.median(dark.std(axis=(1, 2))))
    block_noise = noise / blocks[0].size ** 0.5
    fall = quartile - darkest - (SIGMAS_TO_DARKEST - SIGMAS_TO_QUARTILE) * block_noise
    floor = darkest + SIGMAS_TO_QUARTILE * block_noise - max(fall, 0.0)
    # Blocks average over dark gaps that are finer than they are, as between lenslets.
    gaps = np.quantile(dark, DARKEST) + SIGMAS_TO_DARKEST * noise
    return max(float(min(floor, gaps)), 0.0)


def _blocks(frame: Raw, blank: float | None) -> Raw:
    """Small squares that hold nothing but data, with axes (block, y, x)."""
    planes = frame[evenly(len(frame), max(MOST_PIXELS // frame[0].size, 3))]
    values = planes.astype(np.float32)
    if blank is not None and (padded := padding(planes, blank)).any():
        values[grown(padded)] = np.nan
    count, height, width = values.shape
    tall, wide = min(BLOCK, height), min(BLOCK, width)
    whole = values[:, : height - height % tall, : width - width % wide]
    blocks = whole.reshape(count, height // tall, tall, -1, wide).swapaxes(2, 3)
    blocks = blocks.reshape(-1, tall, wide)
    clean: Raw = blocks[np.isfinite(blocks).all(axis=(1, 2))].astype(np.float64)
    return clean
