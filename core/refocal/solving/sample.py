"""A small part of a problem, on which a solver can afford to try its settings."""

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.model.problem import Problem


def sample(problem: Problem) -> Problem:
    """The brightest window of the brightest frame, or all of it if the operator has no window."""
    device, xp = problem.device, problem.device.xp
    parts = problem.data, problem.background, problem.weights
    data, background, weights = (xp.broadcast_to(part, problem.data.shape) for part in parts)
    planes = range(data.shape[1])
    light = device.host(
        sum(weights[:, z, ...] * (data[:, z, ...] - background[:, z, ...]) for z in planes)
    )
    imaging, period = problem.imaging.window() or (problem.imaging, (1, 1))
    size = imaging.image_shape[1:]
    frame = int(light.sum(axis=(1, 2)).argmax())
    spans = slice(frame, frame + 1), slice(None), *brightest_window(light[frame], size, period)

    def cut(array: Array) -> Array:
        axes = zip(spans, array.shape, strict=True)
        return xp.asarray(array[*(span if n > 1 else slice(None) for span, n in axes)], copy=True)

    return Problem(imaging, *map(cut, parts))


def brightest_window(
    light: NDArray[np.floating], shape: tuple[int, int], period: tuple[int, int] = (1, 1)
) -> tuple[slice, slice]:
    """The one of this shape, starting at a whole period, that holds the most light."""
    for size, step in zip(shape, period, strict=True):
        total = np.cumsum(np.pad(light, ((1, 0), (0, 0))), axis=0, dtype=np.float64)
        light = (total[size::step] - total[:-size:step]).T
    top, left = np.multiply(np.unravel_index(light.argmax(), light.shape), period).tolist()
    return slice(top, top + shape[0]), slice(left, left + shape[1])
