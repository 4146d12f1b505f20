"""One job: read, measure, build, solve. It runs the same in this process and on a worker."""

import threading
import time
from dataclasses import asdict, dataclass
from typing import Any

from refocal.arrays.memory import peak_bytes
from refocal.arrays.select import select_device
from refocal.errors import naming_failure
from refocal.model.imaging import Imaging
from refocal.model.problem import Problem
from refocal.model.psf import PsfModel
from refocal.pipeline.parts import JobReport, Parts
from refocal.pipeline.plan import Job, Plan
from refocal.recipe.dump import plain
from refocal.solving.loop import Watcher, solve

_ONE_AT_A_TIME = threading.Lock()
"""A job takes all of its process's threads and memory."""


@dataclass(frozen=True)
class _Built:
    key: object
    imaging: Imaging


_built: list[_Built] = []
"""The last one only: jobs come channel by channel, and an operator can take gigabytes."""


def imaging_for(plan: Plan, psf: PsfModel) -> Imaging:
    """The operator of a plan's tiles, built once in each process."""
    key = plan.resources.run, plan.setup.operator, psf, plan.acquisition, plan.grid
    imaging = next((each.imaging for each in _built if each.key == key), None)
    if imaging is None:
        release_operator()
        device = select_device(plan.setup.recipe.device, plan.resources.threads)
        imaging = plan.setup.operator.imaging(psf, plan.acquisition, plan.grid, device)
        _built.append(_Built(key, imaging))
    return imaging  # Not from the list, which another thread's run empties as it ends.


def release_operator() -> None:
    _built.clear()


def run_job(
    plan: Plan, job: Job, settled: dict[str, Any], parts: Parts, watch: Watcher | None = None
) -> JobReport:
    """Solves with these keys in place of the solver's automatic ones, and keeps the result."""
    channel = plan.setup.channels[job.channel]
    solver = channel.solver.but(**settled) if settled else channel.solver
    with _ONE_AT_A_TIME:
        started = time.perf_counter()
        with naming_failure(f"The operator {plan.setup.operator.name}", plan.device):
            imaging = imaging_for(plan, channel.psf)
        built = time.perf_counter()
        tile = plan.tiles.data(job.tile), plan.tiles.owned(job.tile)
        measurement, left_out = plan.setup.measure(channel, job.times, *tile)
        read = time.perf_counter()
        with naming_failure(f"The solver {solver.name}", plan.device):
            solution = solve(Problem.of(imaging, measurement), solver, watch)
        del measurement
        given = plain(channel.solver)
        outcome = JobReport(
            settled={k: v for k, v in plain(solution.solver).items() if v != given[k]},
            iterations=solution.iterations,
            left_out=asdict(left_out),
            seconds={"operator": built - started, "read": read - built, "solve": solution.seconds},
            peak_bytes=peak_bytes(),
        )
        parts.keep(plan, job, solution.volumes, outcome)
    return outcome
