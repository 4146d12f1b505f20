"""All that a solver is given."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refocal.arrays.device import Array, Device
from refocal.model.geometry import Floats, Grid
from refocal.model.imaging import Imaging, LinearOperator
from refocal.model.measurement import Measurement

SENSITIVITY_FLOOR = 1e-3
"""The least sensitivity, relative to the largest. Below it, rounding would steer a voxel."""
COUNT_FLOOR = 1e-6
"""The least expected count, relative to the mean. A band-limited PSF rings, and can predict 0."""
LEAST_START = 0.05
"""The least light in a first estimate, as a share of the light above the background."""
LARGEST_RATIO = 100.0
"""The largest ratio of a count to its expectation. More is due to ringing, and would amplify it."""
FLAT_CONTRAST = 0.15
"""An image's standard deviation over its mean, below which it is mostly an even glow."""
RIDGE = 1e-3
INNER_FREEDOM = 0.03
"""How readily a written plane departs from even density, relative to one in a margin."""


@dataclass(frozen=True)
class Problem:
    """Find a specimen x >= 0 with data ~ Poisson(imaging(x) + background), pixel by weighted pixel.

    Every array is on `device` and has axes (frames, z, y, x), of length 1 where it broadcasts.
    A solver leaves them as they are.
    """

    imaging: Imaging
    data: Array
    background: Array
    weights: Array
    imaged: Array | None = None
    """0 for each written voxel where nothing was imaged, and else 1. None if all were."""
    initial: Array | None = None
    """A starting estimate on the whole grid, if one was given."""

    @classmethod
    def of(cls, imaging: Imaging, measurement: Measurement) -> Problem:
        """Moves a measurement to the imaging's device."""
        parts = measurement.data, measurement.background, measurement.weights
        problem = cls(imaging, *map(imaging.device.array, parts))
        if (gaps := measurement.gaps) is None:
            return problem
        for axis, size in enumerate(imaging.grid.crop_shape, 1):
            if gaps.shape[axis] not in (1, size):
                nearest = (np.arange(size) + 0.5) * gaps.shape[axis] / size
                gaps = gaps.take(nearest.astype(int), axis)
        return replace(problem, imaged=imaging.device.array(~gaps))

    def weighted(self, weights: Array) -> Problem:
        """The same problem with other weights."""
        return replace(self, weights=weights)

    @property
    def device(self) -> Device:
        return self.imaging.device

    @property
    def grid(self) -> Grid:
        return self.imaging.grid

    @property
    def operator(self) -> LinearOperator:
        """The map for one frame, as a `pylops.LinearOperator`."""
        return self.imaging.operator

    @property
    def frames(self) -> int:
        return int(self.data.shape[0])

    @cached_property
    def sensitivity(self) -> Array:
        """The adjoint of the weights, kept above 0. Frames that share weights share it."""
        device = self.device
        weights = device.empty((self.weights.shape[0], *self.imaging.image_shape))
        weights[...] = self.weights
        seen = self.imaging.back_project(weights)
        largest = device.peaks(seen)
        floor = device.xp.where(largest > 0, SENSITIVITY_FLOOR * largest, 1.0)
        device.map(_at_least, seen, floor, out=[seen])
        return seen

    @cached_property
    def mean_count(self) -> Array:
        """Each frame's weighted mean count, or 1 for a dark frame: the scale of the problem."""
        xp = self.device.xp
        counts, weight = self.device.sums(_counts, self.data, self.weights)
        return xp.where(counts > 0, counts / xp.where(weight > 0, weight, 1.0), 1.0)

    @cached_property
    def floor(self) -> Array:
        """Each frame's least expected count."""
        return COUNT_FLOOR * self.mean_count

    def start(self) -> Array:
        """A new array with the first estimate: `initial`, or else `uniform_estimate`."""
        if self.initial is None:
            return self.uniform_estimate()
        return self.device.xp.asarray(self.initial, copy=True)

    def uniform_estimate(self) -> Array:
        """A new estimate of uniform planes that holds each frame's light."""
        device = self.device
        parts = self.data, self.background, self.weights, self.mean_count
        net, light, squares, weight = device.sums(_light, *parts)
        mean, spread = (device.host(each).ravel() for each in (light, squares * weight))
        contrast = np.sqrt(np.maximum(spread / np.maximum(mean**2, 1e-30) - 1, 0))
        thickness = device.array(_starting_profile(self.imaging, contrast)[..., None, None])
        (seen,) = device.sums(_product, self.sensitivity, thickness)
        estimate = device.empty((self.frames, *self.grid.shape))
        # In a dim frame, most of what lies above the background is its noise.
        level = device.xp.maximum(net, LEAST_START * light) * self.mean_count / seen
        device.map(_product, level, thickness, out=[estimate])
        return estimate

    def written(self, estimate: Array) -> Array:
        """The part of an estimate that users get. It may be a view."""
        written = self.imaging.written(self.imaging.specimen(estimate))
        return written if self.imaged is None else written * self.imaged

    def deviance(self, prediction: Array) -> Array:
        """Each frame's Poisson deviance per weighted pixel, given an image without background."""
        parts = prediction, self.data, self.background, self.weights, self.floor
        deviance, weight = self.device.sums(_deviance, *parts)
        return deviance / self.device.xp.where(weight > 0, weight, 1.0)


