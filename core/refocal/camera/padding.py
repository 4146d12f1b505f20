"""Blank padding, as registration and stitching leave it, told from true zeros."""

import numpy as np
from numpy.typing import NDArray

from refocal.camera.noise import Raw, evenly, quantum

Mask = NDArray[np.bool_]

RUN = 8
"""This many blank pixels in a line are padding."""
MOST_PADDING = 0.7
"""Share of a frame. With more, the zeros are the background of a sparse image."""
MOST_STRAYS = 0.15
"""Share of the other pixels that may be blank by chance, before runs arise by chance too."""
RARE_STRAYS = 1e-3
LONGEST_OUTLINE = 4
"""In heights plus widths of a plane. Padding has straight edges; true zeros are ragged."""
CLIFF = 0.3
"""Data meet padding at no less than this share of their lower quartile; true zeros fade in."""


def padding_value(frame: Raw) -> float | None:
    """The value whose runs are padding in this frame (z, y, x) and its like, if there is one."""
    planes = frame[evenly(len(frame), max(2**21 // frame[0].size, 3))]
    lowest = float(np.fmin.reduce(planes, axis=None))
    if -np.inf < lowest < 0 and _is_padding(planes, lowest, or_absent=False):
        return lowest
    return 0.0 if _is_padding(planes, 0.0, or_absent=True) else None


def padding(planes: Raw, value: float) -> Mask:
    """Runs of the value in planes (z, y, x), unless they are as ragged as true zeros."""
    blank: Mask = planes == value
    runs = np.zeros_like(blank)
    touched = np.flatnonzero([np.count_nonzero(plane) >= RUN for plane in blank])
    for z in touched:
        runs[z] = _runs(blank[z]) | _runs(blank[z].T).T
    if not runs.any():
        return runs
    for _ in range(3):  # The corners of a rotated frame taper to less than a run.
        runs = grown(runs) & blank
    padded = np.count_nonzero(runs)
    outline, strays = np.count_nonzero(grown(runs)) - padded, np.count_nonzero(blank) - padded
    rest = runs.size - padded
    is_ragged = outline > min(LONGEST_OUTLINE * sum(runs.shape[1:]) * len(touched), rest / 2)
    return np.zeros_like(runs) if is_ragged or strays > MOST_STRAYS * rest else runs


def grown(mask: Mask) -> Mask:
    """A mask and the pixels that touch it in the same plane."""
    wider = mask.copy()
    for target, source in ((wider, mask), (wider.swapaxes(-1, -2), mask.swapaxes(-1, -2))):
        target[..., 1:] |= source[..., :-1]
        target[..., :-1] |= source[..., 1:]
    return wider


def _runs(blank: Mask) -> Mask:
    starts = blank.shape[-1] - RUN + 1
    runs = np.zeros_like(blank)
    if starts > 0:
        begins = blank[..., :starts].copy(order="K")
        for shift in range(1, RUN):
            begins &= blank[..., shift : shift + starts]
        for shift in range(RUN):
            runs[..., shift : shift + starts] |= begins
    return runs


def _is_padding(planes: Raw, value: float, or_absent: bool) -> bool:
    mask = padding(planes, value)
    padded, blank = np.count_nonzero(mask), np.count_nonzero(planes == value)
    if padded > MOST_PADDING * mask.size:
        return False
    strays = (blank - padded) / (mask.size - padded)
    if not padded:  # The reference frame of a registered series has none, but the others do.
        return or_absent and bool(strays < RARE_STRAYS)
    rim = grown(mask)  # Interpolation blends this pixel with the padding.
    beside = grown(rim) & ~rim
    if not beside.any():  # Only whole planes are blank.
        return bool(strays < RARE_STRAYS)
    if np.mean(planes[beside] == value) > MOST_STRAYS:
        return False
    with np.errstate(invalid="ignore"):
        edge = np.nanmedian(np.abs(planes[beside].astype(np.float32) - value))
        light = np.abs(planes[~mask][::7].astype(np.float32) - value)
        inner = np.nanquantile(light, 0.25)
    # Rounded counts cannot fade in by less than one step.
    return bool(edge > CLIFF * inner > 0 and edge > 1.5 * quantum(light))
