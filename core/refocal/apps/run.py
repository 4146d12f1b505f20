"""Running a recipe: each file and position in turn, or side by side on a cluster."""

from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from refocal.apps.stages import finished_output, run_stages
from refocal.apps.watching.watcher import Watch, Watcher
from refocal.errors import RefocalError
from refocal.outputs.batch import Batch, Target
from refocal.outputs.failures import Failures
from refocal.outputs.scale import Scales
from refocal.outputs.shared import SharedEstimates
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.workers import workers_for
from refocal.recipe.load import load_with_file
from refocal.recipe.sections import Recipe


def run(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    overrides: Iterable[str] = (),
    *,
    overwrite: bool = False,
    watch: Watch | None = None,
) -> list[Output]:
    """Does what `refocal run` does, and returns what it wrote for each file and position.

    `recipe` is a file, a run record, a bundled recipe's name, a mapping or a loaded recipe.
    `overrides` are `KEY=VALUE`, as for `--set`, and `overwrite` is `--overwrite`. `watch` is
    called with each position's `Scene`, then with each `Headway` and `Snapshot`, and its `Output`.
    """
    loaded, file = load_with_file(recipe, overrides)
    if loaded.is_comparison:
        raise RefocalError("This recipe has `compare` or `figures`. Give it to refocal.compare.")
    return run_batch(Batch.of(loaded, file, overwrite), Watcher(watch) if watch else Reporter())


def run_batch(batch: Batch, reporter: Reporter) -> list[Output]:
    """Restores each target of a batch. Where there are several, a failure stops no other."""
    failures, outputs, is_resumed = Failures(), dict[int, Output](), batch.marker.exists()

    def restore(number: int, target: Target, reporter: Reporter) -> None:
        with failures.isolating(target.label):
            output = finished_output(target) if is_resumed else None
            output = output or run_stages(target, shared, scales, workers, reporter)
            if failures.are_isolated:
                with batch.marker.open("a", encoding="ascii") as marker:
                    marker.write(f"{target.fingerprint}\n")
            reporter.finished(output)
            outputs[number] = output

    with workers_for(batch.recipes[0]) as workers:
        shared, scales = SharedEstimates(batch, workers), Scales(batch)
        # These threads only wait for the workers, and write what they have finished.
        pool, running = ThreadPoolExecutor(1024), set[Future[None]]()
        try:
            first = scales.brightest()
            if first:
                failures.are_isolated = True
                restore(*first, reporter)
            for number, target in enumerate(batch.targets(failures)):
                if first and target.label == first[1].label:
                    continue
                if not (failures.are_isolated and workers.is_remote):
                    restore(number, target, reporter)
                    continue
                running.add(pool.submit(restore, number, target, reporter.another()))
                if len(running) > workers.capacity():
                    running = wait(running, return_when=FIRST_COMPLETED).not_done
            wait(running)
        finally:
            failures.are_isolated = False  # What an interruption breaks is no news.
            pool.shutdown(wait=False, cancel_futures=True)
        failures.raise_any(len(outputs))
    if batch.is_pattern or len(outputs) > 1:
        batch.marker.unlink(missing_ok=True)
    return [outputs[number] for number in sorted(outputs)]
