"""From a recipe to entries that are ready to solve. What can be refused is refused here."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from refocal.arrays.device import Device
from refocal.arrays.memory import GB, budget_bytes
from refocal.arrays.select import select_device
from refocal.errors import RefocalError, naming_failure
from refocal.estimation.stage import estimate_model
from refocal.estimation.survey import calibrate
from refocal.io import output_stem
from refocal.model.geometry import Floats
from refocal.model.operator import Operator
from refocal.model.solver import Solver
from refocal.outputs.batch import Batch
from refocal.outputs.names import NAME, output_pattern
from refocal.outputs.truth import read_truth
from refocal.pipeline.memory import job_bytes
from refocal.pipeline.plan import Resources
from refocal.pipeline.resolve import resolve
from refocal.pipeline.setup import Setup
from refocal.pipeline.source import Source, sources
from refocal.recipe.dump import in_words, plain
from refocal.recipe.sections import Entry, Recipe

MAX_DEFAULT_LABEL = 500
"""The most that `Entry.label` takes, and the record has to load."""


@dataclass(frozen=True)
class Contender:
    label: str
    operator: Operator[Any]
    solver: Solver


@dataclass(frozen=True)
class Contest:
    recipe: Recipe
    contenders: tuple[Contender, ...]
    setups: tuple[Setup, ...]
    """One for each operator. The first gives the grid, and all share its geometry and camera."""
    truth: Floats | None
    device: Device
    notes: tuple[str, ...]


def plan_comparison(recipe: Recipe) -> Contest:
    if not (recipe.compare or recipe.figures):
        raise RefocalError(
            "compare: missing. List the entries, as in "
            "`compare: [{label: plain, solver: {accelerate: false}}, {label: fast}]`."
        )
    labels = _labels(recipe.compare)
    for figure in recipe.figures:
        with naming_failure(f"The figure {figure.name}", "cpu"):
            figure.check(recipe)
    recipe, files = _first_file(recipe)
    (source, *_), positions = sources(recipe)
    setups, contenders = _contenders(recipe, source, labels)
    device = select_device(recipe.device)
    _refuse_too_large(recipe, setups, contenders, device)
    setups = _settled(setups, device)
    first = setups[0]
    truth = source.simulated.truth(first.grid) if source.simulated else None
    if recipe.truth:
        truth = read_truth(recipe.truth, setups)
    notes = first.notes
    if files > 1:
        notes += (f"Compared on {source.path.name} only, the first of {files} files.",)
    if positions * math.prod(first.recording.shape[:2]) > 1:
        chosen = f"time point {first.times.start} and channel {first.channels[0].index}"
        notes += (f"Compared on position {source.position}, {chosen} only, counting from 0.",)
    has_truth = truth is not None and truth.any()
    return Contest(recipe, contenders, tuple(setups), truth if has_truth else None, device, notes)


def _first_file(recipe: Recipe) -> tuple[Recipe, int]:
    """The recipe for the first file of a batch, and how many files that has."""
    batch = Batch.of(recipe.but(output=None)).recipes
    path, output = batch[0].input.path, recipe.output
    if output:
        pattern = output_pattern(recipe, Path.cwd(), is_batch=False)
        output = Path(str(pattern).replace(NAME, output_stem(path or "simulation")))
    return recipe.but(input=batch[0].input, output=output), len(batch)


def _settled(setups: list[Setup], device: Device) -> list[Setup]:
    """The one with the most voxels comes first, so that resampling takes detail from none."""
    # The geometry has to be found if any one operator needs it.
    neediest, *others = sorted(
        setups, key=lambda each: -len(each.operator.unknowns(each.leading_psf, each.acquisition))
    )
    with naming_failure("Finding the background and the geometry", device.name):
        found = estimate_model(neediest, Resources())
    alike = [replace(found, operator=each.operator) for each in others]
    return sorted([found, *alike], key=lambda each: -math.prod(each.grid.crop_shape))


def _labels(entries: tuple[Entry, ...]) -> list[str]:
    labels = [entry.label or _described(entry) for entry in entries]
    for index, label in enumerate(labels):
        if label in labels[:index]:
            raise RefocalError(
                f"compare.{index}.label: {label!r} already names entry {labels.index(label)}. "
                "Give each entry a label of its own."
            )
    return labels


def _described(entry: Entry) -> str:
    parts = (in_words(plain(it.as_keys()), "=", " ") for it in (entry.solver, entry.operator))
    return " ".join(filter(None, parts))[:MAX_DEFAULT_LABEL] or "recipe"


def _resolved(recipe: Recipe, source: Source) -> Setup:
    setup = calibrate(resolve(recipe, source))
    return estimate_model(setup, Resources()) if "auto" in dict(setup.operator).values() else setup


def _contenders(
    recipe: Recipe, source: Source, labels: list[str]
) -> tuple[list[Setup], tuple[Contender, ...]]:
    """Operators are told apart by their settled keys, however they were written."""
    setups: list[Setup] = []
    contenders = []
    for entry, label in zip(recipe.compare, labels, strict=True):
        setup = _resolved(recipe.with_entry(entry), source)
        if all(setup.operator != other.operator for other in setups):
            setups.append(setup)
        # An entry overrules a channel's solver, which overrules the recipe's.
        own = recipe.but(solver=recipe.channel(setup.channels[0].index).solver)
        contenders.append(Contender(label, setup.operator, own.with_entry(entry).build_solver()))
    return setups or [_resolved(recipe, source)], tuple(contenders)


def _refuse_too_large(
    recipe: Recipe, setups: list[Setup], contenders: tuple[Contender, ...], device: Device
) -> None:
    budget = budget_bytes(recipe.memory_gb, device)
    for contender in contenders:
        setup = next(each for each in setups if each.operator == contender.operator)
        model = contender.operator, contender.solver, setup.channels[0].psf
        # Every entry's volume is kept, beside the truth and what measuring takes.
        kept = 4 * (len(contenders) + 8) * math.prod(setup.grid.crop_shape)
        if (needed := job_bytes(*model, setup.prepared, setup.grid) + kept) > budget:
            raise RefocalError(
                f"memory_gb: {contender.label!r} needs {needed / GB:.3g} GB, and {budget / GB:.3g} "
                "GB may be used. A comparison is not tiled: compare on a part with input.crop."
            )
