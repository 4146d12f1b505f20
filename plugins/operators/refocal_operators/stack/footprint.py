"""How many numbers a computed PSF's map holds, before it is built."""

import math

import numpy as np

from refocal import Floats, Grid
from refocal_operators.stack.banded import FILTER_REACH, FILTERED_SLABS
from refocal_operators.stack.levels import is_tall
from refocal_operators.stack.rings import ring_widths
from refocal_operators.stack.scratch import remembered
from refocal_operators.stack.slabs import SLAB_PLANES, TALL_SLAB_PLANES, Blur, Decomposition

PROBED_PLANES, PROBED_RUNS, RUN_FREQUENCIES = 5, 12, 6
"""Where a tall stack's K is sampled: its width depends on the aberration, and so on the depth."""
SPLIT_RINGS = 1.45
"""How many more rings there are than their width gives, as each holds a power of two."""


def held_values(blur: Blur, key: object, frames: int) -> float:
    """`key` is equal for all maps that differ only in the size of their planes."""
    grid, rows = blur.grid, len(blur.sharpest)
    columns = grid.shape[0]
    band = min(blur.band_limit, math.hypot(*(0.5 / size for size in grid.pixel_um)))
    passed = min(math.pi * band**2 * math.prod(grid.pixel_um), 1)
    spectra, slots = (
        frames * passed * math.prod(grid.shape),
        passed * math.prod(grid.plane_shape) / 2,
    )
    rings = float(_ring_counts(grid, band, blur.haze_um).sum())
    if blur.terms == 1 and not is_tall(grid):
        return spectra + 2 * rings * rows * columns  # K, and K equalised
    if is_tall(grid):
        held, slab = _tall_values(blur, key, band, slots)
    else:
        components, kept = 0.3 * blur.terms, min(columns, math.sqrt(5 * SLAB_PLANES * columns))
        held = rings * rows * (components * kept + rows)
        held += 2 * slots * components * max(rows / SLAB_PLANES, 1)
        slab = min(rows, SLAB_PLANES) * columns
    # A slab's harmonics, in a few copies, are gone before a solver's volumes come.
    passing = 5.5 * blur.terms * slab * (blur.band_limit + band) * blur.haze_um
    return spectra + held + max(passing - 3 * math.prod(grid.shape), 0)


def _tall_values(blur: Blur, key: object, band: float, slots: float) -> tuple[float, float]:
    """The numbers in the blocks and the filter, and the most pairs of planes in one slab."""
    finest, coarser, components, evaluated = remembered(("probe", key), lambda: _probe(blur, band))
    rings, rows = _ring_counts(blur.grid, band, blur.haze_um), len(blur.sharpest)
    # Only the slabs whose bands reach an end of the stack differ.
    distinct = min(evaluated.max() + 2 * TALL_SLAB_PLANES, rows) if blur.is_invariant else rows
    matrices = rings @ (distinct * finest + rows * coarser)
    weights = 2 * slots * components.mean() * rows / TALL_SLAB_PLANES * (blur.terms > 1)
    lift = rings.sum() * FILTERED_SLABS * TALL_SLAB_PLANES * (TALL_SLAB_PLANES + 2 * FILTER_REACH)
    return float(matrices + weights + lift), float(TALL_SLAB_PLANES * evaluated.max())


def _probe(blur: Blur, band: float) -> Floats:
    """By frequency, a row's entries at the finest level and the others, its components, and the
    most knots that it evaluates."""
    count = PROBED_RUNS * RUN_FREQUENCIES
    frequency = band * ((np.arange(count) + 0.5) / count) ** 2
    runs = [slice(start, start + RUN_FREQUENCIES) for start in range(0, count, RUN_FREQUENCIES)]
    found = Decomposition(blur, frequency, frequency * np.gradient(frequency), runs)
    sums, widest = np.zeros((3, PROBED_RUNS)), 0
    for row in ((np.arange(PROBED_PLANES) + 0.5) / PROBED_PLANES * len(blur.sharpest)).astype(int):
        for surplus in found.surpluses(slice(row, row + 1)):
            knots = found.levels.knots[surplus.level]
            # The band of each of a slab's rows starts a plane later.
            slant = TALL_SLAB_PLANES * len(knots) / blur.grid.shape[0]
            widest = max(widest, surplus.light.shape[2])
            for run, _, matrices, _ in found.blocks(surplus):
                components, width = matrices.shape[1:]
                sums[min(surplus.level, 1), run] += components * min(width + slant, len(knots))
                sums[2, run] += components
    return np.vstack([sums / PROBED_PLANES, np.full(PROBED_RUNS, widest + TALL_SLAB_PLANES)])


def _ring_counts(grid: Grid, band: float, haze_um: float) -> Floats:
    """About how many rings lie within each of the probe's runs."""
    edges = band * np.linspace(0, 1, PROBED_RUNS + 1) ** 2
    by_width = SPLIT_RINGS * np.diff(edges) / ring_widths((edges[1:] + edges[:-1]) / 2, haze_um)
    height, width = np.multiply(grid.plane_shape, grid.pixel_um)
    # A small plane has few radii: those of a quadrant, or of an octant if it is square.
    radii = np.pi * np.diff(edges**2) * height * width / (8 if height == width else 4)
    return np.asarray(np.minimum(by_width, radii + max(height, width) * np.diff(edges)))
