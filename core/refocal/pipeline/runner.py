"""Running a recipe: each file and position in turn, or side by side on a cluster."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.pipeline.batch import Batch, Target
from refocal.pipeline.provenance import input_hashes
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.target import earlier_output, run_target
from refocal.pipeline.workers import Workers, workers_for
from refocal.recipe.load import find_recipe, load_recipe
from refocal.recipe.sections import Recipe

LISTED_FAILURES = 20


def run(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    overrides: Iterable[str] = (),
) -> list[Output]:
    """Does what `refocal run` does, and returns what it wrote for each file and position.

    `recipe` is a file, a run record, a bundled recipe's name, a mapping or a loaded recipe.
    `overrides` are `KEY=VALUE`, as for `--set`.
    """
    loaded, file = load_with_file(recipe, overrides)
    if loaded.is_comparison:
        raise RefocalError("This recipe has `compare` or `figures`. Give it to refocal.compare.")
    return run_batch(Batch.of(loaded, file), Reporter())


def run_batch(batch: Batch, reporter: Reporter) -> list[Output]:
    with workers_for(batch.recipes[0]) as workers:
        return _BatchRun(batch, workers, reporter).run()


def load_with_file(
    recipe: str | Path | Mapping[str, Any] | Recipe, overrides: Iterable[str] = ()
) -> tuple[Recipe, Path | None]:
    """The recipe, and the file that it is in if that is the user's own."""
    if isinstance(recipe, Recipe):
        recipe = {key: getattr(recipe, key) for key in recipe.model_fields_set}
    file = None if isinstance(recipe, Mapping) else find_recipe(recipe)
    is_own_file = file and file == Path(str(recipe)).expanduser()
    return load_recipe(recipe, overrides), file if is_own_file else None


class _BatchRun:
    """Among several files or positions, one that fails stops no other."""

    def __init__(self, batch: Batch, workers: Workers, reporter: Reporter) -> None:
        self.batch, self.workers, self.reporter = batch, workers, reporter
        self.has_several = batch.is_pattern
        self.is_resumed = batch.marker.exists()
        self.is_over = False
        self.outputs: dict[int, Output] = {}
        self.failures: list[str] = []

    def run(self) -> list[Output]:
        # These threads only wait for the workers, and write what they have finished.
        pool, running = ThreadPoolExecutor(1024), set[Future[None]]()
        try:
            for number, (target, hashes) in enumerate(self._targets()):
                if not (self.has_several and self.workers.is_remote):
                    self._restore(number, target, hashes, self.reporter)
                    continue
                running.add(
                    pool.submit(self._restore, number, target, hashes, self.reporter.another())
                )
                if len(running) > self.workers.capacity():
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        future.result()
            for future in running:
                future.result()
        finally:
            self.is_over = True
            pool.shutdown(wait=False, cancel_futures=True)
        if self.failures:
            listed = "\n".join(self.failures[:LISTED_FAILURES])
            total = len(self.failures) + len(self.outputs)
            raise RefocalError(f"{len(self.failures)} of {total} could not be restored:\n{listed}")
        if self.has_several:
            self.batch.marker.unlink(missing_ok=True)
        return [self.outputs[number] for number in sorted(self.outputs)]

    def _targets(self) -> Iterator[tuple[Target, dict[str, str]]]:
        members: set[Path] = set()  # Any file of a set of files opens the whole set.
        for recipe in self.batch.recipes:
            if recipe.input.path in members:
                continue
            with self._isolating(recipe.input.path):
                targets = self.batch.targets(recipe)
                self.has_several |= len(targets) > 1
                known: dict[Path, str] = {}
                for target in targets:
                    members.update(target.source.recording.files)
                    yield target, input_hashes(target, known)

    def _restore(
        self, number: int, target: Target, hashes: dict[str, str], reporter: Reporter
    ) -> None:
        with self._isolating(target.label):
            output = earlier_output(target, hashes) if self.is_resumed else None
            self.outputs[number] = output or run_target(target, hashes, self.workers, reporter)
            if self.has_several:
                self.batch.marker.touch()
            reporter.finished(self.outputs[number])

    @contextmanager
    def _isolating(self, label: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.is_over or not self.has_several:
                raise
            cause = str(error) if isinstance(error, RefocalError) else repr(error)
            self.failures.append(cause if str(label) in cause else f"{label}: {cause}")
            logging.getLogger("refocal").warning("Not restored: %s", self.failures[-1])
