"""The few small columns of a stack that hold the most fine structure."""

from collections.abc import Sequence

import numpy as np

from refocal.camera.noise import Raw, evenly
from refocal.camera.sensor import Sensor
from refocal.model.geometry import Floats, Shape
from refocal.model.measurement import Measurement

CELLS = 4
"""The number of positions that a patch can take within its own width."""
SURVEYED_PLANES = 12
PIXELS_PER_DETAIL = 3


class PatchPicker:
    """A raw frame (z, y, x) that starts at `origin` on the sensor, and where its structure lies."""

    def __init__(self, frame: Raw, sensor: Sensor, origin: Shape, detail_px: int) -> None:
        """`detail_px` is the width, in pixels, of the structure that is sought."""
        self.frame, self._sensor, self._origin = frame, sensor, origin
        self._detail_px = min(detail_px, *frame.shape[1:])
        planes = (
            self._measured((z, 0, 0), (1, *frame.shape[1:]))
            for z in evenly(len(frame), SURVEYED_PLANES)
        )
        self._energy = np.sum(
            [_structure(_light(plane)[0], self._detail_px) for plane in planes], 0
        )

    def column(self, size: tuple[int, int]) -> tuple[Measurement, int]:
        """All planes of the best window, binned if it is oversampled, and the binning factor."""
        factor = max(self._detail_px // PIXELS_PER_DETAIL, 1)
        return self.columns(size, 1, factor), factor

    def columns(self, size: tuple[int, int], count: int, factor: int) -> Measurement:
        """All planes of up to `count` windows, binned, as frames."""
        frames = []
        for fine in self._columns(size, count):
            weights = np.broadcast_to(fine.weights, fine.data.shape)
            total = binned(weights, factor)
            means = (
                binned(weights * part, factor) / np.where(total > 0, total, 1)
                for part in (fine.data, fine.background)
            )
            frames.append((*means, total))
        return Measurement(*map(np.concatenate, zip(*frames, strict=True)))

    def patches(self, size: tuple[int, int], count: int) -> Floats:
        """The light in up to `count` windows, with axes (patch, z, y, x)."""
        return np.array([_light(column) for column in self._columns(size, count)])

    def _columns(self, size: tuple[int, int], count: int) -> list[Measurement]:
        whole = self.frame.shape[1:]
        height, width = fitted = np.minimum(size, whole)
        corners = _corners(
            self._energy, (height // self._detail_px, width // self._detail_px), count
        )
        starts = np.minimum(np.multiply(corners, self._detail_px), whole - fitted)
        return [self._measured((0, y, x), (len(self.frame), height, width)) for y, x in starts]

    def _measured(self, start: Shape, shape: Sequence[int]) -> Measurement:
        raw = self.frame[None, *(slice(at, at + n) for at, n in zip(start, shape, strict=True))]
        z, y, x = np.add(self._origin, start)
        return self._sensor.measure(raw, (z, y, x))[0]


def _light(measurement: Measurement) -> Floats:
    """The light above the background. Pixels of weight 0 are filled from their neighbours."""
    light: Floats = (measurement.data - measurement.background)[0]
    if measurement.weights.all():
        return light
    known = np.broadcast_to(measurement.weights[0] > 0, light.shape)
    return _filled(np.where(known, light, 0), known.astype(np.float32))


def _filled(sums: Floats, counts: Floats) -> Floats:
    """Fills each gap with the mean of the smallest square around it that holds data."""
    height, width = sums.shape[1:]
    means: Floats = sums / np.maximum(counts, 1)
    if counts.all() or height * width == 1:
        return means
    even = (0, 0), (0, height % 2), (0, width % 2)
    coarse = _filled(*(binned(np.pad(array, even), 2) for array in (sums, counts)))
    return np.where(counts > 0, means, coarse.repeat(2, 1).repeat(2, 2)[:, :height, :width])


def binned(planes: Floats, factor: int) -> Floats:
    """Sums over squares of the last two axes."""
    height, width = (size // factor * factor for size in planes.shape[-2:])
    rows = sum(planes[..., shift:height:factor, :width] for shift in range(factor))
    return np.asarray(sum(np.asarray(rows)[..., shift::factor] for shift in range(factor)))


def _structure(plane: Floats, detail_px: int) -> Floats:
    """How much each square of `detail_px` pixels stands out from those beside it, squared."""
    squares = binned(plane, detail_px).astype(float)
    around = np.pad(squares, 1, mode="edge")
    beside = around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:]
    return np.asarray((4 * squares - beside) ** 2)


def _corners(energy: Floats, size: tuple[int, int], count: int) -> list[tuple[int, int]]:
    """Greedily, the windows that gather the most energy, with their middles counting most."""
    starts, windows = [], []
    for length, span in zip(energy.shape, size, strict=True):
        starts.append(evenly(length - span + 1, CELLS * length // span))
        inside = (np.arange(length) - starts[-1][:, None] + 0.5) / span
        windows.append(np.sin(np.pi * np.clip(inside, 0, 1)))
    corners: list[tuple[int, int]] = []
    free = np.ones((len(starts[0]), len(starts[1])), bool)
    gathered = windows[0] @ energy @ windows[1].T
    while len(corners) < count and free.any():
        row, column = divmod(int(np.where(free, gathered, -1).argmax()), free.shape[1])
        corners.append((int(starts[0][row]), int(starts[1][column])))
        # Patches fade towards their edges, so they may overlap there.
        near = [
            abs(at - own) < 0.6 * span
            for at, own, span in zip(starts, corners[-1], size, strict=True)
        ]
        free &= ~np.outer(*near)
    return corners
