"""The map between two channels, from the centres of beads that both show.

Positions are (z, y, x) in voxels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial import KDTree

from refocal.errors import RefocalError
from refocal.model.geometry import Floats, Shape
from refocal.optics.alignment import STEEPEST, ChannelMap
from refocal.optics.widths import half_width

LEAST_SIGMAS = 8
"""The least height of a bead over the noise of the smoothed image."""
FAINTEST = 0.15
"""The least height of a bead, relative to a typical one. Fainter peaks are dirt or rings."""
MOST_BEADS = 2000
LEAST_FOR_GRADIENT = 6
LEAST_SPREAD = 0.05
"""The RMS spread of beads in every direction, over the frame's size, that fixes a gradient."""
OUTLIER_MEDIANS = 3.5
"""A pair that the map misses by this many times the median is left out."""


@dataclass(frozen=True)
class Beads:
    centres: Floats
    """With axes (bead, coordinate)."""
    width: float
    """Their full width at half maximum, in pixels."""


@dataclass(frozen=True)
class MeasuredMap:
    map: ChannelMap
    pairs: int
    has_gradient: bool
    before: Floats
    """The median distance between a bead's two images in voxels: along z, and across."""
    after: Floats


def find_beads(stack: Floats) -> Beads:
    """The beads whose focus and whose whole spot lie within a stack or a plane."""
    smooth = ndimage.gaussian_filter(stack, 1.0, mode="nearest")
    top = smooth.max(axis=0)
    top -= ndimage.uniform_filter(ndimage.minimum_filter(top, 31), 31)
    top -= np.median(top)
    noise = 1.5 * np.median(np.abs(top))
    peaks = np.argwhere((top == ndimage.maximum_filter(top, 5)) & (top > LEAST_SIGMAS * noise))
    peaks = peaks[np.argsort(-top[*peaks.T])][:MOST_BEADS]
    if not len(peaks):
        return Beads(np.empty((0, 3)), 1.0)
    heights = top[*peaks.T]
    # The median by power, which neither specks of dirt nor a few clumps move far.
    typical = int(np.searchsorted(np.cumsum(heights**2), np.sum(heights**2) / 2))
    peaks = peaks[heights >= FAINTEST * heights[typical]]
    peaks = np.column_stack([smooth[:, *peaks.T].argmax(axis=0), peaks])
    widths = np.array([_widths(smooth, peak) for peak in peaks[:50]])
    axial, lateral = (np.median(w[w > 0]) if (w > 0).any() else 2.0 for w in widths.T)
    sigma = np.array([axial, lateral, lateral]) / 2.355
    centres = [centre for peak in peaks if (centre := _centre(stack, peak, sigma)) is not None]
    return Beads(np.reshape(centres, (-1, 3)), float(lateral))


def _widths(stack: Floats, peak: NDArray[np.intp]) -> tuple[float, float]:
    z, y, x = map(int, peak)
    start = max(x - 32, 0)
    along, across = stack[:, y, x], stack[z, y, start : x + 33]
    axial = half_width(along - along.min(), z) if len(along) > 1 else np.nan
    return axial, half_width(across - across.min(), x - start)


def _centre(stack: Floats, peak: NDArray[np.intp], sigma: Floats) -> Floats | None:
    """Where a Gaussian of the beads' size best matches one, or None if an edge cuts it."""
    sizes = np.array(stack.shape)
    room = np.minimum(peak, sizes - 1 - peak)
    if ((room < sigma * (1, 2.5, 2.5)) & (sizes > 1)).any():
        return None
    reach = np.minimum(np.ceil(4 * sigma), room).astype(int)
    offsets = [np.arange(-each, each + 1.0) for each in reach]
    patch = stack[*(slice(int(at - r), int(at + r) + 1) for at, r in zip(peak, reach, strict=True))]
    centre = np.zeros(3)
    for _ in range(12):  # Gauss-Newton, with the height and a level background.
        apart = np.meshgrid(
            *map(np.subtract, offsets, centre, strict=True), indexing="ij", sparse=True
        )
        spot = np.exp(-sum((d / s) ** 2 for d, s in zip(apart, sigma, strict=True)) / 2)
        slopes = [spot * d / s**2 for d, s in zip(apart, sigma, strict=True)]
        columns = np.reshape([*slopes, spot, np.ones_like(spot)], (5, -1))
        *moved, height, _ = np.linalg.lstsq(columns @ columns.T, columns @ patch.ravel())[0]
        if height <= 0:
            return None
        centre += (step := np.clip(np.divide(moved, height), -sigma / 2, sigma / 2))
        if np.abs(step).max() < 1e-3:
            break
    return peak + centre if (np.abs(centre) <= np.maximum(sigma, 1)).all() else None