def _starting_profile(imaging: Imaging, contrast: Floats) -> Floats:
    """Amounts with axes (frames, planes): an even density, unless a frame's image is flat.

    The grid ends where a glow does not, so an even density images darker at the stack's ends.
    With no detail to go by, a solver would make up for that with a rim.
    """
    thickness = np.array(imaging.grid.thickness_um)
    flatness = 1 / (1 + (contrast[:, None] / FLAT_CONTRAST) ** 4)
    if flatness.max() < 0.01 or (plane_images := imaging.uniform_plane_images()) is None:
        return np.tile(thickness, (len(contrast), 1))
    freedom = np.ones(len(thickness))
    freedom[imaging.grid.crop[0]] = INNER_FREEDOM
    amounts = thickness.copy()
    for _ in range(8):  # Gauss-Newton on the logarithms, toward an even image.
        image = np.maximum(plane_images @ amounts, 1e-30)
        slopes = plane_images * (amounts * freedom) / image[:, None]
        slopes -= slopes.mean(axis=0)
        unevenness = np.log(image) - np.log(image).mean()
        normal = slopes @ slopes.T + RIDGE**2 * np.eye(len(image))
        amounts *= np.exp(
            -np.clip(freedom * (slopes.T @ np.linalg.solve(normal, unevenness)), -1, 1)
        )
    return np.asarray(thickness * (amounts / thickness) ** flatness)


def _product(xp: Any, first: Array, second: Array) -> tuple[Array]:
    return (first * second,)


def _at_least(xp: Any, values: Array, floor: Array) -> tuple[Array]:
    return (xp.maximum(values, floor),)


def _counts(xp: Any, data: Array, weights: Array) -> tuple[Array, Array]:
    return weights * xp.maximum(data, 0.0), weights


def _light(
    xp: Any, data: Array, background: Array, weights: Array, mean: Array
) -> tuple[Array, Array, Array, Array]:
    net = (data - background) / mean  # So that no square overflows.
    light = xp.maximum(net, 0.0)
    return weights * net, weights * light, weights * light * light, weights


def _deviance(
    xp: Any, prediction: Array, data: Array, background: Array, weights: Array, floor: Array
) -> tuple[Array, Array]:
    counts = xp.maximum(data, 0.0)
    expected = xp.maximum(xp.maximum(prediction + background, floor), counts / LARGEST_RATIO)
    return weights * poisson_deviance(xp, counts, expected, floor), weights


def poisson_deviance(xp: Any, counts: Array, expected: Array, floor: Array) -> Array:
    """Each pixel's deviance. `floor` keeps the logarithm of an empty pixel finite."""
    return 2 * (counts * xp.log(xp.maximum(counts, floor) / expected) + (expected - counts))
