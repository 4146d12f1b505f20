"""The score of every placement of a stack, from one pass of each depth's filter."""

from dataclasses import dataclass

import numpy as np

from refocal.arrays.device import Device
from refocal.contracts.psf import Floats
from refocal.placement.filters import Filters, likeness
from refocal.placement.peaks import Peaks

GLASS_SHARE = 0.5
"""What a peak counts for if it would lie inside the coverslip, where nothing shines."""
GLASS_SAMPLES = 2.0, 5.0
"""Between these distances from the coverslip, in axial Nyquist spacings, it falls to that."""
DEPTH_TOLL = 0.12
"""Share of its score that a peak loses for each e-fold of depth: near ties go to the shallower."""
TOLL_FREE_UM = 10.0


@dataclass(frozen=True)
class Ranking:
    """The best of the placements, and how sure it is."""

    first_focus_um: float
    z_sign: int
    shares: Floats
    """Each placement's score as a share of the best, with axes (sign, first focus)."""
    likeness: Floats
    """How well what each would restore correlates with what the best would."""


def rank(
    peaks: Peaks,
    filters: Filters,
    depth_range_um: tuple[float, float],
    firsts_um: Floats,
    signs: tuple[int, ...],
    device: Device,
) -> Ranking:
    """A placement gives each plane a depth, and scores the sum of their peaks at those depths."""
    depths, forward = filters.through(*depth_range_um, peaks.power)
    matched = np.concatenate([forward if sign > 0 else forward.conj() for sign in signs])
    heights = np.reshape(device.each(peaks.heights, matched), (len(signs), len(depths), -1))
    foci = filters.psf.best_focus_um(depths)
    coverslip = float(filters.psf.best_focus_um(np.zeros(1))[0])

    terms, nearest = [], []
    for index, sign in enumerate(signs):
        focus = firsts_um[:, None] + sign * peaks.travel_um
        position = np.interp(focus, foci, np.arange(len(depths)))
        terms.append(_cubic(heights[index], position))
        if filters.psf.varies_with_depth:
            terms[-1] *= _prior(focus - coverslip, filters.nyquist_um[0])
        nearest.append(position.round().astype(np.intp) + index * len(depths))
    scores = np.sum(terms, axis=-1)
    side, first = divmod(int(scores.argmax()), len(firsts_um))
    weights, chosen = np.maximum(terms[side][first], 0) + 1e-30, nearest[side][first]
    return Ranking(
        first_focus_um=float(firsts_um[first]),
        z_sign=signs[side],
        shares=scores / scores[side, first],
        likeness=likeness(matched, peaks.power)[chosen, nearest] @ (weights / weights.sum()),
    )


def _prior(beyond_um: Floats, axial_um: float) -> Floats:
    glass = np.interp(-beyond_um / axial_um, GLASS_SAMPLES, (1, GLASS_SHARE))
    return np.asarray(glass * (1 + np.maximum(beyond_um, 0) / TOLL_FREE_UM) ** -DEPTH_TOLL)


def _cubic(table: Floats, position: Floats) -> Floats:
    """Each column of a table at fractional rows, by Catmull and Rom's spline."""
    row, t = np.divmod(position, 1)
    a, b, c, d = (
        np.take_along_axis(table, np.clip(row.astype(np.intp) + shift, 0, len(table) - 1), 0)
        for shift in (-1, 0, 1, 2)
    )
    return np.asarray(
        b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))
    )
