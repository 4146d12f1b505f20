"""Taking the camera out of one frame of a bead: its offset, its noise and its hot pixels.

Most of such a frame is dark. Noise that was left there would outweigh the bead.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from refocal import Floats

BLOCK = 8
"""The side of the blocks of pixels among which the dark ones are sought."""
DARK_SIGMAS = 2.5
"""How far a dark block's mean may lie above the background, in units of its noise."""
WHITENESS = 1.6
"""The most by which dark pixels may vary more than their finest detail does. Noise gives 1."""
DARK_BLOCKS, DARK_PIXELS = 0.1, 0.01
"""The share of the blocks that has to be dark; failing that, of the pixels that is taken to be."""
LOW_FLOOR = 0.1
"""The share of the mean above which a floor is an offset, even where values are not counts."""
LEAST_NOISE, FEW_COUNTS = 0.5, 20
"""The noise that whole counts are taken to have, so that a lone one is no signal among many."""
CERTAIN_SIGMAS, LIKELY_SIGMAS = 6.5, 2.5
"""The signal that noise is unlikely to show once in a whole stack, and that at a spot's edge."""
BINOMIAL = np.array([0.25, 0.5, 0.25], np.float32)
SMOOTHED_NOISE = 0.375
"""The share of white noise that is left by that filter along both axes."""
SHOULDER = 0.08
"""Light from a point lifts the adjacent pixels by more than this share of its peak."""


def background_and_noise(frame: Floats) -> tuple[float, float]:
    """The mean and the standard deviation of the pixels that the bead does not light."""
    rows, columns = (size // BLOCK for size in frame.shape)
    squares = frame[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK)
    blocks = squares.swapaxes(1, 2).reshape(-1, BLOCK, BLOCK)
    means = blocks.mean(axis=(1, 2), dtype=float)
    variances = blocks.var(axis=(1, 2), ddof=1)
    is_counts = bool(np.ptp(frame) > FEW_COUNTS and np.array_equal(frame, np.rint(frame)))
    dark = means <= np.quantile(means, DARK_BLOCKS)
    noise = math.sqrt(variances[dark].mean())
    finest = np.diff(np.diff(blocks[dark], 2, axis=1), 2, axis=2) / 6
    if noise > WHITENESS * math.sqrt(np.square(finest).mean()):
        # No part is dark, as behind a diffuser. A computed PSF's low floor is its own light.
        floor = float(np.quantile(frame, DARK_PIXELS))
        return floor if is_counts or floor > LOW_FLOOR * frame.mean() else 0.0, 0.0
    # From above, as the faint tails of the spots lift the median.
    level, before = np.median(means), len(means) + 1
    while (dark := means <= level + DARK_SIGMAS * noise / BLOCK).sum() < before:
        level, noise = means[dark].mean(), math.sqrt(np.median(variances[dark]))
        before = dark.sum()
    return float(level), max(noise, LEAST_NOISE * is_counts)


def hot_pixels(least: Floats, noise: float) -> NDArray[np.bool_]:
    """The lone pixels that stand out in every frame, given each one's least light."""
    light = least - np.median(least)
    hot = np.asarray((light > CERTAIN_SIGMAS * noise) & (around(light) < SHOULDER * light))
    hot[least.shape[0] // 2, least.shape[1] // 2] = False  # A central view's spot stays there.
    return hot


def around(frame: Floats) -> Floats:
    """The mean of each pixel's four neighbours."""
    cross = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4
    return np.asarray(ndimage.correlate(frame, cross, mode="mirror"))


def denoised(light: Floats, noise: float) -> Floats:
    """Keeps the spots as they are, and of the rest what stands out of the noise once smoothed."""
    sigmas = _smoothed(light) / (SMOOTHED_NOISE * noise)
    spots = ndimage.binary_propagation(sigmas > CERTAIN_SIGMAS, mask=sigmas > LIKELY_SIGMAS)
    spots = ndimage.maximum_filter(spots, 3)  # Or only the lucky pixels of an edge would stay.
    halo = _halo(light * ~spots, (~spots).astype(np.float32), noise)
    return np.where(spots, np.maximum(light, 0), halo)


def _halo(sums: Floats, areas: Floats, noise: float) -> Floats:
    """The light per pixel from sums over `areas` pixels, in wider bins where it is fainter."""
    rows, columns = sums.shape
    if min(rows, columns) < 2 * BLOCK:
        return np.zeros(sums.shape, np.float32)
    sums, areas = _binned(sums), _binned(areas)
    light, area = _smoothed(sums), np.maximum(_smoothed(areas), 1)
    found = light > CERTAIN_SIGMAS * SMOOTHED_NOISE * noise * np.sqrt(area)
    halo = np.where(found, light / area, _halo(sums * ~found, areas * ~found, noise))
    return halo.repeat(2, axis=0).repeat(2, axis=1)[:rows, :columns]


def _smoothed(values: Floats) -> Floats:
    along_x = ndimage.correlate1d(values, BINOMIAL, 1, mode="constant")
    return np.asarray(ndimage.correlate1d(along_x, BINOMIAL, 0, mode="constant"))


def _binned(values: Floats) -> Floats:
    even = np.pad(values, [(0, size % 2) for size in values.shape])
    rows = even[0::2] + even[1::2]
    return rows[:, 0::2] + rows[:, 1::2]
