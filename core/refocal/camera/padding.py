"""Blank padding, as registration and stitching leave it, told from true zeros."""

import numpy as np
from numpy.typing import NDArray

from refocal.camera.noise import Raw, evenly, is_noisy, quantum

Mask = NDArray[np.bool_]

RUN = 8
"""This many blank pixels in a line are padding."""
MOST_PADDING = 0.7
"""The largest share of a noise-free frame that is padding, unless all planes have the same."""
MOST_STRAYS = 0.3
"""The largest share of blank pixels beside padding. With more, a blank region is likely there."""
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
    """Runs of the value in planes (z, y, x), or where true zeros fray them, whole lines."""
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
    # Where single pixels are blank by chance, so are thin runs.
    is_chance = strays > RARE_STRAYS * rest and padded < RUN / 2 * length
    return _blank_lines(blank) if is_ragged or is_chance else runs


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


def _blank_lines(blank: Mask) -> Mask:
    """Lines that are blank from end to end, which is improbable if most pixels beside are lit."""
    lines = np.zeros_like(blank)
    for axis in np.flatnonzero(np.array(blank.shape) >= RUN).tolist():
        lines |= blank.all(axis=axis, keepdims=True)
    beside = blank[grown(lines) & ~lines]
    is_joined = 2 * np.count_nonzero(lines) >= beside.size  # Not single lines along z.
    return lines & (is_joined and np.count_nonzero(beside) < MOST_STRAYS * beside.size)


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
    if padded == mask.size:
        return False
    has_few_strays = bool(blank - padded < RARE_STRAYS * (mask.size - padded))
    if not padded:  # The reference frame of a registered series has none, but the others do.
        return or_absent and has_few_strays
    light = np.where(mask | np.isinf(planes), np.nan, np.abs(planes.astype(np.float32) - value))
    rings, reached = [], mask
    for _ in range(3):
        wider = grown(reached)
        rings.append(light[wider & np.isfinite(light) & ~reached])
        reached = wider
    outline, beside, further = rings  # Interpolation blends the outline with the padding.
    if not all(ring.any() for ring in rings):
        return not outline.size and has_few_strays  # Only whole planes are blank.
    edge, zeros = np.median(beside), np.mean(beside == 0)
    if zeros > MOST_STRAYS or not edge > CLIFF * np.nanquantile(light, 0.25) > 0:
        return False
    if len(mask) > 1 and (mask == mask[0]).all():  # No specimen is the same in every plane.
        return True
    lowest, outline, further = light[light > 0].min(), outline[outline > 0], further[further > 0]
    if np.quantile(outline, 0.9) == lowest and not is_noisy(light):  # An even background.
        is_winding = (np.count_nonzero(np.diff(mask), axis=-1) > 2).any()  # No shift or turn is.
        if is_winding or edge < 1.5 * quantum(light[:, ::7]):
            return False
    is_plausible = padded <= MOST_PADDING * mask.size or is_noisy(light)
    return is_plausible and not _is_contour(outline, further, lowest)


def _is_contour(outline: Raw, further: Raw, lowest: float) -> bool:
    """Whether the data were cut at a threshold: their lowest values crowd along the outline.

    Beside a mask they tail off as noise does, or are as common further from it.
    """
    tenth = np.quantile(outline, 0.1, method="higher")
    cut = lowest + (tenth - lowest) / 4
    near, far = np.mean(outline <= cut), np.mean(further <= cut)
    is_abrupt = near + (near / outline.size) ** 0.5 > HARD_EDGE * np.mean(outline <= tenth)
    return bool(is_abrupt and near * (1 - far) > 2 * far * (1 - near))  # Twice the odds.
