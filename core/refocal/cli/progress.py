"""A run as the terminal shows it: a bar with the time left, or in a log, a line now and then."""

import sys
import time
from pathlib import Path
from typing import Any

from refocal.apps.overview import duration
from refocal.cli.output import say, tell
from refocal.outputs.methods import lengths, shown
from refocal.pipeline.plan import Plan
from refocal.pipeline.reporter import Output, Reporter

LOG_SECONDS = 10


class TerminalReporter(Reporter):
    def __init__(self, has_bar: bool = True) -> None:
        self._has_bar = has_bar and sys.stderr.isatty()
        self._bar: Any = None

    def another(self) -> TerminalReporter:
        return TerminalReporter(has_bar=False)

    def solving(self, plan: Plan, resumed: int) -> None:
        self.close()
        name = plan.setup.source.path.name
        pieces = f" in {plan.job_count} jobs" if plan.job_count > 1 else ""
        pieces += f" ({len(plan.tiles)} tiles)" if len(plan.tiles) > 1 else ""
        say(f"Restoring {name}{pieces} on the {plan.device.upper()}.")
        for note in plan.setup.findings:
            say(note)
        if resumed:
            say(f"Resuming: {resumed} of the {plan.job_count} jobs are already finished.")
        self.start(name)

    def start(self, name: str) -> None:
        """Shows the progress of a piece of work from here on."""
        self.close()
        sys.stdout.flush()
        self._name = name
        self._started = self._logged = time.perf_counter()
        if self._has_bar:
            self._bar = _started_bar()

    def advance(self, share: float) -> None:
        now = time.perf_counter()
        left = duration((now - self._started) * (1 - share) / max(share, 1e-9))
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=share, description=f"{left} left")
        elif now - self._logged > LOG_SECONDS and share < 1:
            self._logged = now
            tell(f"{self._name}: {share:.0%}, {left} left")

    def finished(self, output: Output) -> None:
        self.close()
        record = output.record
        shape = " x ".join(str(size) for axis, size in record["shape"].items() if size > 1)
        lines = [
            f"Restored {shape} voxels of {lengths(record['voxel_um'])} um "
            f"in {record['iterations']} iterations and {duration(record['seconds']['total'])}.",
            *_estimate_lines(record.get("estimated", {})),
            *_error_lines(record.get("errors", {})),
            f"  volume   {short_path(output.path)}",
            f"  picture  {short_path(output.picture_path)}",
            f"  record   {short_path(output.record_path)}",
        ]
        say("\n".join(lines))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _started_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    )
    bar.add_task("", total=1)
    bar.start()
    return bar


def _estimate_lines(estimated: dict[str, Any]) -> list[str]:
    pairs = [f"{key.rpartition('.')[2]} {shown(value)}" for key, value in estimated.items()]
    return [f"Estimated {', '.join(pairs)}."] if pairs else []


def _error_lines(errors: dict[str, float]) -> list[str]:
    if not errors:
        return []
    after = errors["restored"]
    for start, words in (("raw", "the raw image"), ("refocused", "plain refocusing")):
        if before := errors.get(start):
            gain = f": {before / max(after, 1e-4):.1f} times closer" if after < before else ""
            return [
                f"The error against the true specimen went from {before:.2f} for {words} "
                f"to {after:.2f}{gain}."
            ]
    return [f"The error against the true specimen is {after:.2f}."]


def short_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
