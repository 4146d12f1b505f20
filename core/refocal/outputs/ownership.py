"""What a run may replace: only what an earlier one wrote for the same input."""

import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.io import read_mark
from refocal.outputs.batch import Target
from refocal.outputs.names import (
    RESTORED,
    SIMULATED_IMAGE,
    is_same_file,
    predates_marks,
    read_record,
    recorded_input,
    section,
)
from refocal.outputs.provenance import plugins, versions
from refocal.outputs.truth import true_specimen
from refocal.pipeline.plan import Plan, make_plan
from refocal.pipeline.setup import Setup
from refocal.pipeline.workers import Workers
from refocal.recipe.sections import Recipe

InputHashes = Callable[[], Mapping[str, str]]
"""Gives the inputs' hashes. It is called only where needed, as it reads all of them."""


def refusal(path: Path, reason: str) -> RefocalError:
    return RefocalError(
        f"output: {path} exists, and {reason}. It is kept. "
        "Choose another output, or give --overwrite to replace it."
    )


def check_own(paths: Iterable[Path], is_own: Callable[[Path], bool], writer: str) -> None:
    """Refuses existing paths, unless `writer` left them and they are not protected."""
    for path in filter(os.path.lexists, paths):
        if not is_own(path):
            raise refusal(path, f"nothing shows that {writer} wrote it")
        if path.exists() and is_read_only(path):
            raise refusal(path, "is read-only")


def text_mark(path: Path) -> str | None:
    """The comment with which a text file begins, or None if it cannot be read."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.readline(4096).removeprefix("#").strip()
    except OSError:
        return None


def is_read_only(path: Path) -> bool:
    return not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK))


def check_target(target: Target) -> None:
    """Refuses, before any work is done, outputs that the run may not replace."""
    # A repeated record's inputs are compared in `check_plan`, which names all changes at once.
    check_outputs(target, by_content=not target.repeats)


def check_plan(target: Target, plan: Plan) -> list[str]:
    """Refuses a truth that does not fit, or a record that would not repeat. Returns any notes."""
    if target.recipe.truth:
        true_specimen(plan)
    first = None if target.overwrite else target.outputs.volume
    notes = check_repeat(target.repeats, lambda: target.input_hashes, plan, first)
    check_outputs(target, by_content=True)
    return notes


def check_outputs(target: Target, *, by_content: bool) -> None:
    """Refuses outputs that are not an earlier run's for this input.

    Unless `by_content`, the input is known by its path alone. A result of an unfinished batch may
    be replaced even if its input has since changed in place.
    """
    outputs = target.outputs
    if target.overwrite:
        return
    record = read_record(outputs.record)

    def is_own(path: Path) -> bool:
        return record is not None and (path != outputs.volume or is_volume_of(record, path))

    check_own((outputs.volume, outputs.record, outputs.picture), is_own, "an earlier run")
    may_change = str(section(record, "record").get("fingerprint")) in target.batch_results
    folder, hashes = outputs.record.parent, (lambda: target.input_hashes) if by_content else None
    if record and (other := other_input(record, folder, target.recipe, hashes, may_change)):
        kept = outputs.volume if outputs.volume.exists() else outputs.record
        raise refusal(kept, f"is the result of {other}")


def is_volume_of(record: Mapping[str, Any], path: Path) -> bool:
    """Whether a volume is still the file that the record was written for."""
    metadata, mark = section(record, "record"), read_mark(path)
    if mark == "":
        return predates_marks(record)
    return mark == f"{RESTORED} {metadata.get('fingerprint')}"


def other_input(
    record: Mapping[str, Any],
    folder: Path,
    recipe: Recipe,
    hashes: InputHashes | None,
    may_change: bool = False,
) -> str | None:
    """The input of a record in that folder, in words, unless it is the recipe's."""
    given, now = section(record, "input"), recipe.input.path
    then = recorded_input(record, folder)
    if not (then and now):
        is_same = _is_simulation(then) and _is_simulation(now)
        return None if is_same else f"another input, {then or 'a simulation'}"
    positions = given.get("positions")
    if positions and recipe.input.positions and positions != list(recipe.input.positions):
        return f"other positions, {positions} of {then}"
    is_in_place = is_same_file(then, now)
    if not is_in_place and then.exists():
        return f"another input, {then}"
    if hashes is None or (is_in_place and (may_change or _is_simulation(now))):
        return None
    # The image's hash comes first. One that is gone may only have been moved.
    old = next(iter(section(record, "record", "input_hashes").values()), None)
    new = hashes()[str(now)]
    if is_in_place:
        return f"an input that has changed since, {then}" if _differ(old, new) else None
    return None if old == new else f"another input, {then}"


