"""A small part of a problem, on which a solver can afford to try its settings."""

import numpy as np

from refocal.arrays.device import Array
from refocal.contracts.problem import Problem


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

    sums = np.pad(light.cumsum(1, dtype=float).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    sums = sums[:, size[0] :] - sums[:, : -size[0]]
    sums = (sums[:, :, size[1] :] - sums[:, :, : -size[1]])[:, :: period[0], :: period[1]]
    frame, y, x = map(int, np.unravel_index(sums.argmax(), sums.shape))
    starts, lengths = (frame, 0, y * period[0], x * period[1]), (1, *imaging.image_shape)

    def cut(array: Array) -> Array:
        runs = zip(starts, lengths, array.shape, strict=True)
        spans = (slice(at, at + length) if whole > 1 else slice(None) for at, length, whole in runs)
        return xp.asarray(array[*spans], copy=True)

    return Problem(imaging, *map(cut, parts))
