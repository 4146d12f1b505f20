"""Drawing dye onto voxels, so that its amount and its position do not depend on the grid.

Positions are those of a run record, in micrometres: z is true depth, and y and x count from the
centre of the image's pixel (0, 0).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refocal.model.geometry import Floats, Grid


@dataclass(frozen=True)
class Axis:
    """The centres and sizes of voxels along one direction. They may be uneven, or run backward."""

    centres: Floats
    sizes: Floats

    @classmethod
    def even(cls, first: float, step: float, count: int) -> Self:
        return cls(first + step * np.arange(count), np.full(count, abs(step)))

    def neighbours(self, positions: Floats) -> list[tuple[NDArray[np.intp], Floats]]:
        """The voxel on either side of each position, with its share by linear interpolation."""
        order = np.argsort(self.centres)
        centres, sizes = self.centres[order], self.sizes[order]
        # One voxel that takes nothing at each end, so that dye fades out of the volume.
        nodes = np.concatenate([[centres[0] - sizes[0]], centres, [centres[-1] + sizes[-1]]])
        index, real = np.pad(order, 1), np.pad(np.ones(len(order)), 1)
        fractional = np.interp(positions, nodes, np.arange(len(nodes)))
        below = np.minimum(fractional.astype(np.intp), len(order))
        past = fractional - below
        return [
            (index[below], (1 - past) * real[below]),
            (index[below + 1], past * real[below + 1]),
        ]

    def overlaps(self, cells: Axis) -> tuple[slice, Floats]:
        """The voxels that some cells touch, and each cell's share in each: (voxel, cell)."""
        centres, half = self.centres[:, None], self.sizes[:, None] / 2
        low = np.maximum(centres - half, cells.centres - cells.sizes / 2)
        high = np.minimum(centres + half, cells.centres + cells.sizes / 2)
        shares = np.maximum(high - low, 0) / cells.sizes
        touched = np.flatnonzero(shares.any(axis=1))
        span = slice(touched[0], touched[-1] + 1) if touched.size else slice(0, 0)
        return span, shares[span].astype(np.float32)


class Canvas:
    """A volume (z, y, x) in which each voxel holds the dye inside it."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = tuple(axes)
        self.volume = np.zeros([len(axis.centres) for axis in axes], np.float32)

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """All of a grid, margins included."""
        across = zip(
            grid.corner_um, grid.crop_start[1:], grid.pixel_um, grid.shape[1:], strict=True
        )
        lateral = [Axis.even(at - start * step, step, count) for at, start, step, count in across]
        return cls([Axis(np.array(grid.depths_um), np.array(grid.thickness_um)), *lateral])

    @classmethod
    def written(cls, grid: Grid) -> Self:
        """The part of a grid that users get."""
        parts = zip(cls.of(grid).axes, grid.crop, strict=True)
        return cls([Axis(axis.centres[part], axis.sizes[part]) for axis, part in parts])

    @classmethod
    def regular(
        cls, origin_um: Sequence[float], voxel_um: Sequence[float], shape: Sequence[int]
    ) -> Self:
        """The voxels of a written volume, as its run record gives them."""
        return cls([Axis.even(*axis) for axis in zip(origin_um, voxel_um, shape, strict=True)])

    def add_points(self, positions_um: Floats, amounts: ArrayLike) -> Self:
        """Spreads emitters, one row (z, y, x) each, trilinearly."""
        sides = [axis.neighbours(at) for axis, at in zip(self.axes, positions_um.T, strict=True)]
        for (z, z_share), (y, y_share), (x, x_share) in product(*sides):
            shares = (z_share * y_share * x_share * np.asarray(amounts)).astype(np.float32)
            np.add.at(self.volume.reshape(-1), np.ravel_multi_index((z, y, x), self.shape), shares)
        return self

    def add_cells(self, amounts: Floats, axes: Sequence[Axis]) -> Self:
        """Shares out a volume on other voxels by how much they overlap these."""
        spans = []
        for mine, theirs in zip(self.axes, axes, strict=True):
            span, shares = mine.overlaps(theirs)
            amounts = np.tensordot(amounts, shares, (0, 1))  # The three turns restore z, y, x.
            spans.append(span)
        self.volume[tuple(spans)] += amounts
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.volume.shape
