"""The level at which a frame is clipped, judged by its values and never by its type."""

import math

import numpy as np

from refocal.camera.noise import Raw, is_noisy, quantum

FULL_SCALES = frozenset({2**bits - 1 for bits in (8, 10, 11, 12, 13, 14, 15, 16)})
BRIGHTEST_ROWS = 256
LEVELS_BELOW = 32
CHANCE = 1e-4
"""Ties at the top that are less likely than this come from clipping."""


def clipping_level(frame: Raw, hot: Raw | None = None) -> float | None:
    """The highest value of a frame (z, y, x), if pixels pile up there; `hot` (y, x) aside."""
    usable = np.ones(frame.shape[1:], bool)
    if hot is not None:
        usable[*hot[((hot >= 0) & (hot < usable.shape)).all(axis=1)].T] = False
    peaks = np.fmax.reduce(frame, axis=2).astype(float)
    for row in np.flatnonzero(~usable.all(axis=1)):
        peaks[:, row] = np.fmax.reduce(np.where(usable[row], frame[:, row], -np.inf), axis=1)
    planes, rows = np.divmod(np.argsort(-peaks, axis=None)[:BRIGHTEST_ROWS], frame.shape[1])
    sample = frame[planes, rows][usable[rows]]
    levels, ties = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if len(levels) < 3:
        return None
    top = float(levels[-1])
    if top in FULL_SCALES and (ties[-1] > 1 or top == max(FULL_SCALES)):
        return top

    below = ties[-1 - LEVELS_BELOW : -1]
    # A symmetric or tiled image repeats every value, and a noise-free one may have a plateau.
    if ties[-1] < 2 * np.median(below) or not is_noisy(frame, top):
        return None
    # Counts fall towards the top, so the nearest levels bound those to expect at it.
    nearest = min(int(np.searchsorted(below[::-1].cumsum(), LEVELS_BELOW)) + 1, len(below))
    expected = below[-nearest:].sum() * quantum(levels) / (top - float(levels[-1 - nearest]))
    extra = int(ties[-1]) - 1
    log_chance = extra * math.log(expected) - expected - math.lgamma(extra + 1)
    return top if extra > 2 * expected and log_chance < math.log(CHANCE) else None