def measure_map(
    fields: Sequence[tuple[Beads, Beads]], shape: Shape, spacing_um: Floats
) -> MeasuredMap:
    """The map from the first channel of each pair to the second. All fields share it."""
    fields = [pair for pair in fields if all(len(each.centres) for each in pair)]
    if not fields:
        raise RefocalError("no bead stands out from the noise, with its focus inside the stack.")
    middle, width = (np.array(shape[1:]) - 1) / 2, max(e.width for pair in fields for e in pair)

    def terms(centres: Floats) -> Floats:
        return np.column_stack([np.ones(len(centres)), centres[:, 1:] - middle])

    matrix: Floats = np.zeros((3, 3))
    matrix[0, 1:] = _commonest_offset(fields, shape, width)
    for _ in range(6):  # Each map reaches beads farther from those that gave it.
        pairs = [_paired(a.centres, terms(a.centres) @ matrix, b.centres, width) for a, b in fields]
        ours, shifts = (np.concatenate(each) for each in zip(*pairs, strict=True))
        if not len(ours):
            break
        matrix, kept = _robust_fit(terms(ours), shifts, max(shape[1:]))
    counts = np.array([[len(each.centres) for each in pair] for pair in fields])
    # One spot or two would find partners by chance among the other channel's many.
    seen = int(counts.min(axis=1).sum() if counts.min() > 2 else counts.max(axis=1).sum())
    misses = _sizes(shifts - terms(ours) @ matrix)
    scale = spacing_um / np.array([1, *spacing_um[1:]])[:, None]
    matched = int(np.sum(misses[:, 1] < width / 4))
    if 2 * matched <= seen or np.abs(matrix * scale)[1:].max() > STEEPEST:
        raise RefocalError(
            f"only {matched} of {seen} spots match between the channels. They have to be the same "
            "beads, apart from each other, and neither mirrored nor turned by more than a degree."
        )
    shift, by_y, by_x = ((matrix * scale).round(6) + 0.0).tolist()
    return MeasuredMap(
        ChannelMap(shift_um=np.round(shift, 4).tolist(), gradient_y=by_y, gradient_x=by_x),
        kept,
        bool(matrix[1:].any()),
        np.median(_sizes(shifts), axis=0),
        np.median(misses, axis=0),
    )


def _sizes(vectors: Floats) -> Floats:
    return np.column_stack([np.abs(vectors[:, 0]), np.hypot(vectors[:, 1], vectors[:, 2])])


def _commonest_offset(fields: Sequence[tuple[Beads, Beads]], shape: Shape, width: float) -> Floats:
    """The (y, x) from a bead in one channel to a bead in the other that most pairs share."""
    size = 2 * shape[1], 2 * shape[2]
    votes = np.zeros(size, np.float32)
    for ours, theirs in fields:
        apart = np.rint(theirs.centres[:, None, 1:] - ours.centres[:, 1:]).astype(int)
        np.add.at(votes, (apart[..., 0], apart[..., 1]), 1)
    votes = ndimage.gaussian_filter(votes, width, mode="wrap")
    best = np.unravel_index(votes.argmax(), size)
    return np.array([fft.fftfreq(n, 1 / n)[at] for n, at in zip(size, best, strict=True)])


def _paired(ours: Floats, expected: Floats, theirs: Floats, width: float) -> tuple[Floats, Floats]:
    """Our beads that have a partner near where it is expected, and the way to each partner."""
    wanted, found = (ours + expected)[:, 1:], theirs[:, 1:]
    distance, nearest = KDTree(found).query(wanted)
    is_mutual = KDTree(wanted).query(found[nearest])[1] == np.arange(len(ours))
    kept = is_mutual & (distance < 2 * width)
    return ours[kept], theirs[nearest[kept]] - ours[kept]


def _robust_fit(terms: Floats, shifts: Floats, size: int) -> tuple[Floats, int]:
    """The matrix (term, coordinate), and how many pairs it rests on."""
    is_spread = len(terms) >= LEAST_FOR_GRADIENT and (
        np.linalg.eigvalsh(np.cov(terms[:, 1:].T))[0] > (LEAST_SPREAD * size) ** 2
    )
    used, matrix = 3 if is_spread else 1, np.zeros((3, 3))
    matrix[0] = np.median(shifts, axis=0)
    for _ in range(5):
        misses = _sizes(shifts - terms @ matrix)
        limits = OUTLIER_MEDIANS * np.median(misses, axis=0) + 1e-3
        kept = (misses <= limits).all(axis=1)
        matrix[:used] = np.linalg.lstsq(terms[kept, :used], shifts[kept])[0]
    return matrix, int(kept.sum())
