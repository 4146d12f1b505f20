"""A skewed scan's result, turned so that the scan, and with it the coverslip, lies level."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, Grid, Postprocessor, RefocalError


@dataclass(frozen=True)
class CoverslipFrame(Postprocessor):
    """Turns about the origin by less than a right angle, onto voxels of a pixel's size.

    Below, a position is (z, across), and `across` is the axis of the shear. A level plane passes
    through nearly the same column of every solved plane, so only a band of columns is ever held.
    """

    @cached_property
    def grid(self) -> Grid:
        (z, across), (planes, length) = self._corner_um, self._counts
        corner, shape = list(self.solved.corner_um), list(self.solved.crop_shape[1:])
        corner[self._axis], shape[self._axis] = across, length
        return Grid(
            depths_um=tuple((z + self._pixel_um * np.arange(planes)).tolist()),
            thickness_um=(self._pixel_um,) * planes,
            pixel_um=self.solved.pixel_um,
            plane_shape=(shape[0], shape[1]),
            crop_start=(0, 0, 0),
            crop_shape=(planes, shape[0], shape[1]),
            corner_um=(corner[0], corner[1]),
        )

    @property
    def rotation(self) -> Floats:
        matrix, turned = np.eye(3), [0, 1 + self._axis]
        matrix[np.ix_(turned, turned)] = self._turn
        return matrix

    def planes(self, solved: Callable[[int], Floats], room_voxels: int) -> Iterator[Floats]:
        planes, *sides = self.solved.crop_shape
        width, height = sides[self._axis], sides[1 - self._axis]
        band, first = np.empty((planes, 0, height), np.float32), 0
        for z in range(self._counts[0]):
            taps = list(self._taps(z))
            used = np.concatenate([column for _, _, column, _ in taps])
            if used.size and not first <= used.min() <= used.max() < first + band.shape[1]:
                count = min(max(room_voxels // (planes * height), int(np.ptp(used)) + 1), width)
                # The band reaches out toward the columns that come next.
                first = used.max() + 1 - count if self._turn[0, 1] < 0 else used.min()
                first = int(np.clip(first, 0, width - count))
                band = np.empty((planes, count, height), np.float32)
                for index, columns in enumerate(band):
                    columns[:] = np.moveaxis(solved(index), self._axis, 0)[first : first + count]
            level = np.zeros((self._counts[1], height), np.float32)
            for where, plane, column, weight in taps:
                level[where] += weight[:, None] * band[plane, column - first]
            yield np.ascontiguousarray(np.moveaxis(level, 0, self._axis))

    def invert(self, result: Floats) -> Floats:
        raise RefocalError(
            "operator.result_frame: a volume in the coverslip's frame cannot serve as a start, or "
            "as the truth of a comparison in tiles. Set it to objective."
        )

    def _taps(self, z: int) -> Iterator[tuple[NDArray[Any], ...]]:
        """Linear interpolation along a level line: its voxels, and a source and weight for each."""
        grid, count = self.solved, self._counts[1]
        line = np.stack([np.full(count, z), np.arange(count)]) * self._pixel_um
        at = self._turn.T @ (line + np.array(self._corner_um)[:, None])
        below, past = np.divmod((at - self._origin_um) / self._voxel_um, 1)
        starts = grid.starts_px[grid.crop[0], self._axis]
        volume = self._pixel_um / abs(grid.voxel_um[0])  # So that the counts are kept.
        for deeper, further in product((0, 1), repeat=2):
            plane = below[0].astype(np.intp) + deeper
            column = below[1].astype(np.intp) + further - starts.take(plane, mode="clip")
            weight = volume * np.abs((1 - deeper - past[0]) * (1 - further - past[1]))
            is_solved = (plane >= 0) & (plane < len(starts))
            is_solved &= (column >= 0) & (column < grid.crop_shape[1 + self._axis])
            yield is_solved, plane[is_solved], column[is_solved], weight[is_solved].astype("f4")

    @property
    def _axis(self) -> int:
        """0 for a shear along y, and 1 for one along x."""
        return int(bool(self.solved.shear_px[1]))

    @property
    def _pixel_um(self) -> float:
        return self.solved.pixel_um[self._axis]

    @property
    def _origin_um(self) -> Floats:
        return np.array(self.solved.origin_um)[[0, 1 + self._axis], None]

    @property
    def _voxel_um(self) -> Floats:
        return np.array(self.solved.voxel_um)[[0, 1 + self._axis], None]

    @cached_property
    def _turn(self) -> Floats:
        """The rotation from the objective's frame to the coverslip's."""
        across = self.solved.shear_px[self._axis] * self._pixel_um
        angle = math.atan(self.solved.voxel_um[0] / across)
        return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])

    @cached_property
    def _corners_um(self) -> Floats:
        """The corners of what was scanned, in the coverslip's frame, as (axis, corner)."""
        last = self.solved.crop_shape[0] - 1, self.solved.crop_shape[1 + self._axis] - 1
        plane, column = np.transpose(list(product(*((0, each) for each in last))))
        voxels = np.stack([plane, column + plane * self.solved.shear_px[self._axis]])
        return np.asarray(self._turn @ (self._origin_um + voxels * self._voxel_um))

    @property
    def _corner_um(self) -> list[float]:
        return list(map(float, self._corners_um.min(axis=1)))

    @property
    def _counts(self) -> list[int]:
        return [math.ceil(size / self._pixel_um) + 1 for size in np.ptp(self._corners_um, axis=1)]
