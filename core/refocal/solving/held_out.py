"""Pixels that are kept out of a fit, so that they can judge it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.contracts.problem import Problem

STRIDE = 50
"""One pixel in so many is held out, unless another number is given."""
MOST_PIXELS = 1 << 17
"""Of a frame. More would tell little more, and be missed in the fit."""
LEAST_PIXELS = 8
"""With fewer to judge by, none is held out."""
PEDESTAL = 0.5
"""Added to all counts, relative to their mean: dark pixels have noise that is not Poisson's."""
LEAST_LOSS = 5e-5
"""Relative to the mean count: as good as a camera gets. Data without noise stop near it."""


class HeldOut:
    """One pixel from each run of pixels, the same in every frame, and the problem without them."""

    def __init__(self, problem: Problem, seed: int, stride: int = STRIDE) -> None:
        self._device = device = problem.device
        shape = problem.imaging.image_shape
        size = math.prod(shape)
        stride = max(stride, size // MOST_PIXELS)
        runs = size // stride if size >= LEAST_PIXELS * stride else 0
        chosen = stride * np.arange(runs) + np.random.default_rng(seed).integers(stride, size=runs)
        self._places = np.unravel_index(chosen, shape)
        self._counts = self._gather(problem.data)
        self._background = self._gather(problem.background)
        self._weights = np.broadcast_to(self._gather(problem.weights), self._counts.shape)
        self._pedestal = PEDESTAL * device.host(problem.mean_count).reshape(-1, 1).astype(float)

        self._all_weights = problem.weights
        kept = np.ones((1, *shape), np.float32)
        kept[0][self._places] = 0
        self.rest = problem.weighted(device.array(kept) * problem.weights)

    def __bool__(self) -> bool:
        return bool(self._weights.any())

    def hole_depth(self) -> float:
        """The share of its light that a voxel near a held-out pixel loses, on average."""
        whole = self.rest.weighted(self._all_weights).sensitivity
        sums = self._device.sums(_lost, whole, self.rest.sensitivity)
        deep, lost = (float(self._device.host(each).sum()) for each in sums)
        return deep / lost if lost > 0 else 0.0

    def loss(self, prediction: Array) -> float:
        """Half the held-out pixels' deviance, given an image without background."""
        light = np.maximum(self._gather(prediction), 0)
        expected = light + np.maximum(self._background, 0) + self._pedestal
        counts = np.maximum(self._counts + self._pedestal, 1e-3 * self._pedestal)
        deviance = counts * np.log(counts / expected) + expected - counts
        return float((self._weights * (deviance + LEAST_LOSS / PEDESTAL * self._pedestal)).sum())

    def _gather(self, array: Array) -> NDArray[np.float64]:
        """(frames, pixels) from an array that may broadcast."""
        device = self._device
        indices = np.ravel_multi_index(self._places, array.shape[1:], mode="clip")
        rows = device.xp.reshape(array, (array.shape[0], -1))
        return device.host(device.take(rows, device.array(indices, "int64"))).astype(float)


def _lost(xp: Any, whole: Array, rest: Array) -> tuple[Array, Array]:
    lost = whole - rest
    return lost * lost / whole, lost
