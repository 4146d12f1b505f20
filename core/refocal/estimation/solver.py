"""A channel's automatic solver keys: its parameters, and its stopping criterion."""

import math
import time
from dataclasses import replace
from functools import cache

from refocal.arrays.threads import using_threads
from refocal.errors import naming_failure
from refocal.estimation.samples import fitting_shape, sample
from refocal.model.parameter import declared_parameters
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.pipeline.job import problem_for
from refocal.pipeline.plan import Plan, Resources, make_plan
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.tiles import Tiles
from refocal.solving.automatic import choose_stopping
from refocal.solving.fitter import fit_solver
from refocal.solving.loop import iterate

TRIAL_OVERLAPS = 4
"""The side of the window on which a large field's count is found, in overlaps of its tiles."""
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

    def window(shape: tuple[int, int]) -> Plan:
        part = replace(sample(setup, channel, shape), channels=setup.channels)
        return replace(plan, setup=part, tiles=Tiles.whole(shape), frames=1)

    @cache
    def problem(shape: tuple[int, int]) -> Problem:
        nonlocal started
        building, part = time.perf_counter(), window(shape)
        built, _ = problem_for(part, part.jobs(number)[0])
        started += time.perf_counter() - building
        return built

    (y, x), (rows, columns) = (plan.tiles.y, plan.tiles.x), fitting_shape(setup)
    small = min(rows, y.tile_pixels), min(columns, x.tile_pixels)
    rows, columns = (min(TRIAL_OVERLAPS * max(a.overlap, 1), a.size) * a.pixels for a in (y, x))
    with using_threads(plan.threads), naming_failure(f"The solver {solver.name}", plan.device):
        if _has_keys_to_estimate(solver):
            solver = fit_solver(problem(small), solver)
        # A large field takes a trial even when it is not tiled, so that memory does not sway it.
        work = window((rows, columns)).voxels_per_frame / math.prod(setup.grid.shape)
        if needs_criterion and (work <= TRIAL_SHARE or len(plan.tiles) > 1):
            solver = choose_stopping(problem((rows, columns)), solver, lambda: problem(small))
            if solver.iterations == "auto":
                solver = iterate(problem((rows, columns)), solver).solver
            solver = solver.but(held_out_seed=channel.solver.held_out_seed)
        elif needs_criterion and not solver.converges:
            solver = choose_stopping(problem(plan.tiles.shape), solver, lambda: problem(small))
    problem.cache_clear()
    found = ["solver.iterations"] * (channel.solver.iterations == "auto")
    return channel.estimated(*found, solver=solver, trial_seconds=time.perf_counter() - started)


def _has_keys_to_estimate(solver: Solver) -> bool:
    own = (
        getattr(type(solver), name) is not getattr(Solver, name)
        for name in ("settle", "parameters")
    )
    return any(own) or bool(declared_parameters(solver))
