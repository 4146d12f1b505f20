"""A prior's gradient over a whole estimate, as one kernel or in blocks that stay in the cache."""

import math
from itertools import product
from typing import Any

from refocal import Array, Device, Prior, Problem, Space

LEAST_DENSITY = 1e-12
"""The least density. It keeps a dark frame from dividing by 0, and squares from underflowing."""
BLOCK_SHARE = 0.8
"""A block's size relative to the device's piece. A prior holds more temporaries than a kernel."""
BLOCK_SIDES = (0.4, 9.0)
"""A block's planes relative to a cube's, and its columns relative to a square's."""


class PenaltyGradient:
    def __init__(self, problem: Problem, prior: Prior, device: Device) -> None:
        """`device` is the problem's, made to compile or not."""
        self._prior, self._device = prior, device
        planes, rows, columns = problem.grid.shape
        self.curvature_bound = prior.stiffness(Space(problem.grid, device))
        levels = [prior.unit_counts] * problem.frames
        if not prior.unit_counts:
            levels = device.host(device.peaks(problem.uniform_estimate())).ravel().tolist()
        self._per_level = [1 / (level or 1) for level in levels]

        def stencil(tracer: Device, *given: Array) -> Array:
            return self._gradient(Space(problem.grid, tracer), *given)

        self._wrapping = [axis for axis, shear in enumerate(problem.grid.shear_px, 2) if shear]
        self._space = Space(problem.grid, device)
        self._fused = device.subtractor(stencil, numbers=2) if prior.fuses else None

        values, (deep, wide) = BLOCK_SHARE * device.piece_values, BLOCK_SIDES
        slabs = _cut(planes, max(deep * values ** (1 / 3), values / rows / columns), prior.reach)
        area = values / slabs[0][0].stop
        bands = _cut(columns, max(wide * math.sqrt(area), area / rows), prior.reach)
        strips = _cut(rows, area / bands[0][0].stop, prior.reach)
        spaces = [(slab, Space(problem.grid, device, slab[1])) for slab in slabs]
        self._blocks = list(product(range(problem.frames), spaces, strips, bands))

    def subtract(self, weight: float, estimate: Array, slope: Array) -> None:
        """Takes the weighted gradient at `estimate` from `slope`."""
        # The planes of a sheared grid wrap around within the specimen. Their two ends are joined.
        xp, reach = self._device.xp, self._prior.reach
        seams = [(axis, _ends(xp, slope, axis, reach)) for axis in self._wrapping if reach]
        self._subtract(weight, estimate, slope)
        for axis, seam in seams:
            before, around = [slice(None)] * axis, _ends(xp, estimate, axis, 2 * reach)
            for number, per_level in enumerate(self._per_level):
                frame = slice(number, number + 1)
                gradient = self._gradient(self._space, around[frame, ...], per_level, weight)
                seam[frame, ...] -= gradient[*before, reach:-reach, ...]
            slope[*before, -reach:, ...] = seam[*before, :reach, ...]
            slope[*before, :reach, ...] = seam[*before, reach:, ...]

    def _subtract(self, weight: float, estimate: Array, slope: Array) -> None:
        if self._fused:
            for number, per_level in enumerate(self._per_level):
                self._fused(slope[number], estimate[number], per_level, weight)
            return

        def run(index: int) -> None:
            number, (slab, space), *across = self._blocks[index]
            own, wide, inner = zip(slab, *across, strict=True)
            frame = slice(number, number + 1)
            gradient = self._gradient(
                space, estimate[frame, *wide], self._per_level[number], weight
            )
            slope[frame, *own] -= gradient[:, *inner]

        self._device.each(run, range(len(self._blocks)))

    def _gradient(self, space: Space, estimate: Array, per_level: Array, weight: Array) -> Array:
        density = estimate * (per_level / space.volumes)
        density += LEAST_DENSITY
        gradient = self._prior.gradient(density, space)
        gradient *= weight
        return gradient


def _ends(xp: Any, values: Array, axis: int, count: int) -> Array:
    """The last few voxels along an axis, followed by the first few."""
    before = [slice(None)] * axis
    return xp.concat([values[*before, -count:, ...], values[*before, :count, ...]], axis=axis)


def _cut(size: int, longest: float, support: int) -> list[tuple[slice, slice, slice]]:
    """Equal blocks along an axis, as (block, block with its halo, block within that)."""
    step = math.ceil(size / math.ceil(size / max(longest, 1)))
    runs = []
    for start in range(0, size, step):
        stop, first = min(start + step, size), max(start - support, 0)
        wide = slice(first, min(stop + support, size))
        runs.append((slice(start, stop), wide, slice(start - first, stop - first)))
    return runs
