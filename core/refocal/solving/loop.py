"""The one loop: counting, timing, watching and the check for non-finite values."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.contracts.problem import Problem
from refocal.contracts.solver import Solver, Step
from refocal.errors import RefocalError


@dataclass(frozen=True)
class Progress:
    """What a watcher is told after each iteration."""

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
    seconds: float


def solve(problem: Problem, solver: Solver, watch: Watcher | None = None) -> Solution:
    """Runs a solver to its end."""
    started = time.perf_counter()
    solver = solver.settle(problem)
    if solver.iterations == "auto":
        raise RefocalError("solver.iterations: give a number of iterations.")
    estimate, iteration, watched = None, 0, 0.0
    for iteration, step in enumerate(islice(solver.steps(problem), solver.iterations), 1):
        estimate = step.estimate
        if watch:
            problem.device.wait()
            paused = time.perf_counter()
            watch(Progress(iteration, solver.iterations, paused - started - watched, step))
            watched += time.perf_counter() - paused
    if estimate is None:
        raise RefocalError(f"The solver {solver.name} made no step. Choose another solver.")
    volumes = written(problem, estimate)
    if not np.isfinite(volumes).all():
        raise RefocalError(
            f"The solver {solver.name} gave values that are not finite. Check the optics and the "
            "background, or choose another solver."
        )
    return Solution(volumes, solver, iteration, time.perf_counter() - started - watched)


def written(problem: Problem, estimate: Array) -> NDArray[np.float32]:
    """The part of an estimate that users get, as a new NumPy array (frames, z, y, x)."""
    cropped = problem.imaging.specimen(estimate)[:, *problem.grid.crop]
    return np.array(problem.device.host(cropped), dtype=np.float32)
