"""Choosing a solver's stopping criterion, and `solve`, which estimates its keys and runs it."""

from collections.abc import Callable

from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.solving.fitter import fit_solver
from refocal.solving.loop import MOST_ITERATIONS, Callback, Solution, iterate
from refocal.solving.plateau import ValidationPlateau
from refocal.solving.stopping import MaxIterations, StoppingCriterion
from refocal.solving.validation import ValidationSplit

MOST_LOST_SENSITIVITY = 0.07
"""The share of a voxel's sensitivity that held-out pixels may take. Large pixels take more."""
COUNTING_STRIDE = 20
"""A trial that finds the count holds out one pixel in this many."""


def solve(
    problem: Problem,
    solver: Solver,
    callback: Callback | None = None,
    stop: StoppingCriterion | None = None,
) -> Solution:
    """Estimates a solver's automatic keys, and runs it. All frames get the same count.

    `stop` replaces the solver's `iterations`.
    """
    solver = fit_solver(problem, solver)
    if stop is None:
        solver = choose_stopping(problem, solver, lambda: problem)
    return iterate(problem, solver, callback, stop)


def choose_stopping(problem: Problem, solver: Solver, sample: Callable[[], Problem]) -> Solver:
    """Decides what `iterations: auto` means for a solver that does not converge.

    Usually a few pixels are held out, and judge the run itself. Where their absence would show in
    the result, a trial on the sample finds the count for a run with all pixels.
    """
    if solver.iterations != "auto" or solver.converges:
        return solver
    seed, usual = solver.held_out_seed or 0, solver.usual_iterations
    split = ValidationSplit(problem, seed)
    if split and split.lost_sensitivity() < MOST_LOST_SENSITIVITY:
        return solver.but(held_out_seed=seed)
    solver = solver.but(held_out_seed=None)
    if not (split := ValidationSplit(sample(), seed, COUNTING_STRIDE)):
        return solver.but(iterations=usual)
    stop = ValidationPlateau(split, usual) | MaxIterations(MOST_ITERATIONS)
    return iterate(split.training, solver, stop=stop).solver
