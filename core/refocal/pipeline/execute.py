"""Running a plan's jobs, with one choice of the solver's automatic keys for each channel."""

import math
from collections import Counter, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from refocal.model.solver import Solver
from refocal.pipeline.job import run_job
from refocal.pipeline.parts import JobReport, Parts, PartsInMemory
from refocal.pipeline.plan import Job, Plan
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import plain
from refocal.solving.loop import Progress


@dataclass
class Tally:
    """The outcomes of all jobs. Keyed by `Job.channel` where they differ by channel."""

    settled: dict[int, dict[str, Any]] = field(default_factory=dict)
    iterations: Counter[int] = field(default_factory=Counter)
    left_out: dict[int, Counter[str]] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)
    peak_bytes: int = 0
    jobs: int = 0
    resumed: int = 0

    def add(self, job: Job, outcome: JobReport) -> None:
        self.settled.setdefault(job.channel, outcome.settled)
        self.iterations[job.channel] = max(self.iterations[job.channel], outcome.iterations)
        self.left_out.setdefault(job.channel, Counter()).update(outcome.left_out)
        self.seconds.update(outcome.seconds)
        self.peak_bytes = max(self.peak_bytes, outcome.peak_bytes)
        self.jobs += 1

    def add_trial(self, job: Job, outcome: JobReport) -> None:
        # With the choice made, the jobs have no need to hold any pixels out.
        self.settled[job.channel] = {
            k: v for k, v in outcome.settled.items() if k != "held_out_seed"
        }
        self.seconds.update({"trial": sum(outcome.seconds.values())})

    def solvers(self, plan: Plan) -> list[Solver]:
        channels = enumerate(plan.setup.channels)
        return [channel.solver.but(**self.settled[number]) for number, channel in channels]


@dataclass(frozen=True)
class _Task:
    job: Job
    trial: Plan | None = None
    """If so, the job is the trial's, and only what it settles is kept."""
    weight: float = 1
    """Its work, in ordinary jobs."""


def execute(plan: Plan, parts: Parts, workers: Workers, reporter: Reporter) -> Tally:
    """Leaves every job's result in `parts`. Those that are there already are not run again."""
    tally = Tally()
    queues = [_tasks(plan, channel, parts, tally) for channel in range(len(plan.setup.channels))]
    tally.resumed = tally.jobs
    done, total = 0.0, sum(task.weight for queue in queues for task in queue)
    reporter.solving(plan, tally.resumed)
    shared, running = workers.share(plan), dict[Future[JobReport], _Task]()

    def start(task: _Task) -> Future[JobReport]:
        def watch(progress: Progress) -> None:
            share = min(progress.iteration / progress.total, 1)
            reporter.advance((done + share * task.weight) / total)

        watcher = None if workers.is_remote else watch
        if task.trial:
            return workers.submit(run_job, task.trial, task.job, {}, PartsInMemory(), watcher)
        settled = tally.settled.get(task.job.channel, {})
        return workers.submit(run_job, shared, task.job, settled, parts, watcher)

    def is_choosing(channel: int) -> bool:
        is_busy = any(task.job.channel == channel for task in running.values())
        return is_busy and _is_open(plan, channel, tally)

    try:
        while running or any(queues):
            capacity = workers.capacity()
            for channel, queue in enumerate(queues):
                while queue and len(running) < capacity and not is_choosing(channel):
                    task = queue.popleft()
                    running[start(task)] = task
            for future in workers.done(running):
                task = running.pop(future)
                (tally.add_trial if task.trial else tally.add)(task.job, workers.result(future))
                done += task.weight
                reporter.advance(done / total)
    finally:
        for future in running:
            future.cancel()
    return tally


def _tasks(plan: Plan, channel: int, parts: Parts, tally: Tally) -> deque[_Task]:
    """What is left to do for a channel. What is finished goes into the tally."""
    queue: deque[_Task] = deque()
    clearest = plan.setup.channels[channel].reference_time  # Its job chooses, so it goes first.
    for job in sorted(plan.jobs(channel), key=lambda job: clearest not in job.times):
        if outcome := parts.finished(plan, job):
            tally.add(job, outcome)
        else:
            queue.append(_Task(job))
    if _is_open(plan, channel, tally) and (trial := plan.trial(channel)):
        weight = trial.voxels_per_frame / (plan.frames * math.prod(plan.grid.shape))
        queue.appendleft(_Task(trial.jobs(channel)[0], trial, weight))
    return queue


def _is_open(plan: Plan, channel: int, tally: Tally) -> bool:
    return channel not in tally.settled and _has_auto(plan.setup.channels[channel].solver)


def _has_auto(value: object) -> bool:
    keys = plain(value)
    return any(map(_has_auto, keys.values())) if isinstance(keys, dict) else keys == "auto"
