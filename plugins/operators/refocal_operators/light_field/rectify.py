"""Resampling a raw frame so that every lenslet has its own N x N pixels, with the counts kept."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

import refocal
from refocal import Floats, RefocalError
from refocal_operators.light_field.settings import LensletGrid

OVERHANG = 0.1
"""How far a lenslet may reach past the frame's edge and still be kept."""


@dataclass(frozen=True)
class Rectifier:
    lenslets: LensletGrid
    raw_shape: tuple[int, ...]

    @property
    def pixels(self) -> int:
        return self.lenslets.pixels

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self._extent[1] * self.pixels
        return int(rows), int(columns)

    @property
    def pixel_area(self) -> float:
        """The area of a rectified pixel, in raw pixels."""
        return float(np.linalg.det(self.lenslets.basis)) / self.pixels**2

    def raw_position(self, y: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Where points of the rectified frame lie in the raw one, both from pixel (0, 0)."""
        (a, b), (c, d) = self.lenslets.basis / self.pixels
        top, left = self.lenslets.centre_px + self.lenslets.basis @ (self._extent[0] - 0.5)
        return top + a * (y + 0.5) + b * (x + 0.5), left + c * (y + 0.5) + d * (x + 0.5)

    def is_inside(self) -> NDArray[np.bool_]:
        """Which rectified pixels lie on the raw frame, as far as rounding can tell."""
        rows, columns = (np.arange(size, dtype=float) for size in self.shape)
        y, x = self.raw_position(rows[:, None], columns)
        (height, width), edge = self.raw_shape, 0.05
        return (y > -edge) & (y < height - 1 + edge) & (x > -edge) & (x < width - 1 + edge)

    def __call__(self, frame: Floats) -> Floats:
        """The rectified frame. It is resampled by rows and then by columns, as two shears."""
        if (lowest := float(frame.min())) < 0 and frame.max() < -lowest:  # Signed counts.
            return self(frame - lowest) + np.float32(lowest * self.pixel_area)
        (a, _), (c, _) = self.lenslets.basis
        row_edges, column_edges = (np.arange(size + 1) - 0.5 for size in self.shape)
        y, x = self.raw_position(np.zeros(1), column_edges)
        sheared = _rebin(frame, -c / a * y + x, c / a * np.arange(len(frame)))
        starts, _ = self.raw_position(np.zeros(1), np.arange(self.shape[1], dtype=float))
        return np.ascontiguousarray(_rebin(sheared.T, a / self.pixels * row_edges, starts).T)

    def invert(self, rectified: Floats) -> Floats:
        """A rectified frame on the raw frame's pixels, and 0 where there is no whole lenslet."""
        from scipy.ndimage import affine_transform

        matrix = np.linalg.inv(self.lenslets.basis / self.pixels)
        offset = -matrix @ np.ravel(self.raw_position(np.zeros(1), np.zeros(1)))
        raw = affine_transform(rectified, matrix, offset, self.raw_shape, mode="grid-constant")
        return np.asarray(np.maximum(raw, 0) / self.pixel_area)

    @cached_property
    def _extent(self) -> tuple[Floats, Floats]:
        """The first lenslet and the count, of those that fit along the frame's middle lines."""
        size, basis = np.array(self.raw_shape), self.lenslets.basis
        middle = np.linalg.solve(basis, (size - 1) / 2 - self.lenslets.centre_px)
        room = size / 2 / np.diag(basis) - 0.5 + OVERHANG
        first, last = np.ceil(middle - room), np.floor(middle + room)
        if (last < first).any():
            raise RefocalError(
                "operator.lenslets: no whole lenslet fits into the frame. Check pitch_px."
            )
        return first, last - first + 1


def _rebin(rows: Floats, edges: Floats, shifts: Floats) -> Floats:
    """Each row's counts between `edges + shift`, which are measured from its first pixel's centre.

    The running sum is interpolated with a cubic whose slope cannot fall below 0 (Fritsch and
    Carlson's bound). That keeps counts exactly, blurs little, and makes none negative.
    """
    size = rows.shape[1]
    binned = np.empty((len(rows), len(edges) - 1), np.float32)

    def rebin(span: slice) -> None:
        counts = np.pad(rows[span].astype(np.float32), ((0, 0), (2, 2)), mode="edge")
        left, right = counts[:, 1:-2], counts[:, 2:-1]
        slopes = (7 * (left + right) - counts[:, :-3] - counts[:, 3:]) / 12
        slopes = np.clip(slopes, 0, 3 * np.maximum(np.minimum(left, right), 0))
        at = np.clip(edges + 0.5 + shifts[span, None], 0, size)
        pixel = np.minimum(at.astype(np.intp), size - 1)
        t = (at - pixel).astype(np.float32)
        pixel += (size + 1) * np.arange(len(counts))[:, None]
        count, first, last = right.take(pixel), slopes.take(pixel), slopes.take(pixel + 1)
        within = t * (count + (1 - t) * ((1 - t) * (first - count) - t * (last - count)))
        before = np.cumsum(left, axis=1, dtype=float).take(pixel)
        binned[span] = np.diff(before + within, axis=1)

    device = refocal.cpu()
    device.each(rebin, device.spans(len(rows), 2 * size))
    return binned
