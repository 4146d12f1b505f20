"""The one loop: counting, stopping, timing, callbacks and the check for non-finite values."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.errors import RefocalError, callers_code
from refocal.model.imaging import Imaging
from refocal.model.problem import Problem
from refocal.model.solver import Solver, Step
from refocal.solving.plateau import ValidationPlateau
from refocal.solving.stopping import Converged, MaxIterations, Progress, StoppingCriterion
from refocal.solving.validation import ValidationSplit

MOST_ITERATIONS = 1000
"""The iteration at which `iterations: auto` ends at the latest."""

Callback = Callable[[Progress], object]
"""Called after each iteration. Returning True stops the run there."""


@dataclass(frozen=True)
class Solution:
    volumes: NDArray[np.float32]
    """The written part of the grid, with axes (frames, z, y, x)."""
    estimate: Array
    """The whole grid, on the device."""
    imaging: Imaging
    solver: Solver
    """The solver with the count that it reached, so that it gives these volumes again."""
    iterations: int
    """The iteration that the volumes come from."""
    seconds: float


def iterate(
    problem: Problem,
    solver: Solver,
    callback: Callback | None = None,
    stop: StoppingCriterion | None = None,
) -> Solution:
    """Runs a solver whose keys all have values, until `stop` or else its own criterion is met."""
    started, seed = time.perf_counter(), solver.held_out_seed
    split = None if seed is None else ValidationSplit(problem, seed)
    is_counted = stop is None and solver.iterations != "auto"
    judging = callers_code if stop else nullcontext
    stop = stop or _criterion(solver, split)
    progress, is_cancelled = None, False
    for iteration, step in enumerate(solver.steps(split.training if split else problem), 1):
        if iteration.bit_count() == 1:
            _require_valid_step(step, problem, solver, iteration)
        if callback:
            problem.device.wait()
        progress = Progress(iteration, 0, time.perf_counter() - started, step, problem)
        with judging():
            is_met = stop.is_met(progress)
        if step.cut_short and stop.ends_warm_up(iteration):
            solver = solver.but(**step.cut_short())
        if callback:
            paused, total = time.perf_counter(), max(stop.expected * (not is_met), iteration)
            is_cancelled = is_true(callback(replace(progress, total=total)))
            started += time.perf_counter() - paused
        if is_met or is_cancelled:
            break
    if progress is None:
        raise RefocalError(f"The solver {solver.name} made no step. Choose another solver.")
    best = None if is_cancelled else stop.best(progress)
    iteration, estimate = best or (progress.iteration, progress.step.estimate)
    del stop, best
    _require_finite(problem, estimate, solver, iteration)
    volumes = problem.device.host_copy(problem.written(estimate)).astype(np.float32, copy=False)
    if is_cancelled or not is_counted:
        solver = solver.but(iterations=iteration)
    seconds = time.perf_counter() - started
    return Solution(volumes, estimate, problem.imaging, solver, iteration, seconds)


def is_true(answer: object) -> bool:
    """Whether a callback cancels. One that only logs may return anything else."""
    return answer is True or answer is np.True_


def _criterion(solver: Solver, split: ValidationSplit | None) -> StoppingCriterion:
    """What the solver's `iterations` stands for."""
    if solver.iterations != "auto":
        return MaxIterations(solver.iterations)
    if solver.converges or not split:
        converged = Converged(expected=solver.usual_iterations, **solver.convergence)
        return converged | MaxIterations(MOST_ITERATIONS)
    return ValidationPlateau(split, solver.usual_iterations) | MaxIterations(MOST_ITERATIONS)


def _require_valid_step(step: object, problem: Problem, solver: Solver, iteration: int) -> None:
    def is_like(array: Array, shape: tuple[int, ...]) -> bool:
        kind, float32 = type(problem.data), problem.device.xp.float32
        return isinstance(array, kind) and (array.shape, array.dtype) == (shape, float32)

    shape = (problem.frames, *problem.grid.shape)
    if not (
        isinstance(step, Step)
        and is_like(step.estimate, shape)
        and (step.prediction is None or is_like(step.prediction, problem.data.shape))
    ):
        raise RefocalError(
            f"The solver {solver.name} has a fault. It has to yield refocal.Step, with float32 "
            f"arrays of the device: an estimate of shape {shape} and, if any, a prediction of "
            f"shape {problem.data.shape}. Tell its author, or choose another solver."
        )
    _require_finite(problem, step.estimate, solver, iteration)


def _itself(xp: Any, values: Array) -> tuple[Array]:
    return (values,)


def _require_finite(problem: Problem, estimate: Array, solver: Solver, iteration: int) -> None:
    (light,) = problem.device.sums(_itself, estimate)
    if not np.isfinite(problem.device.host(light)).all():
        raise RefocalError(
            f"The solver {solver.name} gave values that are not finite, by iteration {iteration}. "
            "Check the optics and the background, or choose another solver."
        )
