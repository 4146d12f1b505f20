"""What a run tells whoever is watching."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refocal.model.problem import Problem
from refocal.pipeline.plan import Job, Plan
from refocal.solving.loop import Solution
from refocal.solving.stopping import Progress


@dataclass(frozen=True)
class Output:
    """The files of one restored position."""

    path: Path
    record_path: Path
    picture_path: Path
    record: dict[str, Any]
    """The `record` section of the run record."""


class Reporter:
    """The hooks for a run's progress, which here do nothing. Warnings go to the log `refocal`."""

    def solving(self, plan: Plan, resumed: int) -> None:
        """The jobs start. An earlier run has finished `resumed` of them."""

    def advance(self, share: float) -> None:
        """Reports the share of this run's jobs that is done, from 0 to 1."""

    def iterated(self, job: Job, progress: Progress) -> object:
        """A job in this process has made an iteration. Returning True cancels the run."""
        return None

    def solved(self, job: Job, problem: Problem, solution: Solution) -> None:
        """A job in this process has ended."""

    def finished(self, output: Output) -> None: ...

    def another(self) -> Reporter:
        """A reporter for a plan that runs beside others."""
        return self
