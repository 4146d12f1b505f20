"""What a run tells whoever is watching."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refocal.pipeline.plan import Plan


@dataclass(frozen=True)
class Output:
    """The files of one restored position."""

    path: Path
    record_path: Path
    picture_path: Path
    record: dict[str, Any]
    """The `record` section of the run record."""


class Reporter:
    """Tells nobody. Warnings go to the logger `refocal`."""

    def solving(self, plan: Plan, resumed: int) -> None:
        """The jobs start; so many of them an earlier run has finished."""

    def advance(self, share: float) -> None:
        """This much of what was left is done."""

    def finished(self, output: Output) -> None: ...

    def another(self) -> "Reporter":
        """One for a plan that runs beside others."""
        return self
