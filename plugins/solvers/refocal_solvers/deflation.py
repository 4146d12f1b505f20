"""EM's step, plus a far longer one that only moves light between nearby voxels.

A widefield image shows how much light a region holds in every plane, but how it is shared out
only near focus. EM's step is sized for the former. The latter may go `gain` times as far, once the
light-weighted local mean is taken out of it: deflation, as in Nicolaides (1987). A lone emitter
makes its own mean, and so keeps EM's step. The sum of the two is symmetric and positive, so it
rests at the same maximum.
"""

import math
from typing import Any

import numpy as np

from refocal import Array, Problem, Step
from refocal_solvers.coarse import CELL_PIXELS, CoarseGrid, Slab
from refocal_solvers.em import EmState, advanced

RAMP = 10
"""The gain is reached at this iteration. An early overshoot would leave a lasting scar."""
LEAST_GAIN = 6.0
"""A lower one saves too few iterations to repay its cost, and its momentum still overshoots."""
MOST_GAIN = 200.0
"""For pixels so fine that the optics pass nothing at the scale of a cell."""
LONGEST = 0.25
"""The largest share of a voxel that the long step moves, which bounds an oscillation."""
BACKING_OFF = 10.0
"""A voxel's gain falls by this times the product of its step and its opposite velocity."""
MOMENTUM = 2, 0.7
"""The momentum's friction and restart, as in EM."""
FIRST_RUN = 8
"""It starts as if it had built up over this many iterations."""
KEPT, STIFF_KEPT = 0.8, 0.88
"""The share of a voxel that it has to leave. Under a stiff prior it is the latter: the specimen is
then smooth or dim, and a voxel that fell this fast would overshoot into a hole."""
STIFF = 0.02
"""The penalty's curvature, over the sensitivity, at which that share is halfway."""


class DeflatedStep:
    def __init__(self, state: EmState, damping: float, gain: float) -> None:
        """`damping` bounds the penalty's curvature, and shortens both steps."""
        self._state, self._count, device = state, 1, state.device
        stiffness = damping / (STIFF * device.peaks(state.problem.sensitivity))
        state.kept = STIFF_KEPT + (KEPT - STIFF_KEPT) / (1 + stiffness * stiffness)
        state.momentum = MOMENTUM
        state.run_length += FIRST_RUN
        self._coarse = CoarseGrid(state.problem.grid, device)
        self._damping = device.array([[[[damping]]]])
        self._ramp = device.zeros((1, 1, 1, 1))
        self._momentum, self._rise = (device.zeros(state.run_length.shape) for _ in range(2))
        self._gain = device.empty(state.point.shape)
        self._gain[...] = gain

    def climb(self) -> Step:
        """One step along the state's slope."""
        state, self._count = self._state, self._count + 1
        self._ramp[...], self._momentum[...] = min(self._count / RAMP, 1), state.next_momentum()
        state.device.replay(self._move, self._rise)
        return state.stepped(self._rise)

    def _move(self, rise: Array) -> None:
        state, device, coarse = self._state, self._state.device, self._coarse
        numbers = self._damping, self._ramp
        volumes = state.point, state.slope, state.problem.sensitivity, self._gain
        mean = coarse.ratio(
            lambda slab: device.sums_along_z(_weighted, *slab.of(*volumes), *numbers, slab.share)
        )
        carrying = state.least, self._momentum, state.kept

        def update(slab: Slab) -> Array:
            point, *others, gain, estimate = slab.of(*volumes, state.estimate)
            arrays = point, *others, gain, *numbers, slab.share, *coarse.ends(mean, slab), estimate
            return device.map(_update, *arrays, *carrying, out=[point, estimate, gain])[0]

        rise[...] = sum(coarse.each_slab(update))


def first_gain(problem: Problem) -> float:
    return max(_attenuation(problem) - 1, 0)


def is_worthwhile(problem: Problem, damping: float) -> bool:
    """Whether the long step repays its cost. Without haze, or under a stiff prior, it is short."""
    sensitivity = float(problem.device.xp.max(problem.sensitivity))
    return bool(_damped(first_gain(problem), 1 / sensitivity, damping) >= LEAST_GAIN)


def _attenuation(problem: Problem) -> float:
    """How much more weakly than an even glow the map passes a wave of two cells."""
    device, columns = problem.device, problem.grid.shape[2]
    phases = 2 * np.pi * round(columns / (2 * CELL_PIXELS)) * np.arange(columns) / columns
    even = np.reshape(problem.grid.thickness_um, (1, -1, 1, 1))
    wave = device.empty((1, *problem.grid.shape))
    wave[...] = device.array(even * np.cos(phases))
    power, pixels = device.sums(_power, problem.imaging.project(wave), problem.weights)
    (light,) = device.sums(_product, problem.sensitivity, device.array(even))
    power, pixels, light = (float(device.xp.max(each)) for each in (power, pixels, light))
    return min(light / math.sqrt(2 * power * pixels), MOST_GAIN) if power > 0 else 1.0


def _power(xp: Any, image: Array, weights: Array) -> tuple[Array, Array]:
    return weights * image * image, weights


def _product(xp: Any, first: Array, second: Array) -> tuple[Array]:
    return (first * second,)


def _damped(gain: Array, per_sensitivity: Array, damping: Array) -> Array:
    """The gain at which the two steps together just meet the penalty's curvature."""
    stiffness = damping * per_sensitivity
    return gain / (1 + gain * stiffness * (1 + stiffness))


def _weighted(
    xp: Any,
    point: Array,
    slope: Array,
    sensitivity: Array,
    gain: Array,
    damping: Array,
    ramp: Array,
    share: Array,
) -> tuple[Array, ...]:
    weight = point * _damped(ramp * gain, 1 / sensitivity, damping)
    return tuple(
        part * weight * each for part in (1 - share, share) for each in (slope, sensitivity)
    )


def _update(
    xp: Any,
    point: Array,
    slope: Array,
    sensitivity: Array,
    gain: Array,
    damping: Array,
    ramp: Array,
    share: Array,
    own_mean: Array,
    next_mean: Array,
    previous: Array,
    *carrying: Array,
) -> tuple[Array, ...]:
    per_sensitivity, mean = 1 / sensitivity, own_mean + share * (next_mean - own_mean)
    long = _damped(ramp * gain, per_sensitivity, damping) * (slope * per_sensitivity - mean)
    backward = (previous - point) / xp.maximum(point, 1e-30)  # A dark frame stays at 0.
    overshoot = xp.clip(BACKING_OFF * long * backward, 0.0, 1.0)
    growth = slope / (sensitivity + damping) + xp.clip(long, -LONGEST, LONGEST)
    *moved, rise = advanced(xp, point, previous, slope, xp.maximum(growth, -0.7), *carrying)
    return *moved, gain / (1 + overshoot), rise
