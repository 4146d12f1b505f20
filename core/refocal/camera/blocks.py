"""Small squares of pixels, whose means and variances show the camera and the background."""

import numpy as np
from numpy.typing import NDArray

from refocal.camera.noise import Raw, evenly, is_noisy
from refocal.camera.padding import grown, padding

SIDE = 8
MOST_PIXELS = 2**20
ORDER = 4
GAP_SIGMAS = 5

Blocks = NDArray[np.float64]
"""Blocks of pixels, with axes (block, y, x)."""


def sampled_planes(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """The indices of the planes of a frame (z, y, x) that blocks are taken from."""
    return evenly(shape[0], max(MOST_PIXELS // (shape[1] * shape[2]), 3))


def without_padding(planes: Raw, blank: float | None) -> Raw:
    """A copy in floats, with NaN for the padding and the pixels that touch it."""
    values = planes.astype(np.float32)
    if blank is not None and (padded := padding(planes, blank)).any():
        values[grown(padded)] = np.nan
    return values


def clean_blocks(frame: Raw, blank: float | None) -> Blocks:
    """Blocks from all over a frame (z, y, x) that have neither padding nor NaN."""
    planes = without_padding(frame[sampled_planes(frame.shape)], blank)
    count, height, width = planes.shape
    tall, wide = min(SIDE, height), min(SIDE, width)
    whole = planes[:, : height - height % tall, : width - width % wide]
    bands = whole.reshape(count, height // tall, tall, -1, wide).swapaxes(2, 3)
    # Of large planes, some rows of blocks tell as much as all.
    some = evenly(count * (height // tall), max(2 * MOST_PIXELS // (tall * width), count))
    blocks = bands[np.divmod(some, height // tall)].astype(np.float64, order="C")
    blocks = blocks.reshape(-1, tall, wide)
    clean: Blocks = blocks[np.isfinite(blocks).all(axis=(1, 2))]
    return clean


def without_cut(blocks: Blocks) -> Blocks:
    """The blocks, less those that a threshold has touched, leaving a value far below the noise."""
    lowest = blocks.min(initial=np.inf)
    rest: Blocks = blocks[blocks.min(axis=(1, 2)) > lowest]
    if not (np.any(blocks.max(axis=(1, 2)) == lowest) and len(rest) and is_noisy(rest)):
        return blocks
    gap = blocks[blocks > lowest].min() - lowest
    return rest if gap > GAP_SIGMAS * np.median(noise_variances(rest)) ** 0.5 else blocks


def noise_variances(blocks: Blocks) -> NDArray[np.float64]:
    """Each block's mean square of high differences along both y and x.

    The optics pass little or nothing so fine, so it is the variance of a pixel's noise.
    """
    down, across = (_differences(size) for size in blocks.shape[1:])
    finest = down @ (blocks - blocks[:, :1, :1]) @ across.T
    return np.asarray(np.mean(finest**2, axis=(1, 2)))


def _differences(size: int) -> NDArray[np.float64]:
    """A matrix of high-order differences, with rows scaled to keep white noise's variance."""
    rows = np.diff(np.eye(size), min(ORDER, size - 1), axis=0)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
