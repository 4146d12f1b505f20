"""Where a small field's image falls on the frame, so that only those parts are transformed.

Each lobe of the PSF moves the field to one window of the frame, and a transform of that window's
size convolves the two. A lobe's faint tails reach farther. They wrap around within the window,
which loses no light and costs nothing.

Pairs are (y, x). Pixel p sees voxel v through the PSF's pixel p - v - shift.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from refocal import Floats
from refocal_operators.snapshot.lobes import Lobes, Pairs

PRODUCT_COST = 1 / 8
"""The time to multiply a spectrum by a kernel, relative to that of its transform."""
GROWTH = 1.04
"""The least ratio of one size of window that is tried to the one before."""


@dataclass(frozen=True)
class Windows:
    """One window for each lobe, all of one shape. They may overlap, and overhang the frame."""

    lobes: Lobes
    field: tuple[int, int]
    frame: tuple[int, int]
    shape: tuple[int, int]

    @classmethod
    def cheapest(
        cls,
        lobes: Lobes,
        planes: int,
        field: tuple[int, int],
        frame: tuple[int, int],
        tolerance: float,
    ) -> Windows:
        """The quickest windows in which a point and an even field are imaged to this tolerance."""
        everything = np.zeros((1, 2), np.intp), np.array([lobes.light.shape])
        exact = cls._least(Lobes(*everything, lobes.joined().owner, lobes.light), field, frame)
        best, even = exact, exact.even_image()
        for windows in cls._least(lobes, field, frame), cls._least(lobes.joined(), field, frame):
            while windows.cost(planes) < best.cost(planes):
                error = np.linalg.norm(windows.even_image() - even)
                if error <= tolerance * np.linalg.norm(even):
                    best = windows
                    break
                windows = cls(windows.lobes, field, frame, _fast(GROWTH * np.array(windows.shape)))
        return best

    def __len__(self) -> int:
        return len(self.lobes.low)

    def cost(self, planes: int) -> float:
        return math.prod(self.shape) * (planes + len(self) * (1 + PRODUCT_COST * planes))

    @property
    def corners(self) -> Pairs:
        """The pixel of the frame at which each window starts."""
        start, stop, first, last = self._lit()
        shape = np.array(self.shape)
        return np.asarray(np.clip((start + stop - shape) // 2, last - shape, first))

    @property
    def parts(self) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """What each window shares with the frame: as slices of the frame, and of the window."""
        corners = self.corners
        starts, stops = np.clip([corners, corners + self.shape], 0, self.frame)
        return [
            (_slices(start, stop), _slices(start - corner, stop - corner))
            for start, stop, corner in zip(starts, stops, corners, strict=True)
        ]

    def kernels(self, image: Floats) -> Floats:
        """A PSF as one periodic kernel for each window, in whose middle the field lies."""
        pixels = np.nonzero(image)
        owner = self.lobes.owner[pixels]
        offsets = self._shift - self.corners - np.subtract(self.shape, self.field) // 2
        at = (pixels[0] + offsets[owner, 0], pixels[1] + offsets[owner, 1])
        shape = len(self), *self.shape
        flat = np.ravel_multi_index((owner, *at), shape, mode="wrap")
        return np.bincount(flat, image[pixels], math.prod(shape)).reshape(shape).astype(np.float32)

    def even_image(self) -> Floats:
        """The frame that a specimen of ones gives."""
        images = self.kernels(self.lobes.light)
        for axis, (size, filled) in enumerate(zip(self.shape, self.field, strict=True), 1):
            means = scipy.ndimage.uniform_filter1d(images, filled, axis, mode="wrap")
            images = filled * np.roll(means, (size - filled) // 2 + (filled - 1) // 2, axis)
        frame = np.zeros(self.frame, np.float32)
        for image, (in_frame, in_window) in zip(images, self.parts, strict=True):
            frame[in_frame] += image[in_window]
        return frame

    @classmethod
    def _least(cls, lobes: Lobes, field: tuple[int, int], frame: tuple[int, int]) -> Windows:
        """The smallest windows in which nothing from within the boxes wraps onto the frame."""
        start, stop, first, last = cls(lobes, field, frame, field)._lit()
        sizes = np.maximum(stop - first, last - start).max(axis=0)
        return cls(lobes, field, frame, _fast(np.maximum(sizes, field)))

    @property
    def _shift(self) -> Pairs:
        frame, field, psf = np.array([self.frame, self.field, self.lobes.light.shape]) // 2
        return np.asarray(frame - field - psf)

    def _lit(self) -> tuple[Pairs, Pairs, Pairs, Pairs]:
        """Where each box's image of the field starts and stops, and the same within the frame."""
        start, stop = self.lobes.low + self._shift, self.lobes.high + self._shift + self.field - 1
        return start, stop, np.clip(start, 0, self.frame), np.clip(stop, 0, self.frame)


def _fast(sizes: Pairs | Floats) -> tuple[int, int]:
    rows, columns = (scipy.fft.next_fast_len(math.ceil(size), real=True) for size in sizes)
    return rows, columns


def _slices(start: Pairs, stop: Pairs) -> tuple[slice, ...]:
    return tuple(map(slice, start.tolist(), stop.tolist(), strict=True))
