"""Running a recipe: each file and position in turn, or side by side on a cluster."""

from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from refocal.apps.stages import finished_output, run_stages
from refocal.errors import RefocalError
from refocal.outputs.batch import Batch, Target
from refocal.outputs.failures import Failures
from refocal.outputs.provenance import Hashes
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.workers import Workers, workers_for
from refocal.recipe.load import load_with_file
from refocal.recipe.sections import Recipe


def run(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    overrides: Iterable[str] = (),
    *,
    overwrite: bool = False,
) -> list[Output]:
    """Does what `refocal run` does, and returns what it wrote for each file and position.

    `recipe` is a file, a run record, a bundled recipe's name, a mapping or a loaded recipe.
    `overrides` are `KEY=VALUE`, as for `--set`, and `overwrite` is `--overwrite`.
    """
    loaded, file = load_with_file(recipe, overrides)
    if loaded.is_comparison:
        raise RefocalError("This recipe has `compare` or `figures`. Give it to refocal.compare.")
    return run_batch(Batch.of(loaded, file, overwrite), Reporter())


def run_batch(batch: Batch, reporter: Reporter) -> list[Output]:
    with workers_for(batch.recipes[0]) as workers:
        return _BatchRun(batch, workers, reporter).run()


class _BatchRun:
    def __init__(self, batch: Batch, workers: Workers, reporter: Reporter) -> None:
        self.batch, self.workers, self.reporter = batch, workers, reporter
        self.is_resumed, self.unfinished = batch.marker.exists(), set(batch.finished())
        self.failures, self.hashes = Failures(), Hashes()
        self.outputs: dict[int, Output] = {}

    def run(self) -> list[Output]:
        # These threads only wait for the workers, and write what they have finished.
        pool, running = ThreadPoolExecutor(1024), set[Future[None]]()
        try:
            for number, target in enumerate(self.batch.targets(self.failures)):
                if not (self.failures.are_isolated and self.workers.is_remote):
                    self._restore(number, target, self.reporter)
                    continue
                running.add(pool.submit(self._restore, number, target, self.reporter.another()))
                if len(running) > self.workers.capacity():
                    running = wait(running, return_when=FIRST_COMPLETED).not_done
            wait(running)
        finally:
            self.failures.are_isolated = False  # What an interruption breaks is no news.
            pool.shutdown(wait=False, cancel_futures=True)
        self.failures.raise_any(len(self.outputs))
        if self.batch.is_pattern or len(self.outputs) > 1:
            self.batch.marker.unlink(missing_ok=True)
        return [self.outputs[number] for number in sorted(self.outputs)]

    def _restore(self, number: int, target: Target, reporter: Reporter) -> None:
        with self.failures.isolating(target.label):
            output = finished_output(target, self.hashes) if self.is_resumed else None
            output = output or run_stages(
                target, self.hashes, self.workers, reporter, self.unfinished
            )
            if self.failures.are_isolated:
                with self.batch.marker.open("a", encoding="ascii") as marker:
                    marker.write(f"{output.record['fingerprint']}\n")
            reporter.finished(output)
            self.outputs[number] = output
