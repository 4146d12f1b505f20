"""The step from the voxels that are solved for to those of the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refocal.model.geometry import Floats, Grid, Window


@dataclass(frozen=True)
class Postprocessor:
    """Turns the written part of a solved grid into the result, plane by plane.

    This one changes no value. It lays the planes of a sheared grid into their bounding box.
    """

    solved: Grid

    @cached_property
    def grid(self) -> Grid:
        """The grid whose written part is the result."""
        return self.solved.bounding_box

    @property
    def rotation(self) -> Floats:
        """The matrix that takes micrometres (z, y, x) of the solved grid to the result's."""
        return np.eye(3)

    def planes(self, solved: Callable[[int], Floats], room_voxels: int) -> Iterator[Floats]:
        """The result's planes in order, given each solved one. It may hold `room_voxels`."""
        for z, window in enumerate(self._windows()):
            plane = solved(z)
            if self.solved.is_sheared:
                own, plane = plane, np.zeros(self.grid.crop_shape[1:], plane.dtype)
                plane[window] = own
            yield plane

    def apply(self, solved: Floats) -> Floats:
        """`planes` for a whole volume (z, y, x)."""
        if self.grid is self.solved:
            return solved
        return np.array(list(self.planes(solved.__getitem__, solved.size)))

    def invert(self, result: Floats) -> Floats:
        """The solved voxels of a result, which may have further axes in front."""
        if not self.solved.is_sheared:
            return result
        return np.stack([result[..., z, *own] for z, own in enumerate(self._windows())], axis=-3)

    def _windows(self) -> Iterator[Window]:
        starts, (_, rows, columns) = self.solved.starts_px, self.solved.crop_shape
        for y, x in (starts - starts.min(axis=0))[self.solved.crop[0]].tolist():
            yield slice(y, y + rows), slice(x, x + columns)
