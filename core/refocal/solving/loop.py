"""The one loop: counting, stopping, timing, watching and the check for non-finite values."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.errors import RefocalError
from refocal.model.problem import Problem
from refocal.model.solver import Solver, Step
from refocal.solving.plateau import Plateau
from refocal.solving.sample import sample
from refocal.solving.stopping import Count, Rest
from refocal.solving.validation import ValidationSplit

DEEPEST_HOLE = 0.07
"""Of `ValidationSplit.lost_sensitivity`. Pixels larger than the spot of light exceed it."""
TRIAL_STRIDE = 20
"""A trial is thrown away, so it can spare one pixel in so many."""


@dataclass(frozen=True)
class Progress:
    """What a watcher is told after each iteration, those past the one that `auto` keeps too.

    If `auto` has to repeat the run, it is told of that one as well, from iteration 1.
    """

    iteration: int
    total: int
    """The iterations expected in all; under `auto`, a guess that may change."""
    seconds: float
    """Spent solving so far, without the time that the watcher took."""
    step: Step


Watcher = Callable[[Progress], None]


@dataclass(frozen=True)
class Solution:
    volumes: NDArray[np.float32]
    """The written part of the grid, with axes (frames, z, y, x)."""
    solver: Solver
    """With every `auto` settled, so that solving with it gives these volumes again."""
    iterations: int
    """The iteration that the volumes come from."""
    seconds: float


def solve(problem: Problem, solver: Solver, watch: Watcher | None = None) -> Solution:
    """Settles a solver's automatic keys, and runs it for its count or until it is done.

    With `iterations: auto` a few pixels are held out, and the iteration that predicts them best
    is kept; a solver that `converges` runs until it is at rest. All frames get the same count.
    """
    started = time.perf_counter()
    solver, stop = _stopping(problem, solver.settle(problem))
    solution = _run(solver, stop, watch, started)
    if not (count := stop.better_count):
        return solution
    started, solver = time.perf_counter() - solution.seconds, _told(solution.solver, count)
    del solution, stop
    return _run(solver, Count(problem, count), watch, started)


def _stopping(problem: Problem, solver: Solver) -> tuple[Solver, Count]:
    count, seed, usual = solver.iterations, solver.held_out_seed, solver.usual_iterations
    if count != "auto" or solver.converges:
        fitted = problem if seed is None else ValidationSplit(problem, seed).rest
        return solver, Rest(fitted, usual) if count == "auto" else Count(fitted, count)
    held_out = ValidationSplit(problem, seed or 0)
    if held_out and held_out.lost_sensitivity() < DEEPEST_HOLE:
        return solver.but(held_out_seed=seed or 0), Plateau(held_out, usual)
    # The missing pixels would show in the result, so a trial finds the count for a run with all.
    held_out = ValidationSplit(sample(problem), seed or 0, TRIAL_STRIDE)
    trial = Plateau(held_out, usual)
    count = usual
    if held_out:
        found = _run(solver, trial)
        solver, count = found.solver, trial.better_count or found.iterations
    return _told(solver, count), Count(problem, count)


def _told(solver: Solver, count: int) -> Solver:
    return solver.but(iterations=count, held_out_seed=None)


def _run(solver: Solver, stop: Count, watch: Watcher | None = None, started: float = 0) -> Solution:
    problem, watched = stop.problem, 0.0
    iteration, step = 0, None
    for iteration, step in enumerate(solver.steps(stop.problem), 1):
        if iteration.bit_count() == 1:
            _require_sound(step, problem, solver, iteration)
        is_done = stop.is_done(iteration, step)
        if step.cut_short and stop.has_warmed_up(iteration):
            solver = solver.but(**step.cut_short())
        if watch:
            problem.device.wait()
            paused = time.perf_counter()
            watch(Progress(iteration, stop.total, paused - started - watched, step))
            watched += time.perf_counter() - paused
        if is_done:
            break
    if step is None:
        raise RefocalError(f"The solver {solver.name} made no step. Choose another solver.")
    iteration, chosen = stop.choice(iteration, step)
    volumes = np.array(problem.device.host(chosen), dtype=np.float32)
    _require_finite(volumes, solver, iteration)
    if solver.iterations == "auto":
        solver = solver.but(iterations=iteration)
    return Solution(volumes, solver, iteration, time.perf_counter() - started - watched)


def _require_sound(step: object, problem: Problem, solver: Solver, iteration: int) -> None:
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
    (light,) = problem.device.sums(_itself, step.estimate)
    _require_finite(problem.device.host(light), solver, iteration)


def _itself(xp: Any, values: Array) -> tuple[Array]:
    return (values,)


def _require_finite(values: NDArray[Any], solver: Solver, iteration: int) -> None:
    if not np.isfinite(values).all():
        raise RefocalError(
            f"The solver {solver.name} gave values that are not finite, by iteration {iteration}. "
            "Check the optics and the background, or choose another solver."
        )
