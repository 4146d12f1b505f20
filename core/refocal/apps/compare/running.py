"""Executing the plans of a comparison in this process."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from refocal.apps.compare.measuring import Recorder, measures
from refocal.apps.compare.planning import EntryPlan, have_same_pixels, naming_entry
from refocal.apps.compare.results import Comparison, EntryResult
from refocal.components.component import Settings
from refocal.estimation.stage import estimate_solvers
from refocal.outputs.record import complete_recipe
from refocal.outputs.resampling import have_same_voxels, resampled
from refocal.pipeline.execute import execute
from refocal.pipeline.job import release_operators
from refocal.pipeline.parts import PartsInMemory
from refocal.pipeline.setup import Setup
from refocal.pipeline.workers import Workers
from refocal.recipe.sections import Entry, Recipe
from refocal.solving.metrics import smoothed_error

OTHER_UNITS = 10
"""A ratio of restored to true light beyond which the truth is taken to be in other units."""

EntryWatcher = Callable[[str, float], None]
"""Called with an entry's label and the share of its work that is done."""


def run_comparison(
    recipe: Recipe, plans: Mapping[str, EntryPlan], watch: EntryWatcher | None = None
) -> Comparison:
    found: dict[str, EntryResult] = {}
    with _shared_process():
        for labels in _by_operator(plans) if recipe.compare else ():
            # All trials come first, as one on a smaller window would displace the built operator.
            ready = {label: _with_solver(label, plans[label]) for label in labels}
            for label, entry in ready.items():
                with naming_entry(label):
                    found[label] = _executed(label, entry, partial(watch or _ignore, label))
    outcomes = _with_all_columns([found[str(entry.label)] for entry in recipe.compare])
    first = next(iter(plans.values()))
    setup = first.plan.setup
    measurement, left_out = setup.measure(setup.channels[0])
    notes = (*planning_notes(plans), *_units_notes(outcomes), *[str(left_out)] * bool(left_out))
    entries = [_recorded(*each, recipe) for each in zip(recipe.compare, outcomes, strict=True)]
    image = measurement.data[0], _image_voxel_um(setup)
    return Comparison(recipe.but(compare=entries), *image, first.grid, first.truth, outcomes, notes)


def _ignore(label: str, share: float) -> None: ...


