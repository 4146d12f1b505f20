"""Blank padding, as registration and stitching leave it, told from true zeros."""

import numpy as np
from numpy.typing import NDArray

from refocal.camera.noise import Raw, evenly, quantum

Mask = NDArray[np.bool_]

RUN = 8
"""This many blank pixels in a line are padding."""
MOST_PADDING = 0.7
"""The largest share of a frame that is padding, unless the mask is the same in all planes."""
MOST_STRAYS = 0.15
"""The share of other pixels that may be blank by chance before runs arise by chance too."""
RARE_STRAYS = 1e-3
MOST_SPIKES = 0.15
"""The largest share of padding's outline that is single-pixel spikes. True zeros are ragged."""
HARD_EDGE = 0.15
"""The sign of a threshold: this share of the darkest tenth of the pixels beside the blank ones lies
in the lowest quarter of that tenth's range. Noise tails off instead."""
CLIFF = 0.3
"""Data meet padding at no less than this share of their lower quartile; true zeros fade in."""


def padding_value(frame: Raw) -> float | None:
    """The value whose runs are padding in this frame (z, y, x) and its like, if there is one."""
    planes = frame[evenly(len(frame), max(2**21 // frame[0].size, 3))]
    lowest = float(np.fmin.reduce(planes, axis=None))
    if np.isfinite(lowest) and lowest and _is_padding(planes, lowest, or_absent=False):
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
    outline, strays = grown(runs) & ~runs, np.count_nonzero(blank) - padded
    rest, length = runs.size - padded, np.count_nonzero(outline)
    is_ragged = length > rest / 2 or _spikes(blank, outline) > MOST_SPIKES * length
    return np.zeros_like(runs) if is_ragged or strays > MOST_STRAYS * rest else runs


def not_imaged(*missing: Mask) -> Mask | None:
    """The regions too wide to fill in, from masks (frames, z, y, x) of pixels with no data."""
    if not missing:
        return None
    gaps: Mask = np.logical_or.reduce(missing)
    wide = np.zeros_like(gaps)
    for frame, marked in zip(gaps, wide, strict=True):
        is_empty = frame.all(axis=(1, 2))
        # The planes on either side of a dropped one have seen its specimen.
        is_dropped = is_empty & np.pad(~is_empty[:-2] & ~is_empty[2:], 1)[: len(frame)]
        for z in np.flatnonzero(frame.any(axis=(1, 2)) & ~is_dropped):
            core = ~grown(~frame[z])
            marked[z] = grown(grown(grown(core & (_runs(frame[z]) | _runs(frame[z].T).T))))
    wide &= gaps
    return wide if wide.any() else None


def grown(mask: Mask) -> Mask:
    """A mask and the pixels that touch it in the same plane."""
    wider = mask.copy()
    for target, source in ((wider, mask), (wider.swapaxes(-1, -2), mask.swapaxes(-1, -2))):
        target[..., 1:] |= source[..., :-1]
        target[..., :-1] |= source[..., 1:]
    return wider


def _spikes(blank: Mask, outline: Mask) -> int:
    """How many pixels of the outline have blank ones on two opposite sides."""
    between = np.zeros_like(blank)
    between[:, 1:-1] = blank[:, :-2] & blank[:, 2:]
    between[:, :, 1:-1] |= blank[:, :, :-2] & blank[:, :, 2:]
    return int(np.count_nonzero(between & outline))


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
    is_column = len(mask) > 1 and bool((mask == mask[0]).all())
    if padded == mask.size or (padded > MOST_PADDING * mask.size and not is_column):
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
    is_winding = bool((np.count_nonzero(np.diff(mask), axis=-1) > 2).any())  # No shift or turn is.
    if not is_column and _is_thresholded(planes[grown(rim) & (planes != value)], is_winding):
        return False
    with np.errstate(invalid="ignore"):
        edge = np.nanmedian(np.abs(planes[beside].astype(np.float32) - value))
        light = np.abs(planes[~mask][::7].astype(np.float32) - value)
        inner = np.nanquantile(light, 0.25)
    # Rounded counts cannot fade in by less than one step.
    return bool(edge > CLIFF * inner > 0 and edge > 1.5 * quantum(light))


def _is_thresholded(beside: Raw, is_winding: bool) -> bool:
    """Whether the pixels beside the blank ones trace a contour, below which the data were cut."""
    values = beside[np.isfinite(beside)].astype(float)
    if not values.size:
        return False
    lowest, tenth, middle = np.quantile(values, [0, 0.1, 0.5])
    if middle == lowest:  # As in a noise-free background, too.
        return is_winding
    near = np.count_nonzero(values <= lowest + (tenth - lowest) / 4)
    return bool(near > max(HARD_EDGE * np.count_nonzero(values <= tenth), 8))
