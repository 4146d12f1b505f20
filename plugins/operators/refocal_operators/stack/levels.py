"""A hierarchical basis along z, in which a tall stack's K is banded.

Far from focus, what a specimen plane sends to an image plane changes slowly with its depth. So a
row of K is a straight line between a few knots, plus a surplus at finer and finer knots, and each
surplus is negligible beyond some defocus. The finest knots are the planes themselves.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, Grid

Indices = NDArray[np.intp]

TALL_PLANES = 128
"""Up to this many planes, a band would be as wide as the stack."""
REFINEMENT = 8
"""The ratio of one level's spacing to the next one's."""
MOST_COARSE_KNOTS = 24


def is_tall(grid: Grid) -> bool:
    return grid.crop_shape[0] > TALL_PLANES


class Levels:
    """The specimen planes that are knots, at each level from the finest on."""

    def __init__(self, grid: Grid) -> None:
        self._inner = inner = grid.crop[0]
        self.knots = [np.arange(grid.shape[0])]
        spacing = 1
        while is_tall(grid) and grid.crop_shape[0] > MOST_COARSE_KNOTS * spacing:
            spacing *= REFINEMENT
            is_knot = np.ones(grid.shape[0], bool)  # The free planes are far apart already.
            is_knot[inner.start : inner.stop - 1] = np.arange(grid.crop_shape[0] - 1) % spacing == 0
            self.knots.append(np.flatnonzero(is_knot))

    def hats(self, level: int, planes: slice) -> tuple[slice, Floats]:
        """The knots on either side of some planes, and their shares, as (knot, plane)."""
        knots = self.knots[level]
        span = _around(knots, planes.start, planes.stop - 1)
        return span, _hats(knots[span], self.knots[0][planes])

    def surpluses(
        self,
        light: Callable[[Indices], Floats],
        in_focus: tuple[int, int],
        matters: Callable[[Floats], NDArray[np.bool_]],
    ) -> Iterator[tuple[int, int, Floats]]:
        """Each level, the first of its knots that are needed, and their surpluses. Coarsest first.

        `light` evaluates some specimen planes, on its last axis but one. `in_focus` is the first
        and the last that its image planes see sharply. `matters` says where an error would.
        """
        first, last = 0, len(self.knots[0]) - 1
        coarser: tuple[Indices, Floats] | None = None
        for level in reversed(range(len(self.knots))):
            span = _around(self.knots[level], first, last)
            knots = self.knots[level][span]
            values = light(knots)
            if level:
                first, last = self._to_refine(knots, values, in_focus, matters)
                # A peak that falls on a knot would spread, only for finer levels to cancel it.
                values[..., (in_focus[0] <= knots) & (knots <= in_focus[1]), :] = 0
            surplus = values - _hats(coarser[0], knots).T @ coarser[1] if coarser else values
            yield level, span.start, surplus
            coarser = knots, values

    def _to_refine(
        self,
        knots: Indices,
        values: Floats,
        in_focus: tuple[int, int],
        matters: Callable[[Floats], NDArray[np.bool_]],
    ) -> tuple[int, int]:
        """The first and last knot of the stretch where straight lines will not do."""
        before, here, after = knots[:-2], knots[1:-1], knots[2:]
        share = ((here - before) / (after - before)).astype(np.float32)[:, None]
        bends = (
            values[..., 1:-1, :] - (1 - share) * values[..., :-2, :] - share * values[..., 2:, :]
        )
        # A line misses a smooth curve by a quarter of this, and an oscillation by all of it.
        is_rough = matters(bends / 2) & (self._inner.start < here) & (here < self._inner.stop - 1)
        ends = [*here[is_rough], *in_focus]
        span = _around(knots, min(ends) - 1, max(ends) + 1)
        return int(knots[span][0]), int(knots[span][-1])


def _around(knots: Indices, first: int, last: int) -> slice:
    """The fewest knots that enclose these planes, as far as there are any."""
    start = max(int(knots.searchsorted(first, "right")) - 1, 0)
    return slice(start, min(int(knots.searchsorted(last)) + 1, len(knots)))


def _hats(knots: Indices, planes: Indices) -> Floats:
    position = np.interp(planes, knots, np.arange(len(knots)))
    distance = np.abs(position - np.arange(len(knots))[:, None])
    return np.asarray(np.maximum(1 - distance, 0), np.float32)
