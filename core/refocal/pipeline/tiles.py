"""Cutting a field into equal, overlapping tiles, and the weights that join them again."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from refocal.model.geometry import Tiling, Window

LEAST_OVERLAPS = 3
"""The narrowest tile, in overlaps. In a narrower one, the fades at its two ends would meet."""


@dataclass(frozen=True)
class Cuts:
    """Tiles along one axis, counted in periods of the operator."""

    length: int
    overlap: int = 0
    count: int = 1
    pixels: int = 1
    """The data's pixels in one period."""
    voxels: int = 1
    """The result's voxels in one period."""
    extra: int = 0
    """Further overlap, which only keeps the tiles' edges away from the seams."""

    @property
    def size(self) -> int:
        """The length of each tile."""
        shared = 2 * (self.overlap + self.extra)
        return math.ceil((self.length + shared * (self.count - 1)) / self.count)

    @property
    def tile_pixels(self) -> int:
        return self.size * self.pixels

    def start(self, index: int) -> int:
        return index * (self.length - self.size) // max(self.count - 1, 1)

    def spans(self, index: int) -> tuple[slice, slice, slice]:
        """A tile's `window`, `owned` and `voxels` along this axis."""
        start, stop = self.start(index), self.start(index) + self.size
        seams = (
            math.floor((self._seam(seam) - start) * self.pixels) for seam in (index, index + 1)
        )
        pixels, voxels = (slice(start * each, stop * each) for each in (self.pixels, self.voxels))
        return pixels, slice(*seams), voxels

    def share(self, index: int) -> NDArray[np.float32]:
        """A tile's weight at each of its voxels. Over all tiles, each voxel's weights sum to 1."""
        at = self.start(index) + (np.arange(self.size * self.voxels) + 0.5) / self.voxels
        return (self._ramp(index, at) - self._ramp(index + 1, at)).astype(np.float32)

    def finer(self) -> Cuts | None:
        """The next way to cut the axis into narrower tiles, if they would be wide enough."""
        for count in range(self.count + 1, self.length + 1):
            cuts = Cuts(self.length, self.overlap, count, self.pixels, self.voxels)
            if cuts.size < LEAST_OVERLAPS * self.overlap:
                break
            if cuts.size < self.size:
                return cuts
        return None

    def widened(self, overlap_pixels: float) -> Cuts:
        """With this overlap, or as much as leaves each tile a fade's width of its own."""
        most = (self.length - self.count * (self.overlap + 1)) // 2
        overlap = min(int(overlap_pixels / self.pixels), most)
        return replace(self, extra=max(overlap - self.overlap, 0))

    def _seam(self, index: int) -> float:
        """The middle of what a tile shares with the one before it."""
        if index in (0, self.count):
            return self.length if index else 0
        return (self.start(index) + self.start(index - 1) + self.size) / 2

    def _ramp(self, seam: int, at: NDArray[np.floating]) -> NDArray[np.floating]:
        """A ramp from 0 to 1 across a seam, as wide as the least overlap."""
        if seam in (0, self.count):
            return np.full(len(at), float(seam == 0))
        return np.clip(0.5 + (at - self._seam(seam)) / max(self.overlap, 1e-6), 0, 1)


@dataclass(frozen=True)
class Tile:
    """Where one tile lies."""

    index: int
    window: Window = field(compare=False)
    """The pixels that it is solved from, within those that are restored."""
    owned: Window = field(compare=False)
    """The pixels that lie nearer to its middle than to another tile's, within `window`."""
    voxels: Window = field(compare=False)
    """The part of the result that it covers."""


@dataclass(frozen=True)
class Tiles:
    """A field's tiles, numbered along the rows."""

    y: Cuts
    x: Cuts

    @classmethod
    def whole(cls, shape: tuple[int, int], tiling: Tiling | None = None) -> Tiles:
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

    def __iter__(self) -> Iterator[Tile]:
        for index, (row, column) in enumerate(np.ndindex(self.y.count, self.x.count)):
            window, owned, voxels = zip(self.y.spans(row), self.x.spans(column), strict=True)
            yield Tile(index, window, owned, voxels)

    def share(self, tile: Tile) -> NDArray[np.float32]:
        row, column = divmod(tile.index, self.x.count)
        return np.outer(self.y.share(row), self.x.share(column))

    def cut(self, rows: int, columns: int) -> Tiles | None:
        """The field in this many tiles along y and x, or None if it cannot be cut that way."""
        y, x = ({cuts.count: cuts for cuts in _refinements(axis)} for axis in (self.y, self.x))
        return Tiles(y[rows], x[columns]) if rows in y and columns in x else None

    def widened(self, rows: float, columns: float) -> Tiles:
        """The same layout, with overlaps of so many pixels where it has less."""
        return Tiles(self.y.widened(rows), self.x.widened(columns))

    def fitting(self, fits: Callable[[Tiles], bool]) -> list[Tiles]:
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