def _is_simulation(path: Path | None) -> bool:
    """Whether an input is simulated: in the run itself, or by `refocal simulate`."""
    return path is None or (path.name.endswith(SIMULATED_IMAGE) and read_mark(path) is not None)


def _differ(old: object, new: str) -> bool:
    """Whether two hashes are of one kind and differ. A huge series may have only size and dates."""
    return old is not None and old != new and str(old).partition(":")[0] == new.partition(":")[0]


def plan_as_recorded(target: Target, setup: Setup, workers: Workers) -> Plan:
    """The plan. A repeated record keeps its tiles, if they fit and the field is the same."""
    resources, recorded = workers.resources, section(target.repeats)
    if target.recipe.memory_gb is None:  # A resumed run has the limit that it began with.
        resources = replace(resources, memory_gb=resources.memory_gb or setup.recipe.memory_gb)
    match recorded.get("tiles"):
        case [int(rows), int(columns)] if rows * columns == 1 or _has_same_field(recorded, setup):
            resources = replace(resources, layout=(rows, columns, 0))
    return workers.call(make_plan, setup, resources)


def _has_same_field(metadata: Mapping[str, Any], setup: Setup) -> bool:
    return tuple(map(section(metadata, "shape").get, "yx")) == setup.grid.crop_shape[1:]


def check_repeat(
    metadata: Mapping[str, Any] | None, hashes: InputHashes, plan: Plan | None, first: Path | None
) -> list[str]:
    """Notes on what has changed since a record was written, whose `record` section is `metadata`.

    If anything has, it refuses to replace the `first` result.
    """
    if not metadata or not (changes := "; ".join(_changes(metadata, hashes(), plan))):
        return []
    if first and first.exists():
        raise refusal(first, f"this run would not repeat it: {changes}")
    note = f"This run may differ from the recorded one: {changes}."
    logging.getLogger("refocal").warning(note)
    return [note]


def _changes(
    metadata: Mapping[str, Any], hashes: Mapping[str, str], plan: Plan | None
) -> Iterator[str]:
    recorded = section(metadata, "input_hashes")
    for path, new in hashes.items():
        # The project may have been moved.
        namesakes = [old for then, old in recorded.items() if Path(then).name == Path(path).name]
        olds = [recorded[path]] if path in recorded else namesakes
        if olds and all(_differ(old, new) for old in olds):
            yield f"the input {path} has changed"
    then, now = section(metadata, "versions").get("refocal"), versions()["refocal"]
    if then and then != now:
        yield f"the version of refocal was {then}, and is {now}"
    elif isinstance(listed := metadata.get("plugins"), list):
        installed = {each.partition(" (")[0]: each for each in plugins()}
        for old in map(str, listed):
            if (new := installed.get(old.partition(" (")[0], old)) != old:
                yield f"the version of a plugin was {old}, and is {new}"
    if plan and _has_same_field(metadata, plan.setup):
        tiles = [plan.tiles.y.count, plan.tiles.x.count]
        if metadata.get("tiles", tiles) != tiles:
            yield (
                f"the tiling was {metadata['tiles']}, and is {tiles}, as the recorded tiles do not "
                f"fit in memory_gb {plan.memory_gb:.3g}"
            )
