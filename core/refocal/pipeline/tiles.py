"""Cutting a field into equal, overlapping tiles, and the weights that join them again."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refocal.model.geometry import Tiling

Window = tuple[slice, slice]
"""Rows and columns."""

LEAST_OVERLAPS = 3
"""The narrowest tile, in overlaps. In a narrower one, the fades at its two ends would meet."""


@dataclass(frozen=True)
class Cuts:
    """Tiles along one axis, counted in periods of the operator."""

    length: int
    overlap: int = 0
    count: int = 1
    pixels: int = 1
    """In one period of the data."""
    voxels: int = 1
    """In one period of the result."""

    @property
    def size(self) -> int:
        """Of each tile."""
        return math.ceil((self.length + 2 * self.overlap * (self.count - 1)) / self.count)

    @property
    def tile_pixels(self) -> int:
        return self.size * self.pixels

    def start(self, index: int) -> int:
        return index * (self.length - self.size) // max(self.count - 1, 1)

    def data(self, index: int) -> slice:
        """The pixels that a tile is solved from."""
        return slice(self.start(index) * self.pixels, (self.start(index) + self.size) * self.pixels)

    def owned(self, index: int) -> slice:
        """The pixels that lie nearer to this tile's middle than to another's, within the tile."""
        ends = (self._seam(seam) - self.start(index) for seam in (index, index + 1))
        return slice(*(math.floor(end * self.pixels) for end in ends))

    def share(self, index: int) -> NDArray[np.float32]:
        """A tile's weight at each of its voxels. Over all tiles, each voxel's weights sum to 1."""
        at = self.start(index) + (np.arange(self.size * self.voxels) + 0.5) / self.voxels
        return (self._past(index, at) - self._past(index + 1, at)).astype(np.float32)

    def finer(self) -> "Cuts | None":
        """With the fewest more tiles that are narrower, if they would be wide enough."""
        for count in range(self.count + 1, self.length + 1):
            cuts = Cuts(self.length, self.overlap, count, self.pixels, self.voxels)
            if cuts.size < LEAST_OVERLAPS * self.overlap:
                break
            if cuts.size < self.size:
                return cuts
        return None

    def _seam(self, index: int) -> float:
        """The middle of what a tile shares with the one before it."""
        if index in (0, self.count):
            return self.length if index else 0
        return (self.start(index) + self.start(index - 1) + self.size) / 2

    def _past(self, seam: int, at: NDArray[np.floating]) -> NDArray[np.floating]:
        """Rises from 0 to 1 across a seam, over the half of the overlap that both tiles trust."""
        if seam in (0, self.count):
            return np.full(len(at), float(seam == 0))
        return np.clip(0.5 + (at - self._seam(seam)) / max(self.overlap, 1e-6), 0, 1)


@dataclass(frozen=True)
class Tiles:
    """A field's tiles, numbered along the rows."""

    y: Cuts
    x: Cuts

    @classmethod
    def whole(cls, shape: tuple[int, int], tiling: Tiling | None = None) -> "Tiles":
        """One tile. It can be cut only given a tiling whose periods fill the shape."""
        if tiling is None or any(np.mod(shape, tiling.period)):
            return cls(*(Cuts(size, overlap=size) for size in shape))
        axes = zip(shape, tiling.overlap, tiling.period, tiling.voxels_per_period, strict=True)
        return cls(
            *(
                Cuts(size // period, math.ceil(overlap / period), 1, period, voxels)
                for size, overlap, period, voxels in axes
            )
        )

    def __len__(self) -> int:
        return self.y.count * self.x.count

    @property
    def shape(self) -> tuple[int, int]:
        """Each tile's pixels."""
        return self.y.tile_pixels, self.x.tile_pixels

    def data(self, tile: int) -> Window:
        row, column = divmod(tile, self.x.count)
        return self.y.data(row), self.x.data(column)

    def owned(self, tile: int) -> Window:
        row, column = divmod(tile, self.x.count)
        return self.y.owned(row), self.x.owned(column)

    def corner(self, tile: int) -> tuple[int, int]:
        """Where a tile's first voxel lies in the result."""
        row, column = divmod(tile, self.x.count)
        return self.y.start(row) * self.y.voxels, self.x.start(column) * self.x.voxels

    def share(self, tile: int) -> NDArray[np.float32]:
        row, column = divmod(tile, self.x.count)
        return np.outer(self.y.share(row), self.x.share(column))

    def cut(self, rows: int, columns: int) -> "Tiles | None":
        """Into so many along y and x, if that is among the ways to cut this field."""
        y, x = ({cuts.count: cuts for cuts in _refinements(axis)} for axis in (self.y, self.x))
        return Tiles(y[rows], x[columns]) if rows in y and columns in x else None

    def fitting(self, fits: Callable[["Tiles"], bool]) -> list["Tiles"]:
        """For each way to cut the rows, the widest tiles that fit. Failing all, the smallest."""
        columns = _refinements(self.x)
        found, index = [], len(columns)
        for rows in _refinements(self.y):
            # Lower tiles can only be wider, so the search never turns back.
            widest = index
            while widest and fits(Tiles(rows, columns[widest - 1])):
                widest -= 1
            if widest < len(columns):
                found.append(Tiles(rows, columns[widest]))
            if (index := widest) == 0:
                break
        return found or [Tiles(rows, columns[-1])]


def _refinements(cuts: Cuts) -> list[Cuts]:
    series = [cuts]
    while finer := series[-1].finer():
        series.append(finer)
    return series


def within(outer: Window, inner: Window) -> Window:
    """A window of a window, in the coordinates of the first one's parent."""
    rows, columns = (
        slice(big.start + small.start, big.start + small.stop)
        for big, small in zip(outer, inner, strict=True)
    )
    return rows, columns
