"""A low estimate of the background. Too low costs little; too high erases dim structure."""

import numpy as np

from refocal.camera.noise import MAD_TO_SIGMA, Raw, evenly, pixel_noise
from refocal.camera.padding import grown, padding

BLOCK = 8
MOST_PIXELS = 2**20
DARKEST = 0.01
CHANCE_FALL = 0.7
"""In deviations of a block's mean. Quantiles of a few hundred blocks scatter by nearly as much."""
HAZE_FALLS = 5
"""Haze may lie this many times deeper than the darkest quarter of the blocks falls."""
SIGMAS_TO_DARKEST, SIGMAS_TO_QUARTILE = 2.33, 0.67
"""How far below the mean those quantiles of a normal distribution lie."""


def estimate_background(frame: Raw, blank: float | None = None) -> float:
    """The counts per pixel under the darkest part of a frame (z, y, x).

    A true background is a floor on which many blocks of pixels rest. Where the blocks keep
    getting darker, even the darkest is haze, and the estimate continues their fall, down to the
    level at which there would be no shot noise.
    """
    blocks = _blocks(frame, blank)
    if not len(blocks):
        return 0.0
    means = blocks.mean(axis=(1, 2))
    darkest, quartile = np.quantile(means, [DARKEST, 0.25])
    dark = blocks[means <= quartile]
    # The first is blind to sparse photons, the second is raised by any structure.
    noise = pixel_noise(dark) or float(np.median(dark.std(axis=(1, 2))))
    block_noise = max(noise / blocks[0].size ** 0.5, _coarse_noise(dark))
    fall = quartile - darkest - (SIGMAS_TO_DARKEST - SIGMAS_TO_QUARTILE) * block_noise
    floor = darkest + SIGMAS_TO_QUARTILE * block_noise - max(fall, 0.0)
    if (beyond_chance := fall - CHANCE_FALL * block_noise) > 0:
        under_haze = floor - HAZE_FALLS * beyond_chance
        floor = min(floor, max(under_haze, _noiseless_level(blocks, means)))
    # Blocks average over dark gaps that are finer than they are, as between lenslets.
    gaps = np.quantile(dark, DARKEST) + SIGMAS_TO_DARKEST * noise
    return max(float(min(floor, gaps)), 0.0)


def _coarse_noise(blocks: Raw) -> float:
    """The noise of a block's mean, even where interpolation has smoothed its pixels."""
    tall, wide = (np.sign(np.arange(size) - (size - 1) / 2) / size for size in blocks.shape[1:])
    return MAD_TO_SIGMA * float(np.median(np.abs(tall @ blocks @ wide)))  # Blind to slopes.


def _noiseless_level(blocks: Raw, means: Raw) -> float:
    """Where the line of variance against mean meets 0: shot noise shows the camera's offset."""
    if min(blocks.shape[1:]) < BLOCK or len(blocks) < 100:
        return 0.0
    finest = np.diff(np.diff(blocks, 3, axis=1), 3, axis=2)
    darker = np.array_split(np.argsort(means)[: 2 * len(means) // 3], 6)
    levels, variances = (
        np.array([np.median(values[group]) for group in darker])
        for values in (means, np.mean(finest**2, axis=(1, 2)))
    )
    if not variances[-1] > 1.1 * variances[0] > 0:
        return 0.0
    slope, intercept = np.polyfit(levels / levels[-1], variances / variances[-1], 1)
    return float(-intercept / slope * levels[-1]) if slope > 0 else 0.0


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