@contextmanager
def _shared_process() -> Iterator[None]:
    """Gives each warning once, not for every entry, and frees the operators at the end."""
    import_module("pylops")  # Or the first solver that uses it would be timed for its import.
    logger, given = logging.getLogger("refocal"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(given)
        given.add(record.getMessage())
        return len(given) > count

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
        release_operators()


def _by_operator(plans: Mapping[str, EntryPlan]) -> list[list[str]]:
    """The labels, in groups whose jobs share one built operator."""
    keys = [
        (it.setup.operator, it.setup.channels[0].psf, it.acquisition, it.device)
        for it in (entry.plan for entry in plans.values())
    ]
    groups: dict[int, list[str]] = {}
    for label, key in zip(plans, keys, strict=True):
        groups.setdefault(keys.index(key), []).append(label)
    return list(groups.values())


def _with_solver(label: str, entry: EntryPlan) -> EntryPlan:
    """The entry with its solver's keys estimated."""
    setup, resources = replace(entry.plan.setup, warnings=()), entry.plan.resources
    with naming_entry(label):
        setup = estimate_solvers(setup, Workers(resources))
    return replace(entry, plan=replace(entry.plan, setup=setup))


def _executed(label: str, entry: EntryPlan, watch: Callable[[float], None]) -> EntryResult:
    plan, setup, parts = entry.plan, entry.plan.setup, PartsInMemory()
    recorder = Recorder(entry, setup.recipe.figures, watch)
    totals = execute(plan, parts, Workers(plan.resources), recorder)
    volume = resampled(parts.array(plan)[0, 0], setup.grid, entry.grid)
    history, kept = recorder.history(), totals.iterations[0] - 1
    final = {column: values[kept].item() for column, values in history.items()}
    final["seconds"] = setup.channels[0].trial_seconds + totals.seconds["solve"]
    final |= measures(volume, entry, setup.recipe.figures)
    for column in [column for column in final if column not in history]:
        history[column] = np.where(history["iteration"] == kept + 1, final[column], np.nan)
    if entry.truth is not None:
        final["smoothed_error"] = smoothed_error(volume, entry.truth, entry.grid.voxel_um)
    recipe = complete_recipe(setup, totals.solvers).but(figures=(), record=None, output=None)
    tiles = plan.tiles.y.count, plan.tiles.x.count
    return EntryResult(label, recipe, volume, entry.grid, entry.truth, history, final, tiles)


def _with_all_columns(outcomes: Sequence[EntryResult]) -> tuple[EntryResult, ...]:
    """The same columns for all: where only some entries have a truth, the others get NaN."""
    fullest = max(outcomes, key=lambda each: len(each.final), default=None)
    if fullest is None:
        return ()
    return tuple(
        replace(
            it,
            history={k: it.history.get(k, np.nan * it.history["seconds"]) for k in fullest.history},
            final={k: it.final.get(k, np.nan) for k in fullest.final},
        )
        for it in outcomes
    )


def _recorded(entry: Entry, outcome: EntryResult, recipe: Recipe) -> Entry:
    """The entry with every value in which its own complete recipe differs from the record's."""
    own = outcome.recipe
    index = [each.action for each in own.channels].index("restore") if own.channels else 0
    base = recipe.with_entry(Entry(), index)
    differing = {
        "input": _differences(own.input, base.input),
        "microscope": own.microscope != base.microscope and own.microscope,
        "camera": _differences(own.camera, base.camera),
        "channels": own.channels != base.channels and (own.channels or [{"action": "restore"}]),
    }
    keys = {key: getattr(entry, key) for key in ("label", "device", "memory_gb", "truth")}
    given = {key: value for key, value in (keys | differing).items() if value}
    return Entry(**given, solver=own.solver, operator=own.operator)


def _differences(section: Settings, base: Settings) -> dict[str, Any]:
    return {key: value for key, value in section if value != getattr(base, key)}


def planning_notes(plans: Mapping[str, EntryPlan]) -> Iterator[str]:
    """What the entries' setups note, and which entries are resampled, tiled or apart."""
    first, noted = next(iter(plans.values())), dict[str, list[str]]()
    for label, entry in plans.items():
        for note in entry.plan.setup.notes:
            noted.setdefault(note, []).append(label)
    for note, labels in noted.items():
        yield note if len(labels) >= len(plans) else f"{', '.join(labels)}: {note}"
    kinds: dict[str, Callable[[EntryPlan], bool]] = {
        "Solved on other voxels, and resampled to the common grid": (
            lambda entry: not have_same_voxels(entry.grid, entry.plan.setup.grid)
        ),
        "Solved in tiles": lambda entry: len(entry.plan.tiles) > 1,
        "On another image or crop than the one shown": (
            lambda entry: not have_same_pixels(entry.plan.setup, first.plan.setup)
        ),
    }
    for words, applies in kinds.items():
        if labels := [label for label, entry in plans.items() if applies(entry)]:
            yield f"{words}: {', '.join(labels)}."


def _units_notes(outcomes: Sequence[EntryResult]) -> Iterator[str]:
    """A mask or a normalised phantom would rank the entries by their brightness alone."""
    shares = [
        float(np.abs(each.volume).sum() / each.truth.sum())
        for each in outcomes
        if each.recipe.truth and each.truth is not None
    ]
    if shares and (min(shares) > OTHER_UNITS or max(shares) < 1 / OTHER_UNITS):
        yield (
            f"The entries hold about {np.median(shares):.3g} times the truth's light. If the truth "
            "is not in counts, only the smoothed error ranks them rightly."
        )


def _image_voxel_um(setup: Setup) -> tuple[float, float, float]:
    """The fitted image spans the same field as the result, on pixels of its own."""
    grid, (_, rows, columns) = setup.solved_grid, setup.prepared.shape
    stated = None if setup.prepared.skew else setup.prepared.voxel_um[0]
    step = setup.prepared.z_sign * (stated or abs(grid.voxel_um[0]))
    _, height, width = grid.crop_shape
    return step, grid.pixel_um[0] * height / rows, grid.pixel_um[1] * width / columns
