"""The execute stage: running a plan's jobs.

Where a channel has a stopping criterion, the job with the reference frame runs until that is met,
and the others run for as many iterations, so that all frames can be compared.
"""

import logging
import math
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from refocal.camera.sensor import LeftOut
from refocal.model.solver import Solver
from refocal.pipeline.fit import Fit
from refocal.pipeline.job import run_job
from refocal.pipeline.parts import JobReport, Parts
from refocal.pipeline.plan import Job, Plan
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.tiles import Tile
from refocal.pipeline.workers import Workers
from refocal.solving.loop import is_true
from refocal.solving.residual import Misfit
from refocal.solving.stopping import Progress

WASTEFUL_TILES = 2.5
"""The ratio of the voxels in all tiles to those of the whole, past which a run warns."""

_log = logging.getLogger("refocal")


@dataclass
class Totals:
    """What the jobs reported. The lists have an item for each restored channel."""

    solvers: list[Solver]
    """The solvers, with the count that each reached."""
    iterations: list[int]
    left_out: list[LeftOut]
    seconds: Counter[str] = field(default_factory=Counter)
    fits: dict[int, dict[Tile, Fit]] = field(default_factory=lambda: defaultdict(dict))
    """The fit of the first frame, by channel and tile."""
    peak_bytes: int = 0
    jobs: int = 0
    resumed: int = 0
    is_cancelled: bool = False
    started: float = field(default_factory=time.perf_counter)

    def add(self, job: Job, report: JobReport) -> None:
        if not self.iterations[job.channel]:
            self.solvers[job.channel] = self.solvers[job.channel].but(**report.reached)
        self.iterations[job.channel] = max(self.iterations[job.channel], report.iterations)
        self.left_out[job.channel] += LeftOut(**report.left_out)
        self.seconds.update(report.seconds)
        self.peak_bytes = max(self.peak_bytes, report.peak_bytes)
        self.jobs += 1
        if report.fit:
            self.fits[job.channel][job.tile] = report.fit

    @property
    def misfits(self) -> list[Misfit]:
        channels = (self.fits[number].values() for number in range(len(self.solvers)))
        return [sum((fit.misfit for fit in fits), Misfit()) for fits in channels]


def execute(plan: Plan, parts: Parts, workers: Workers, reporter: Reporter) -> Totals:
    """Leaves every job's result in `parts`. Those that are there already are not run again."""
    _warn_before(plan)
    channels = plan.setup.channels
    totals = Totals(
        [each.solver for each in channels], [0] * len(channels), [LeftOut()] * len(channels)
    )
    queues = [deque[Job]() for _ in channels]
    for job in (job for number in range(len(channels)) for job in plan.jobs(number)):
        if report := parts.finished(plan, job):
            totals.add(job, report)
        else:
            queues[job.channel].append(job)
    totals.resumed, count = totals.jobs, sum(map(len, queues))
    reporter.solving(plan, totals.resumed)
    shared, running = workers.share(plan), dict[Future[JobReport], Job]()

    def iterated(job: Job, progress: Progress) -> bool:
        reporter.advance(
            (totals.jobs - totals.resumed + progress.iteration / progress.total) / count
        )
        totals.is_cancelled = is_true(reporter.iterated(job, progress))
        return totals.is_cancelled

    def waits_for_count(channel: int) -> bool:
        is_busy = any(job.channel == channel for job in running.values())
        return is_busy and totals.solvers[channel].iterations == "auto"

    try:
        while running or (any(queues) and not totals.is_cancelled):
            capacity = workers.capacity()
            for channel, queue in enumerate(queues):
                while queue and len(running) < capacity and not waits_for_count(channel):
                    job, solver = queue.popleft(), totals.solvers[channel]
                    hooks = partial(iterated, job), partial(reporter.solved, job)
                    local = () if workers.is_remote else hooks
                    running[workers.submit(run_job, shared, job, solver, parts, *local)] = job
            for future in workers.done(running):
                totals.add(running.pop(future), workers.result(future))
                reporter.advance((totals.jobs - totals.resumed) / count)
    finally:
        for future in running:
            future.cancel()
    _warn_after(plan, totals)
    return totals


def _warn_before(plan: Plan) -> None:
    name = plan.setup.source.path.name
    for note in plan.setup.warnings:
        _log.warning("%s: %s", name, note)
    if (waste := plan.voxels_per_frame / math.prod(plan.setup.solved_grid.shape)) > WASTEFUL_TILES:
        _log.warning("%s: tiles this small take %.1f times the work. Raise memory_gb.", name, waste)


def _warn_after(plan: Plan, totals: Totals) -> None:
    setup, name = plan.setup, plan.setup.source.path.name
    for channel, left_out in zip(setup.channels, totals.left_out, strict=True):
        if left_out:
            which = f", channel {channel.index}" if len(setup.written) > 1 else ""
            _log.warning("%s%s: %s", name, which, left_out)
    if missing := plan.job_count - totals.jobs:
        _log.warning("%s: cancelled before %d of its jobs, whose parts are 0.", name, missing)
