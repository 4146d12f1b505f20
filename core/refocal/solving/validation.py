"""The validation split: pixels that are held out of a fit, so that they can judge it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.model.geometry import Shape
from refocal.model.problem import Problem, poisson_deviance

STRIDE = 50
"""One pixel in this many is held out, unless another number is given."""
MOST_PIXELS = 1 << 17
"""The most that are held out of a frame. More would tell little more, and be missed in the fit."""
LEAST_PIXELS = 8
"""The fewest pixels that are worth holding out. With fewer, none is."""
PEDESTAL = 0.5
"""An offset on all counts, relative to their mean, as dark pixels' noise is not Poisson's."""
LEAST_LOSS = 1e-4
"""A pixel's least loss, relative to the pedestal. It ends runs on noise-free data."""
NEIGHBOUR = 2
"""The distance at which pixels share the model's errors but no noise, even after resampling."""
RUN = 32
"""The length of the sums that show how far errors are shared (Newey and West, 1987)."""
RING = np.rint([(3 * math.sin(k * math.pi / 4), 3 * math.cos(k * math.pi / 4)) for k in range(8)])
"""Where the pixels lie, along y and x, that give a held-out one its local level."""

Values = NDArray[np.float64]
Indices = NDArray[np.int64]


class ValidationSplit:
    """One pixel from each run of pixels, the same in every frame. `training` lacks them.

    It is false if no pixel with any weight could be spared.
    """

    def __init__(self, problem: Problem, seed: int, stride: int = STRIDE) -> None:
        shape = problem.imaging.image_shape
        chosen, self._missing = self._choose(shape, stride, np.random.default_rng(seed))
        self._whole, self._chosen, self._shape = problem, chosen, shape
        self._pixels = _PixelSample(problem, np.unravel_index(chosen, shape))

    @cached_property
    def training(self) -> Problem:
        kept = np.ones((1, *self._shape), np.float32)
        kept.flat[self._missing] = 0
        return self._whole.weighted(self._whole.device.array(kept) * self._whole.weights)

    def _choose(self, shape: Shape, stride: int, random: Generator) -> tuple[Indices, Indices]:
        """The flat indices of the pixels that judge, and of all that the fit lacks."""
        size = math.prod(shape)
        stride = max(stride, size // MOST_PIXELS)
        runs = size // stride if size >= LEAST_PIXELS * stride else 0
        chosen = stride * np.arange(runs) + random.integers(stride, size=runs)
        return chosen, chosen

    @cached_property
    def _neighbours(self) -> _PixelSample:
        alike = self._chosen + max(NEIGHBOUR, self._whole.imaging.period)
        indices = np.unravel_index(alike % math.prod(self._shape), self._shape)
        return _PixelSample(self._whole, indices)

    @cached_property
    def _ring(self) -> _PixelSample:
        z, y, x = np.unravel_index(self._chosen, self._shape)
        down, across = RING.astype(int).T[..., None]
        return _PixelSample(self.training, (z, y + down, x + across))

    def __bool__(self) -> bool:
        return bool(self._pixels.weights.any())

    def loss(self, prediction: Array) -> float:
        """Half the held-out pixels' deviance, given an image without background."""
        return self._pixels.loss(self._pixels.expected(prediction))

    def detail_loss(self, prediction: Array) -> float:
        """`loss`, blind to smooth errors: each expectation is scaled to fit its surroundings."""
        ring = self._ring
        counted, expected = (
            (ring.weights * each).sum(axis=1) + self._pixels.pedestal
            for each in (ring.counts, ring.expected(prediction))
        )
        return self._pixels.loss(self._pixels.expected(prediction) * counted / expected)

    def systematic_share(self, prediction: Array) -> float:
        """The share of the misfit that nearby pixels have in common, and that is not noise."""
        own, near = (each.residuals(prediction) for each in (self._pixels, self._neighbours))
        shared, whole = (own * near).sum(), (own**2 + near**2).sum() / 2
        if shared <= 0:
            return 0.0
        by_chance = 2 / math.sqrt(np.count_nonzero(own))
        return max(float(shared / whole) - by_chance, 0.0)

    def variance_inflation(self, prediction: Array) -> float:
        """How many pixels tell as much as one independent pixel. Scattered ones cannot show it."""
        return 1.0

    def lost_sensitivity(self) -> float:
        """The share of its light that a voxel near a held-out pixel loses, on average."""
        device = self._whole.device
        whole = replace(self._whole).sensitivity  # A copy, so that this is not kept.
        sums = device.sums(_lost_sensitivity, whole, self.training.sensitivity)
        deep, lost = (float(device.host(each).sum()) for each in sums)
        return deep / lost if lost > 0 else 0.0


class BufferedSplit(ValidationSplit):
    """One band of three rows from each run of rows. Only its middle row judges.

    Interpolation spreads a pixel's noise to its neighbours, so a fit that saw them would gain by
    following the noise. This is h-block cross-validation (Burman, Chow and Nolan, 1994).
    """

    def _choose(self, shape: Shape, stride: int, random: Generator) -> tuple[Indices, Indices]:
        planes, rows, columns = shape
        runs = planes * rows // stride
        middles = stride * np.arange(runs) + random.integers(1, stride - 1, size=runs)
        chosen = (columns * middles[:, None] + np.arange(columns)).ravel()
        return chosen, np.concatenate([chosen - columns, chosen, chosen + columns])

    def variance_inflation(self, prediction: Array) -> float:
        """The variance of sums along a row over that of independent terms, squared for y and x."""
        residuals = self._pixels.residuals(prediction).reshape(-1, self._shape[2])
        totals = np.cumsum(np.pad(residuals, ((0, 0), (RUN, RUN))), axis=1)
        sums = totals[:, RUN:] - totals[:, :-RUN]
        independent = RUN * np.sum(residuals**2)
        return max(float(np.sum(sums**2) / independent), 1.0) ** 2 if independent else 1.0


class _PixelSample:
    """A problem's counts and weights at some pixels (z, y, x), on the host, frame by frame."""

    def __init__(self, problem: Problem, indices: Sequence[NDArray[np.integer]]) -> None:
        self._device, self._zyx = problem.device, tuple(np.broadcast_arrays(*indices))
        self._indices: dict[tuple[int, ...], Array] = {}
        mean = self._device.host(problem.mean_count)
        self.pedestal = PEDESTAL * mean.reshape(-1, *[1] * self._zyx[0].ndim)
        self.counts = np.maximum(self._gather(problem.data) + self.pedestal, 1e-3 * self.pedestal)
        self.weights = self._gather(problem.weights)
        self._level = np.maximum(self._gather(problem.background), 0) + self.pedestal

    def expected(self, prediction: Array) -> Values:
        return np.asarray(np.maximum(self._gather(prediction), 0) + self._level)

    def loss(self, expected: Values) -> float:
        deviance = poisson_deviance(np, self.counts, expected, 0) / 2
        return float((self.weights * (deviance + LEAST_LOSS * self.pedestal)).sum())

    def residuals(self, prediction: Array) -> Values:
        expected = self.expected(prediction)
        return np.asarray((self.counts - expected) * np.sqrt(self.weights / expected))

    def _gather(self, array: Array) -> Values:
        device, shape = self._device, tuple(array.shape[1:])
        if shape not in self._indices:  # Clipping keeps them in the image, and broadcasts.
            indices = np.ravel_multi_index(self._zyx, shape, mode="clip")
            self._indices[shape] = device.array(indices.ravel(), "int64")
        taken = device.take(device.xp.reshape(array, (array.shape[0], -1)), self._indices[shape])
        return device.host(taken).astype(float).reshape(array.shape[0], *self._zyx[0].shape)


def _lost_sensitivity(xp: Any, whole: Array, training: Array) -> tuple[Array, Array]:
    lost = whole - training
    return lost * lost / whole, lost
