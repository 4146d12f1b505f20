"""Running a plan's jobs, with one choice of the solver's automatic keys for each channel."""

from collections import Counter, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from refocal.contracts.solver import Solver
from refocal.pipeline.job import run_job
from refocal.pipeline.parts import Outcome, Parts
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

    def add(self, job: Job, outcome: Outcome) -> None:
        self.settled.setdefault(job.channel, outcome.settled)
        self.iterations[job.channel] = max(self.iterations[job.channel], outcome.iterations)
        self.left_out.setdefault(job.channel, Counter()).update(outcome.left_out)
        self.seconds.update(outcome.seconds)
        self.peak_bytes = max(self.peak_bytes, outcome.peak_bytes)
        self.jobs += 1

    def solvers(self, plan: Plan) -> list[Solver]:
        channels = enumerate(plan.setup.channels)
        return [channel.solver.but(**self.settled[number]) for number, channel in channels]


def execute(plan: Plan, parts: Parts, workers: Workers, reporter: Reporter) -> Tally:
    """Leaves every job's result in `parts`. Those that are there already are not run again."""
    tally, total = Tally(), plan.job_count
    queues = [_unfinished(plan, number, parts, tally) for number in range(len(plan.setup.channels))]
    tally.resumed = tally.jobs
    reporter.solving(plan, tally.resumed)

    def watch(progress: Progress) -> None:
        reporter.advance((tally.jobs + min(progress.iteration / progress.total, 1)) / total)

    shared, running = workers.share(plan), dict[Future[Outcome], Job]()
    watcher = None if workers.is_remote else watch
    try:
        while tally.jobs < total:
            for number, queue in enumerate(queues):
                is_open = number not in tally.settled and _has_auto(
                    plan.setup.channels[number].solver
                )
                while queue and len(running) < workers.capacity():
                    if is_open and any(job.channel == number for job in running.values()):
                        break  # The others wait for what the first one chooses.
                    job, settled = queue.popleft(), tally.settled.get(number, {})
                    running[workers.submit(run_job, shared, job, settled, parts, watcher)] = job
            for future in workers.done(running):
                tally.add(running.pop(future), workers.result(future))
                reporter.advance(tally.jobs / total)
    finally:
        for future in running:
            future.cancel()
    return tally


def _unfinished(plan: Plan, channel: int, parts: Parts, tally: Tally) -> deque[Job]:
    queue: deque[Job] = deque()
    for job in plan.jobs(channel):
        if outcome := parts.finished(plan, job):
            tally.add(job, outcome)
        else:
            queue.append(job)
    return queue


def _has_auto(value: object) -> bool:
    keys = plain(value)
    return any(map(_has_auto, keys.values())) if isinstance(keys, dict) else keys == "auto"
