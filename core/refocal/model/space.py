"""Derivatives on a grid whose voxels are not cubes, and whose planes may be unevenly spaced."""

import math

import numpy as np

from refocal.arrays.device import Array, Device
from refocal.model.geometry import Grid

_ALL = slice(None)


class Space:
    """Finite volumes, for arrays (frames, z, y, x). Nothing flows through the array's faces.

    Lengths are in units of the written voxel's shortest side, and volumes in written voxels.
    """

    def __init__(self, grid: Grid, device: Device, planes: slice = _ALL) -> None:
        self.device, self.xp = device, device.xp
        self.axes = tuple(axis for axis, size in enumerate(grid.shape, 1) if size > 1)
        """The axes that have more than one voxel."""
        step = grid.thickness_um[grid.crop_start[0] + grid.crop_shape[0] // 2]
        sides = dict(enumerate((step, *grid.pixel_um), 1))
        unit = min((sides[axis] for axis in self.axes), default=step)
        thickness = np.array(grid.thickness_um)
        gaps = np.append(np.abs(np.diff(grid.depths_um)), math.inf)
        # With this spacing, the sum of squared slopes is their integral, however uneven the planes.
        across = unit / np.sqrt(np.maximum(gaps, 1e-3 * step) * thickness)
        flow = across**2 * thickness
        self._scales = {axis: unit / sides[axis] for axis in self.axes}
        self.bound = sum(4 * self._scales[axis] ** 2 for axis in self.axes if axis > 1) + float(
            np.max(2 * (flow + np.roll(flow, 1)) / thickness)
        )
        """An upper bound on the eigenvalues of `-divergence(slopes(.))`."""

        def by_plane(values: Array) -> Array:
            return device.array(values[planes].reshape(1, -1, 1, 1))

        self.volumes = by_plane(thickness / step)
        """The volume of each plane's voxels. A voxel's density is its content over this."""
        self._across, self._outflow = by_plane(across), by_plane(across * thickness)
        self._per_thickness = by_plane(1 / thickness)

    def slope(self, values: Array, axis: int) -> Array:
        """The forward difference along an axis, which is 0 at the last voxel."""
        slope = self.device.difference(values, axis)
        return self._scaled(slope, axis, self._across)

    def slopes(self, values: Array) -> dict[int, Array]:
        """The `slope` along each of `axes`."""
        return {axis: self.slope(values, axis) for axis in self.axes}

    def outflow(self, flow: Array, axis: int) -> Array:
        """Minus the adjoint of `slope`. It may write over `flow`."""
        flow = self._scaled(flow, axis, self._outflow)
        flow[(*[_ALL] * axis, -1, ...)] = 0
        outflow = self.device.difference(flow, axis, backward=True)
        if axis == 1:
            outflow *= self._per_thickness
        return outflow

    def divergence(self, flows: dict[int, Array]) -> Array:
        """The sum of each axis's `outflow`."""
        outflows = (self.outflow(flow, axis) for axis, flow in flows.items())
        total = next(outflows, self.device.zeros(()))
        for outflow in outflows:
            total += outflow
        return total

    def _scaled(self, values: Array, axis: int, by_plane: Array) -> Array:
        if axis == 1:
            values *= by_plane
        elif self._scales[axis] != 1:
            values *= self._scales[axis]
        return values
