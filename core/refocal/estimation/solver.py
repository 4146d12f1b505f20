"""A channel's automatic solver keys: its parameters, and its stopping criterion."""

import math
import time
from dataclasses import replace
from functools import cache

from refocal.arrays.threads import using_threads
from refocal.errors import naming_failure
from refocal.estimation.samples import clearest_planes, fitting_planes, fitting_shape, sample
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.pipeline.job import problem_for
from refocal.pipeline.plan import Plan, Resources, make_plan
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.tiles import Tiles
from refocal.recipe.dump import leaves
from refocal.solving.automatic import choose_stopping
from refocal.solving.fitter import fit_solver
from refocal.solving.loop import iterate

TRIAL_OVERLAPS, CONVERGING_OVERLAPS = 4, 2
"""The side of the window on which a large field's count is found, in overlaps of its tiles. A
solver that converges needs fewer pixels than one that has to be stopped before it fits noise."""
TRIAL_SHARE = 0.25
"""The largest share of the field's work that such a trial may take, unless the field is tiled."""


def estimate_solver(setup: Setup, number: int, resources: Resources) -> ChannelSetup:
    """The channel with a solver that only has to be run."""
    channel = setup.channels[number]
    solver = channel.solver.but(iterations="auto") if channel.stop else channel.solver
    needs_criterion = solver.iterations == "auto" and not channel.stop
    if not (needs_criterion or _has_keys_to_estimate(solver)):
        return replace(channel, solver=solver)
    plan, started = make_plan(setup, resources), time.perf_counter()
    counting = _counting_shape(plan, CONVERGING_OVERLAPS if solver.converges else TRIAL_OVERLAPS)
    largest = _counting_shape(plan, TRIAL_OVERLAPS) or plan.tiles.shape
    rows, columns = map(min, fitting_shape(setup), largest, strict=True)
    fitting, planes = ((rows, columns), fitting_planes(setup)), setup.prepared.shape[0]

    @cache
    def problem(shape: tuple[int, int], planes: int) -> Problem:
        nonlocal started
        building, part = time.perf_counter(), clearest_planes(sample(setup, channel, shape), planes)
        trial = replace(plan, setup=part, tiles=Tiles.whole(shape), frames=1)
        built, _ = problem_for(trial, trial.jobs(0)[0])
        started += time.perf_counter() - building
        return built

    with using_threads(plan.threads), naming_failure(f"The solver {solver.name}", plan.device):
        if _has_keys_to_estimate(solver):
            solver = fit_solver(problem(*fitting), solver)
        if needs_criterion and counting:
            solver = choose_stopping(problem(counting, planes), solver, lambda: problem(*fitting))
            if solver.iterations == "auto":
                solver = iterate(problem(counting, planes), solver).solver
            solver = solver.but(held_out_seed=channel.solver.held_out_seed)
        elif needs_criterion and not solver.converges:
            whole = problem(plan.tiles.shape, planes)
            solver = choose_stopping(whole, solver, lambda: problem(*fitting))
    problem.cache_clear()
    found = ["solver.iterations"] * (channel.solver.iterations == "auto")
    return channel.estimated(*found, solver=solver, trial_seconds=time.perf_counter() - started)


def _counting_shape(plan: Plan, overlaps: int) -> tuple[int, int] | None:
    """The window on which a trial finds the count, or None if the run's own criterion does.

    A large field takes a trial even when it is not tiled, so that memory does not sway the choice.
    """
    axes = plan.tiles.y, plan.tiles.x
    rows, columns = (min(overlaps * max(a.overlap, 1), a.size) * a.pixels for a in axes)
    work = replace(plan, tiles=Tiles.whole((rows, columns))).voxels_per_frame
    is_cheap = work <= TRIAL_SHARE * math.prod(plan.setup.solved_grid.shape)
    return (rows, columns) if is_cheap or len(plan.tiles) > 1 else None


def _has_keys_to_estimate(solver: Solver) -> bool:
    """Whether a key of its own, or of its prior, is `auto` or has no value."""
    keys = solver.model_dump(exclude={"iterations", "held_out_seed"})
    return any(value in ("auto", None) for value in leaves(keys, str | None))
