"""An upright box within a skewed scan, in which the optics are fitted as in a focal stack.

A small window of the scan itself would hold too little of any one point's light.
"""

from collections.abc import Sequence

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from refocal.camera.noise import Raw
from refocal.camera.sensor import Sensor
from refocal.estimation.geometry.picker import PatchPicker
from refocal.model.geometry import Floats, Shape
from refocal.model.measurement import Measurement


class UprightPicker(PatchPicker):
    """Picks from the box of this shape that has the most contrast."""

    def __init__(
        self,
        frame: Raw,
        sensor: Sensor,
        origin: Shape,
        detail_px: int,
        shifts_px: Floats,
        shape: Shape,
    ) -> None:
        """`shifts_px` is each plane's shift along y and x, of which one is 0."""
        along = int(np.abs(shifts_px[-1]).argmax())
        planes, width, shifts = shape[0], shape[1 + along], shifts_px[:, along]
        # In the box's planes, for each first one: the column at which the box starts.
        boxes = np.lib.stride_tricks.sliding_window_view(shifts, planes)
        starts = (boxes.max(axis=1, keepdims=True) - boxes).clip(0, frame.shape[1 + along] - width)
        first = _most_contrast(frame, along, starts.astype(np.intp), width)
        self.planes = slice(first, first + planes)
        seen, _ = sensor.measure(frame[None, self.planes], (origin[0] + first, *origin[1:]))
        parts = np.broadcast_arrays(seen.data, seen.background, seen.weights)
        box = np.empty((3, 1, *shape), np.float32)
        for z, start in enumerate(starts[first]):
            lines = (np.moveaxis(part[0, z], along, -1) for part in parts)
            np.moveaxis(box[:, 0, z], 1 + along, -1)[...] = _from(start, width, *lines)
        self._box = box
        super().__init__(box[0, 0], sensor, origin, detail_px)

    def _measured(self, start: Shape, shape: Sequence[int]) -> Measurement:
        region = (slice(at, at + size) for at, size in zip(start, shape, strict=True))
        return Measurement(*self._box[:, :, *region])


def _most_contrast(frame: Raw, along: int, starts: NDArray[np.intp], width: int) -> int:
    """The first plane of the best box. Its middle planes count most."""
    variance = np.nan_to_num([plane.var(axis=1 - along, dtype=np.float32) for plane in frame])
    sums = np.pad(variance.cumsum(axis=1, dtype=float), ((0, 0), (1, 0)))
    planes = np.add.outer(np.arange(len(starts)), np.arange(starts.shape[1]))
    held = sums[planes, starts + width] - sums[planes, starts]
    return int((held @ np.hanning(starts.shape[1])).argmax())


def _from(start: float, width: int, data: Floats, background: Floats, weights: Floats) -> Floats:
    """So many columns from a fractional one on. A phase moves them, and leaves the noise white."""
    size, first = data.shape[1], int(start)
    mirrored = scipy.fft.rfft(np.concatenate([data, data[:, ::-1]], axis=1))
    moved = scipy.fft.irfft(mirrored * np.exp(2j * np.pi * np.fft.rfftfreq(2 * size) * start))
    below = np.arange(first, first + width)
    usable = np.minimum(weights[:, below], weights[:, np.minimum(below + 1, size - 1)])
    return np.array([moved[:, :width], background[:, below], usable])
