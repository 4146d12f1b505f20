"""One job: build the operator, read its pixels, solve. It runs the same here and on a worker."""

import threading
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np

from refocal.arrays.device import Array
from refocal.arrays.memory import GB, peak_bytes
from refocal.arrays.select import select_device
from refocal.camera.sensor import LeftOut
from refocal.errors import naming_failure
from refocal.model.geometry import Floats
from refocal.model.imaging import Imaging
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.pipeline.alignment import aligned
from refocal.pipeline.fit import measure_fit, residual_of
from refocal.pipeline.parts import JobReport, Parts
from refocal.pipeline.plan import Job, Plan
from refocal.pipeline.setup import FROM_DATA
from refocal.recipe.dump import changed_keys
from refocal.solving.loop import Callback, Solution, iterate
from refocal.solving.residual import Misfit
from refocal.solving.stopping import Progress

SMALL_OPERATORS = 0.02
"""The share of the memory that operators may keep while another one is used."""
LEAST_START = 1e-3
"""The floor of a given estimate, relative to the uniform one. EM could never raise a 0."""

_ONE_AT_A_TIME = threading.RLock()
"""The lock that jobs take turns on, as each uses all of its process's threads and memory."""
_built: list[tuple[object, Imaging, float]] = []
"""The operators that this process has built, as (key, operator, bytes)."""


def run_job(
    plan: Plan,
    job: Job,
    solver: Solver,
    parts: Parts,
    callback: Callback | None = None,
    solved: Callable[[Problem, Solution], None] | None = None,
) -> JobReport:
    """Leaves the job's result in `parts`."""
    channel = plan.setup.channels[job.channel]
    is_first, halfway = job.times.start == plan.setup.times.start, Misfit()
    is_counted = (
        solver.iterations != "auto" and channel.origins.get("solver.iterations") != FROM_DATA
    )

    def noting_halfway(progress: Progress) -> object:
        nonlocal halfway
        if progress.iteration == int(solver.iterations) // 2:
            halfway = residual_of(plan, job, progress.problem, progress.prediction).misfit
        return callback and callback(progress)

    with _ONE_AT_A_TIME:
        started = time.perf_counter()
        imaging_for(plan, job)
        built = time.perf_counter()
        problem, left_out = problem_for(plan, job)
        if channel.start is not None:
            problem = replace(problem, initial=_initial(plan, job, problem, channel.start))
        read = time.perf_counter()
        stop = deepcopy(channel.stop) if solver.iterations == "auto" else None
        with naming_failure(f"The solver {solver.name}", plan.device):
            watch = noting_halfway if is_first and is_counted else callback
            solution = iterate(problem, solver, watch, stop)
            fit = measure_fit(plan, job, problem, solution.estimate, halfway) if is_first else None
        report = JobReport(
            reached=changed_keys(channel.solver, solution.solver),
            iterations=solution.iterations,
            left_out=asdict(left_out),
            seconds={"operator": built - started, "read": read - built, "solve": solution.seconds},
            peak_bytes=peak_bytes(),
            fit=fit,
        )
        parts.keep(plan, job, solution, report)
        if solved:
            solved(problem, solution)
    return report


def problem_for(plan: Plan, job: Job) -> tuple[Problem, LeftOut]:
    """What a job solves, and the pixels that it leaves out."""
    imaging = imaging_for(plan, job)
    measurement, left_out = plan.setup.measure(
        plan.setup.channels[job.channel], job.times, job.tile
    )
    problem, channel = Problem.of(imaging, measurement), plan.setup.channels[job.channel]
    corner = plan.setup.prepared.cut(slice(None), job.tile.window).corner_px
    return aligned(problem, plan.setup, channel, corner), left_out


def imaging_for(plan: Plan, job: Job) -> Imaging:
    """The operator of a job's tile. Jobs that have the same one build it once in each process."""
    setup, acquisition = plan.setup, plan.acquisition
    psf, operator = setup.channels[job.channel].psf, setup.operator
    if setup.tiling and not setup.tiling.is_shift_invariant:
        acquisition = setup.prepared.cut(slice(None), job.tile.window)
    key = plan.resources.run, operator, psf, acquisition, plan.grid, plan.device
    imaging = next((imaging for own, imaging, _ in _built if own == key), None)
    if imaging is None:
        if sum(size for *_, size in _built) > SMALL_OPERATORS * min(plan.memory_gb, 4) * GB:
            release_operators()
        device = select_device(
            setup.recipe.device, plan.resources.threads, plan.resources.may_compile
        )
        with naming_failure(f"The operator {operator.name}", plan.device):
            imaging = operator.imaging(psf, acquisition, plan.grid, device)
        _built.append((key, imaging, operator.memory_bytes(psf, acquisition, plan.grid, 1)))
    return imaging


def release_operators() -> None:
    _built.clear()


def _initial(plan: Plan, job: Job, problem: Problem, start: Floats) -> Array:
    """The job's part of a starting estimate. Margins that it lacks start as usual."""
    first, whole = job.times.start - plan.setup.times.start, plan.setup.solved_grid
    start = start[first : first + len(job.times)]
    uniform = problem.device.host(problem.uniform_estimate())
    if len(plan.tiles) > 1 or start.shape[1:] != whole.shape:
        written = start
        if start.shape[1:] != whole.crop_shape:
            written = np.empty((len(start), *whole.crop_shape), np.float32)
            for own, place in whole.written_regions():
                written[:, *place] = start[:, *own]
        start = uniform.copy()
        for own, place in plan.grid.written_regions():
            start[:, *own] = written[..., *job.tile.voxels][:, *place]
    return problem.device.array(np.maximum(start, LEAST_START * uniform))
