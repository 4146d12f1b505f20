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
from refocal.solving.sample import sample
from refocal.solving.stopping import USUAL_ITERATIONS, Count, Plateau, Rest

DEEPEST_HOLE = 0.07
"""Of `HeldOut.hole_depth`. It is passed where the pixels are larger than the spot of light."""
TRIAL_STRIDE = 20
"""A trial is thrown away, so it can spare one pixel in so many."""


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
    is kept; a solver that `converges` runs until it is at rest. All frames get the same count.
    """
    started = time.perf_counter()
    solver, stop = _stopping(problem, solver.settle(problem))
    return _run(solver, stop, watch, started)


def written(problem: Problem, estimate: Array) -> NDArray[np.float32]:
    """The part of an estimate that users get, as a new NumPy array (frames, z, y, x)."""
    return np.array(problem.device.host(problem.written(estimate)), dtype=np.float32)


def _stopping(problem: Problem, solver: Solver) -> tuple[Solver, Count]:
    seed = solver.held_out_seed
    if solver.iterations != "auto" or solver.converges:
        fitted = problem if seed is None else HeldOut(problem, seed).rest
        count = solver.iterations
        return solver, Rest(fitted) if count == "auto" else Count(fitted, count)
    held_out = HeldOut(problem, seed or 0)
    if held_out and held_out.hole_depth() < DEEPEST_HOLE:
        return solver.but(held_out_seed=seed or 0), Plateau(held_out)
    # The missing pixels would show in the result, so a trial finds the count for a run with all.
    held_out = HeldOut(sample(problem), seed or 0, TRIAL_STRIDE)
    count = _run(solver, Plateau(held_out)).iterations if held_out else USUAL_ITERATIONS
    return solver.but(iterations=count, held_out_seed=None), Count(problem, count)


def _run(solver: Solver, stop: Count, watch: Watcher | None = None, started: float = 0) -> Solution:
    problem, watched = stop.problem, 0.0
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


def _itself(xp: Any, values: Array) -> tuple[Array]:
    return (values,)


def _require_finite(values: NDArray[Any], solver: Solver, iteration: int) -> None:
    if not np.isfinite(values).all():
        raise RefocalError(
            f"The solver {solver.name} gave values that are not finite, by iteration {iteration}. "
            "Check the optics and the background, or choose another solver."
        )
