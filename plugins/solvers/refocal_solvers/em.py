"""Expectation maximisation: Preza and Conchello's Eq. 11, and Broxton et al.'s Eq. 9.

Each voxel is multiplied by 1 + A'(w (data / expected - 1)) / A'w. The numerator is the slope of
the log-likelihood.
"""

import itertools
import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field

from refocal import LARGEST_RATIO, Array, Device, Problem, Solver, Step

HEAD_START = 15
"""How many iterations use the preconditioned back-projector before the true adjoint takes over."""
SHORTEST_HEAD_START = 9
"""The shortest head start under `auto`. Before that, a few faint points may have yet to show."""
LARGEST_GAIN, GAIN_DECAY = 2.0, 0.78
"""A voxel's largest gain in a head-start step, and its decay, lest a lone emitter oscillate."""
PLAIN_ITERATIONS = 2
"""Iterations without momentum that follow, lest it carry on a mere correction of the haze."""
HEAD_START_WORTH = 50
"""Momentum then resumes as if it had built up over this many iterations."""
LEAST_KEPT = 0.1
"""The share of a voxel that momentum has to leave."""
LATER_KEPT = 0.92
"""The same after the head start, whose noise would otherwise sweep a dim specimen away with it."""
EDGE_SHARE = 0.7
"""The least sensitivity in the head start, relative to the plane's largest."""
USUAL_MOMENTUM = 3, 0.7
"""The friction in Nesterov's momentum k / (k + friction), and the adaptive restart's factor on k
after a step that went downhill. A full restart would lose too much."""
STRONG_MOMENTUM = 2, 0.95
"""The same after the head start, when only slow modes are left."""


class DepthVariantEm(Solver):
    """Maximum likelihood for photon counts, by expectation maximisation."""

    name = "dv-em"
    volumes = 4
    images = 2

    accelerate: bool = Field(True, description="False gives the papers' plain update.")
    head_start: int = Field(
        HEAD_START,
        ge=0,
        le=HEAD_START,
        description="How many early iterations take long steps, where the operator allows them. "
        "Fewer leave less noise in a dim stack. iterations: auto may lower it.",
    )

    @property
    def usual_iterations(self) -> int:
        return 50 if self.accelerate else 500

    def steps(self, problem: Problem) -> Iterator[Step]:
        state = EmState(problem, problem.device.compiling((problem.frames, *problem.grid.shape)))
        if not self.accelerate:
            yield from state.plain_steps()
        if problem.initial is None and (yield from state.head_start(self.head_start)):
            yield from state.resume_momentum()
        while True:
            yield state.step(accelerate=True)


class RichardsonLucy(DepthVariantEm):
    """Richardson-Lucy: the same update as dv-em, under its other name."""

    name = "rl"


class EmState:
    """An estimate, the point that momentum carries it on to, and the buffers of one iteration."""

    def __init__(self, problem: Problem, device: Device) -> None:
        """`device` is the problem's, made to compile or not."""
        self.problem, self.device = problem, device
        self.point = problem.start()
        self.estimate = device.empty(self.point.shape)
        self.estimate[...] = self.point
        self.slope = device.empty(self.point.shape)
        self.prediction = device.empty(problem.data.shape)
        self.residual = _residual_buffer(problem, self.slope)
        self.run_length = device.zeros((problem.frames, 1, 1, 1))
        self.momentum = USUAL_MOMENTUM
        self.kept = device.array([[[[LEAST_KEPT]]]])
        # Keeps voxels alive, and away from subnormal numbers, which are slow.
        self.least = 1e-12 * device.peaks(self.point)

    def step(self, accelerate: bool) -> Step:
        """One iteration."""
        self.find_slope()
        return self.climb(accelerate)

    def plain_steps(self) -> Iterator[Step]:
        """Without momentum, the image that the next iteration needs is that of the estimate."""
        self._compare(_residual)
        for count in itertools.count(1):
            if count.bit_count() == 1 and self.device is self.problem.device:
                self.device = self.device.compiling(self.point.shape, count)
            self.problem.imaging.adjoint(self.residual, self.slope)
            step = self.climb(accelerate=False)
            self._compare(_residual)
            yield replace(step, is_exact=True)

    def climb(self, accelerate: bool, damping: float = 0) -> Step:
        """EM's step along the slope, shorter by `damping`."""
        arrays = self.point, self.estimate, self.slope, self.problem.sensitivity
        numbers = self.device.array([[[[damping]]]]), self.least, self.next_momentum(), self.kept
        (rise,) = self.device.map(_update, *arrays, *numbers, out=[self.point, self.estimate])
        return self.stepped(rise) if accelerate else Step(self.estimate, self.prediction)

    def find_slope(self) -> None:
        """Computes the gradient of the log-likelihood at the point, into `slope`."""
        self._compare(_residual)
        self.problem.imaging.adjoint(self.residual, self.slope)

    def next_momentum(self) -> Array:
        return self.run_length / (self.run_length + self.momentum[0])

    def stepped(self, rise: Array) -> Step:
        """Ends a step with momentum. A frame that was carried downhill loses some."""
        shortened = self.momentum[1] * self.run_length
        self.run_length = self.device.xp.where(rise < 0, shortened, self.run_length) + 1
        return Step(self.estimate, self.prediction)

    def head_start(self, count: int) -> Generator[Step, None, bool]:
        """A head start, and whether the operator offers one. It leads only near the maximum."""
        preconditioned_adjoint = self.problem.imaging.preconditioned_adjoint() if count else None
        if not preconditioned_adjoint:
            return False
        device, xp, sensitivity = self.device, self.device.xp, self.problem.sensitivity
        edge = EDGE_SHARE * xp.max(sensitivity, axis=(2, 3), keepdims=True)
        arrays = self.point, self.estimate, self.slope, sensitivity, edge
        # This forgets the start's level, which differs by tile.
        yield replace(self.step(accelerate=False), provisional=True)
        done = 0

        def cut_short() -> dict[str, Any]:
            nonlocal count
            count = min(count, done + 1)
            return {"head_start": count}

        while (done := done + 1) <= count:
            (explained,) = self._compare(_residual_and_light)
            preconditioned_adjoint(self.residual, self.slope)
            # The last one stops dead: the true adjoint is too weak to steer at this speed.
            momentum = (done + 1) / (done + 3) * (done < count)
            most = LARGEST_GAIN * GAIN_DECAY ** max(done - 2, 0)
            pace = (device.array([[[[number]]]]) for number in (momentum, most))
            (held,) = device.map(
                _preconditioned_update, *arrays, *pace, out=[self.point, self.estimate]
            )
            # These steps do not conserve light as EM does, so the estimate is shown scaled.
            scale = explained / xp.where(held > 0, held, 1.0)
            device.map(_scaled, self.estimate, scale, out=[self.slope])
            can_end = done + 1 >= SHORTEST_HEAD_START
            yield Step(self.slope, self.prediction, True, cut_short if can_end else None)
        return True

    def resume_momentum(self, plain_iterations: int = PLAIN_ITERATIONS) -> Iterator[Step]:
        for _ in range(plain_iterations):
            yield replace(self.step(accelerate=False), provisional=True)
        self.run_length, self.momentum = self.run_length + HEAD_START_WORTH, STRONG_MOMENTUM
        self.kept[...] = LATER_KEPT

    def _compare(self, kernel: Any) -> list[Array]:
        problem = self.problem
        problem.imaging.forward(self.point, self.prediction)
        counts = problem.data, problem.background, problem.weights, problem.floor
        return self.device.map(kernel, self.prediction, *counts, out=[self.residual])


