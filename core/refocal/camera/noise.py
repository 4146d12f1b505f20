"""Robust, scale-free statistics of raw pixels, from samples that stay small for any frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Raw = NDArray[Any]
"""Counts in the file's own type."""

MAD_TO_SIGMA = 1.4826
NOISY_TURNS = 0.15
"""The least share of local extrema in a noisy row. White noise has two in three."""


def evenly(length: int, most: int) -> NDArray[np.intp]:
    """Up to `most` indices below `length`, both ends included."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(np.intp)


def sample_rows(frame: Raw) -> NDArray[np.float64]:
    """A few hundred rows from all over a frame (z, y, x)."""
    planes, rows, columns = frame.shape
    plane, row = np.divmod(evenly(planes * rows, 251), rows)
    return frame[plane, row].astype(np.float64).reshape(-1, columns)


def quantum(values: Raw) -> float:
    """The least step between two values: one count, whatever the data were scaled by."""
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    return float(steps.min()) if steps.size else 0.0


def pixel_noise(rows: NDArray[np.floating]) -> float:
    """The typical standard deviation of a pixel, from second differences along the last axis."""
    with np.errstate(invalid="ignore"):
        bends = np.abs(np.diff(rows, 2))
    bends = bends[np.isfinite(bends)]
    return MAD_TO_SIGMA * float(np.median(bends)) / 6**0.5 if bends.size else 0.0


def is_noisy(frame: Raw, below: float = np.inf) -> bool:
    """Whether the pixels of a frame (z, y, x) that lie below a level have any noise."""
    rows = sample_rows(frame)
    with np.errstate(invalid="ignore"):
        slopes = np.sign(np.diff(rows))
    turns = np.count_nonzero(slopes[:, 1:] * slopes[:, :-1] < 0)
    return bool(turns > NOISY_TURNS * np.count_nonzero(rows < below))


def short(value: float) -> float:
    """A value with no more digits than float32 holds, for the run record."""
    return float(str(np.float32(value)))
