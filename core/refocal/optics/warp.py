"""A map whose specimen lies in the reference channel's frame, and whose image lies in its own.

The specimen is moved before it is blurred, so the recorded counts are never interpolated. An affine
move is three in turn, each along one axis. Positions are indices into the grid.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refocal.arrays.device import Array, Device, spans
from refocal.model.geometry import Floats, Grid
from refocal.model.imaging import Imaging

NODES = 6
"""The voxels that each is interpolated from. Fewer would blur, and be made up for by sharpening."""
STRIP_LINES = 128
"""How many rows or columns are moved together. Their shifts differ little."""
WEIGHT_PLANES = 24
"""About how many planes of weights the three moves hold."""
Region = tuple[slice, ...]


@dataclass(frozen=True)
class _Strip:
    """Some whole lines along one axis. Each tap adds a weighted source to a target."""

    axis: int
    lines: Region
    taps: list[tuple[Region, Region, Array]]


class WarpedImaging(Imaging):
    def __init__(self, inner: Imaging, shift: Floats) -> None:
        """`inner` sees voxel (z, y, x) moved by `shift` times (1, y, x)."""
        super().__init__(inner.grid, inner.image_shape, inner.device)
        self.inner, self.shift, self.period = inner, shift, inner.period
        y, x = np.ogrid[: self.grid.shape[1], : self.grid.shape[2]]
        (z0, zy, zx), (y0, yy, yx), (x0, xy, xx) = shift
        # The move along y comes first, so that along x it is the moved row that is known.
        offsets = [
            -(z0 + zy * y + zx * x),
            (y - y0 - yx * x) / (1 + yy) - y,
            (x - x0 - xy * (y - y0) / (1 + yy)) / (1 + xx - xy * yx / (1 + yy)) - x,
        ]
        gains = 1, 1 / (1 + yy), 1 / (1 + xx - xy * yx / (1 + yy))  # They conserve the light.
        self._moves = [
            _strips(self.device, self.grid, axis, offset, gain)
            for axis, (offset, gain) in enumerate(zip(offsets, gains, strict=True))
            if offset.any()
        ]

    def forward(self, specimen: Array, out: Array) -> Array:
        moved = self.device.empty(specimen.shape) if self._moves else specimen
        for number, strips in enumerate(self._moves):
            self._move(strips, moved if number else specimen, moved, transpose=False)
        return self.inner.forward(moved, out)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._moved_back(self.inner.adjoint(image, out))

    def preconditioned_adjoint(self) -> Callable[[Array, Array], Array] | None:
        if (inner := self.inner.preconditioned_adjoint()) is None:
            return None
        return lambda image, out: self._moved_back(inner(image, out))

    def uniform_plane_images(self) -> Floats | None:
        images, (_, height, width) = self.inner.uniform_plane_images(), self.grid.shape
        planes = round(self.shift[0] @ [1, height / 2, width / 2])
        return None if images is None else np.roll(images, -planes, axis=1)

    def specimen(self, estimate: Array) -> Array:
        return self.inner.specimen(estimate)

    def imaged(self, recorded: Floats | None = None) -> Floats:
        """1 for each written voxel that this channel recorded, and else 0, as (1, z, y, x).

        `recorded` says which of its own pixels it did.
        """
        grid = self.grid
        z, y, x = np.ogrid[grid.crop]
        inside, nearest = np.ones((1, 1, 1), bool), []
        for own, (shift, by_y, by_x), span in zip((z, y, x), self.shift, grid.crop, strict=True):
            moved = np.rint(shift + by_y * y + by_x * x).astype(np.int32)
            nearest.append(moved + (own - span.start).astype(np.int32))
            inside = inside & (nearest[-1] >= 0) & (nearest[-1] < span.stop - span.start)
        if recorded is None:
            return np.asarray(inside[None], np.float32)
        at = (each.clip(0, n - 1) for each, n in zip(nearest, recorded.shape[1:], strict=True))
        return np.asarray(inside * recorded[:, *at], np.float32)

    def _moved_back(self, volume: Array) -> Array:
        for strips in reversed(self._moves):
            self._move(strips, volume, volume, transpose=True)
        return volume

    def _move(self, strips: list[_Strip], volume: Array, out: Array, transpose: bool) -> None:
        device, planes = self.device, self.grid.shape[0]

        def move(piece: tuple[int, slice, _Strip]) -> None:
            frame, some, strip = piece
            lines = volume[frame, some, *strip.lines]
            total = device.zeros(lines.shape)
            for target, source, weights in strip.taps:
                if transpose:
                    target, source = source, target
                total[target] += weights * lines[source]
            out[frame, some, *strip.lines] = total

        pieces = []
        for strip in strips:
            area = math.prod(span.stop - span.start for span in strip.lines)
            parts = device.spans(planes, 8 * area) if strip.axis else [slice(None)]
            pieces += [(frame, some, strip) for frame in range(out.shape[0]) for some in parts]
        device.each(move, pieces)


def warp_bytes(grid: Grid, frames: int) -> int:
    """What a `WarpedImaging` adds to a job: the moved specimen, `imaged`, and the weights."""
    return 4 * ((frames + 1) * grid.shape[0] + WEIGHT_PLANES) * math.prod(grid.plane_shape)


def _strips(device: Device, grid: Grid, axis: int, offsets: Floats, gain: float) -> list[_Strip]:
    """The move in which each voxel takes the value that lies `offsets` (y, x) along an axis."""
    planes, height, width = grid.shape
    rows, columns = [slice(0, height)], [slice(0, width)]
    if axis == 0:
        rows = device.spans(height, 8 * planes * width)
    elif axis == 1:
        columns = spans(width, 4 * STRIP_LINES)  # Short rows would be slow.
    else:
        rows = spans(height, STRIP_LINES)
    strips = []
    for lines in ((some, others) for some in rows for others in columns):
        taps = []
        for step, weights in _lagrange(offsets[lines]).items():
            used = [np.flatnonzero(weights.any(axis=other)) for other in (1, 0)]
            box = [slice(0, planes), *(slice(int(at[0]), int(at[-1]) + 1) for at in used)]
            for target, source in _wrapped(box[axis], step, grid, axis):
                to, start = ([*box[:axis], own, *box[axis + 1 :]] for own in (target, source))
                if axis:  # Any number of planes at a time.
                    to[0] = start[0] = slice(None)
                taps.append((tuple(to), tuple(start), device.array(gain * weights[*to[1:]])))
        strips.append(_Strip(axis, lines, taps))
    return strips


def _lagrange(offsets: Floats) -> dict[int, Floats]:
    """The weight of each whole step. Polynomials keep the light and the centroid as they are."""
    below = np.floor(offsets)
    around = range(1 - NODES // 2, NODES // 2 + 1)
    weights: dict[int, Floats] = {}
    for node in around:
        own = math.prod((offsets - below - k) / (node - k) for k in around if k != node)
        for step in np.unique(below).astype(int).tolist():
            weights[step + node] = weights.get(step + node, 0) + own * (below == step)
    return {step: own for step, own in weights.items() if own.any()}


def _wrapped(targets: slice, step: int, grid: Grid, axis: int) -> list[tuple[slice, slice]]:
    """Targets, and their sources a step away. Margins wrap around, and a bare edge is repeated."""
    size = grid.shape[axis]
    wanted = np.arange(targets.start, targets.stop)
    sources = (wanted + step) % size if grid.crop_start[axis] else (wanted + step).clip(0, size - 1)
    cuts = np.flatnonzero(np.diff(sources) != 1) + 1
    runs = zip(np.split(wanted, cuts), np.split(sources, cuts), strict=True)
    return [(slice(int(a[0]), int(a[-1]) + 1), slice(int(b[0]), int(b[-1]) + 1)) for a, b in runs]