def _residual_buffer(problem: Problem, slope: Array) -> Array:
    """The residual is spent by the time that the slope is written, so they may share memory."""
    xp, shape = problem.device.xp, problem.data.shape
    if problem.imaging.reads_before_writing and math.prod(shape) <= math.prod(slope.shape):
        return xp.reshape(xp.reshape(slope, (-1,))[: math.prod(shape)], shape)
    return problem.device.empty(shape)


def _residual(
    xp: Any, prediction: Array, data: Array, background: Array, weights: Array, floor: Array
) -> tuple[Array]:
    """Each pixel's share of the slope."""
    modelled = prediction + background
    ratio = xp.clip(data / xp.maximum(modelled, floor), 0.0, LARGEST_RATIO)
    # Where the map rings below 0 the likelihood is flat. A slope there would feed the ringing.
    return (weights * (ratio - 1) * xp.astype(modelled >= 0, xp.float32),)


def _residual_and_light(
    xp: Any, prediction: Array, data: Array, background: Array, weights: Array, floor: Array
) -> tuple[Array, Array]:
    (residual,) = _residual(xp, prediction, data, background, weights, floor)
    return residual, xp.maximum(prediction, 0.0) * (residual + weights)


def _update(
    xp: Any,
    point: Array,
    previous: Array,
    slope: Array,
    sensitivity: Array,
    damping: Array,
    *carrying: Array,
) -> tuple[Array, Array, Array]:
    return advanced(xp, point, previous, slope, slope / (sensitivity + damping), *carrying)


def advanced(
    xp: Any,
    point: Array,
    previous: Array,
    slope: Array,
    growth: Array,
    least: Array,
    momentum: Array,
    kept: Array,
) -> tuple[Array, Array, Array]:
    """The next point and estimate, and each voxel's part in how far the step went uphill."""
    estimate = xp.maximum(point * (growth + 1), least)
    change = estimate - previous
    return _extrapolated(xp, estimate, momentum * change, kept), estimate, slope * change


def _preconditioned_update(
    xp: Any,
    point: Array,
    previous: Array,
    slope: Array,
    sensitivity: Array,
    edge: Array,
    momentum: Array,
    most: Array,
) -> tuple[Array, Array, Array]:
    gain = xp.clip(slope / xp.maximum(sensitivity, edge), xp.maximum(-most, -0.7), most)
    estimate = point * (gain + 1)
    change = estimate - previous
    # Bright emitters would ring, so each voxel that has overshot loses its own momentum.
    # It does so by degrees: a hard switch would make the result hang on rounding.
    onward = momentum * change * xp.clip(1 + 5 * gain * xp.sign(change), 0.0, 1.0)
    return _extrapolated(xp, estimate, onward, LEAST_KEPT), estimate, estimate * sensitivity


def _extrapolated(xp: Any, estimate: Array, onward: Array, kept: Array) -> Array:
    return xp.maximum(estimate + onward, kept * estimate)


def _scaled(xp: Any, values: Array, scale: Array) -> tuple[Array]:
    return (values * scale,)
