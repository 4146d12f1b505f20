"""The one loop: counting, stopping, timing, watching and the check for non-finite values."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.contracts.problem import Problem
from refocal.contracts.solver import Solver, Step
from refocal.errors import RefocalError
from refocal.solving.held_out import HeldOut
from refocal.solving.stopping import USUAL_ITERATIONS, Count, Plateau


@dataclass(frozen=True)
class Progress:
    """What a watcher is told after each iteration, those past the one that `auto` keeps too."""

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
    is kept. All frames get the same one.
    """
    started, watched = time.perf_counter(), 0.0
    solver, stop = _stopping(problem, solver.settle(problem))
    iteration, step = 0, None
    for iteration, step in enumerate(solver.steps(stop.problem), 1):
        if iteration.bit_count() == 1:
            (light,) = problem.device.sums(_itself, step.estimate)
            _require_finite(problem.device.host(light), solver, iteration)
        is_done = stop.is_done(iteration, step)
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


def written(problem: Problem, estimate: Array) -> NDArray[np.float32]:
    """The part of an estimate that users get, as a new NumPy array (frames, z, y, x)."""
    return np.array(problem.device.host(problem.written(estimate)), dtype=np.float32)


def _stopping(problem: Problem, solver: Solver) -> tuple[Solver, Count]:
    seed = solver.held_out_seed
    if solver.iterations != "auto":
        fitted = problem if seed is None else HeldOut(problem, seed).rest
        return solver, Count(fitted, solver.iterations)
    if held_out := HeldOut(problem, seed or 0):
        return solver.but(held_out_seed=seed or 0), Plateau(held_out)
    return solver.but(iterations=USUAL_ITERATIONS), Count(problem, USUAL_ITERATIONS)


def _itself(xp: Any, values: Array) -> tuple[Array]:
    return (values,)


def _require_finite(values: NDArray[Any], solver: Solver, iteration: int) -> None:
    if not np.isfinite(values).all():
        raise RefocalError(
            f"The solver {solver.name} gave values that are not finite, by iteration {iteration}. "
            "Check the optics and the background, or choose another solver."
        )
