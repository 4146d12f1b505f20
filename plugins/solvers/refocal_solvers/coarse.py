"""A coarse grid of hat functions, on which local means of a volume are taken."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from refocal import Array, Device, Grid

CELL_PLANES, CELL_PIXELS = 8, 4
"""The distance between knots along z, and along y and x."""


@dataclass(frozen=True)
class Slab:
    """The planes from one knot along z up to the next."""

    knot: int
    planes: slice
    share: Array
    """Each plane's share in the next knot."""

    def of(self, *volumes: Array) -> list[Array]:
        return [volume[:, self.planes, ...] for volume in volumes]


class CoarseGrid:
    """Restriction and its transpose, the prolongation. Along z, the caller's kernels do them."""

    def __init__(self, grid: Grid, device: Device) -> None:
        self._device, self._plane_shape = device, grid.plane_shape
        steps = np.cumsum(np.abs(np.diff(grid.depths_um, prepend=grid.depths_um[0])))
        steps /= grid.thickness_um[grid.crop_start[0] + grid.crop_shape[0] // 2]
        cells = max(math.ceil(steps[-1] / CELL_PLANES - 1e-6), 1)
        wanted = np.linspace(0, steps[-1], cells + 1)
        knots = np.unique(np.abs(steps - wanted[:, None]).argmin(axis=1))
        places = np.interp(steps, steps[knots], np.arange(len(knots)))
        edges = pairwise([0, *knots[1:-1].tolist(), len(steps)])
        self._slabs = [
            Slab(knot, slice(*ends), device.array(places[None, slice(*ends), None, None] - knot))
            for knot, ends in enumerate(edges)
        ]
        rising = np.arange(CELL_PIXELS) / CELL_PIXELS
        self._hats = device.array(np.stack([1 - rising, rising]))

    def each_slab[Result](self, task: Callable[[Slab], Result]) -> list[Result]:
        return self._device.each(task, self._slabs)

    def ratio(self, sums: Callable[[Slab], list[Array]]) -> Array:
        """One restricted volume over another, with axes (frames, knots along z, y, x).

        `sums` gives each one's part in a slab's own knot, and then each one's in the next.
        """
        xp = self._device.xp
        parts = self.each_slab(lambda slab: self._restricted(xp.concat(sums(slab), axis=1)))
        frames, _, *shape = parts[0].shape
        totals = self._device.zeros((frames, len(parts) + 1, 2, *shape))
        for knot, part in enumerate(parts):
            totals[:, knot : knot + 2, ...] += xp.reshape(part, (frames, 2, 2, *shape))
        above, below = totals[:, :, 0, ...], totals[:, :, 1, ...]
        return above / xp.where(below > 0, below, 1.0)

    def ends(self, coarse: Array, slab: Slab) -> list[Array]:
        """The planes at a slab's two knots, prolonged along y and x."""
        xp, planes = self._device.xp, coarse[:, slab.knot : slab.knot + 2, ...]
        for size in reversed(self._plane_shape):
            planes = planes.mT
            pairs = xp.stack([planes[..., :-1, :], planes[..., 1:, :]], axis=-2)
            cells = self._device.shared_product(self._hats.T, pairs)
            planes = xp.reshape(cells, (*planes.shape[:2], -1, planes.shape[3]))
            planes = planes[..., :size, :]
        return [planes[:, :1, ...], planes[:, 1:, ...]]

    def _restricted(self, planes: Array) -> Array:
        device, xp = self._device, self._device.xp
        for size in self._plane_shape:  # Each turn shrinks the rows, and makes them the columns.
            *outer, _, columns = planes.shape
            if spare := -size % CELL_PIXELS:
                planes = xp.concat([planes, device.zeros((*outer, spare, columns))], axis=2)
            cells = xp.reshape(planes, (*outer, -1, CELL_PIXELS, columns))
            pairs = device.shared_product(self._hats, cells)
            planes = xp.concat([pairs[..., 0, :], device.zeros((*outer, 1, columns))], axis=2)
            planes[..., 1:, :] += pairs[..., 1, :]
            planes = planes.mT
        return planes
