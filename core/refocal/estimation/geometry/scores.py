"""The score of every axial offset and direction, from one pass of each depth's filter."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from refocal.arrays.cpu import cpu
from refocal.estimation.geometry.filters import Filters, correlations
from refocal.estimation.geometry.peaks import Peaks
from refocal.model.geometry import Floats

SCREENING_PATCHES = 2
SHORTLIST_SHARE = 0.6
"""The share of the best score in the first patches that a candidate needs to go on."""
GLASS_SHARE = 0.5
"""The weight of a peak that would lie inside the coverslip, where nothing shines."""
GLASS_SAMPLES = 2.0, 5.0
"""The distances into the glass, in axial Nyquist spacings, over which the weight falls to that."""
DEPTH_PENALTY = 0.08
"""Share of its score that a peak loses for each e-fold of depth: near ties go to the shallower."""
PENALTY_SCALE_UM = 10.0


@dataclass(frozen=True)
class Ranking:
    """The best of the candidates, and how sure it is."""

    first_focus_um: float
    z_sign: int
    lit_um: tuple[float, float]
    """The foci at which its peaks begin, from the coverslip's side, and have their middle."""
    moment: float
    """The best score for each voxel: about the skew of the filtered stack. Spots raise it."""
    shares: Floats
    """Each candidate's score as a share of the best, with axes (sign, first focus)."""
    correlations: Floats
    """How well what each would restore correlates with what the best would."""


def rank(
    peaks: Peaks,
    filters: Filters,
    depth_range_um: tuple[float, float],
    firsts_um: Floats,
    signs: tuple[int, ...],
) -> Ranking:
    """Ranks the candidates, each by the sum of the peaks at the depths that it gives the planes."""
    depths, forward = filters.through(*depth_range_um, peaks.power)
    matched = np.concatenate([forward if sign > 0 else forward.conj() for sign in signs])
    focus = firsts_um[:, None] + np.reshape(signs, (-1, 1, 1)) * peaks.travel_um
    position = np.interp(focus, filters.psf.best_focus_um(depths), np.arange(len(depths)))
    position = position.astype(np.float32)  # A tall stack has millions.
    nearest = position.round().astype(np.intp) + len(depths) * np.arange(len(signs))[:, None, None]
    prior = _prior(focus, filters)

    heights = np.zeros((len(matched), len(peaks.travel_um)), np.float32)
    wanted = np.ones(len(matched), bool)
    for patches in slice(SCREENING_PATCHES), slice(SCREENING_PATCHES, None):
        if (patches.start or 0) < peaks.count:
            heights[wanted] += cpu().each(partial(peaks.heights, patches), matched[wanted])
        terms = prior * np.array(
            [*map(_cubic, np.split(heights, len(signs)), position, strict=True)]
        )
        scores = terms.sum(axis=-1)
        shortlist = nearest[scores >= scores.max() - (1 - SHORTLIST_SHARE) * abs(scores.max())]
        # The spline also reads the depths on either side.
        wanted = np.abs(np.arange(len(matched))[:, None] - np.unique(shortlist)).min(axis=1) <= 2

    side, first = divmod(int(scores.argmax()), len(firsts_um))
    weights, chosen = np.maximum(terms[side][first], 0) + 1e-30, nearest[side][first]
    order = np.argsort(focus[side, first])
    passed = weights[order].cumsum() / weights.sum()
    top, middle = np.interp([0.05, 0.5], passed, focus[side, first, order])
    return Ranking(
        first_focus_um=float(firsts_um[first]),
        z_sign=signs[side],
        lit_um=(float(top), float(middle)),
        moment=float(scores[side, first]) / peaks.voxels,
        shares=scores / scores[side, first],
        correlations=correlations(matched, peaks.power)[chosen, nearest]
        @ (weights / weights.sum()),
    )


def _prior(focus_um: Floats, filters: Filters) -> Floats:
    if not filters.psf.varies_with_depth:
        return np.ones(1)
    beyond_um = focus_um - filters.psf.best_focus_um(np.zeros(1))
    glass = np.interp(-beyond_um / filters.nyquist_um[0], GLASS_SAMPLES, (1, GLASS_SHARE))
    return np.asarray(glass * (1 + np.maximum(beyond_um, 0) / PENALTY_SCALE_UM) ** -DEPTH_PENALTY)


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
