"""Each entry of a comparison through the stages resolve, estimate and plan."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from refocal.arrays.select import select_device
from refocal.errors import RefocalError, naming_failure
from refocal.estimation.stage import estimate_model
from refocal.io import output_stem
from refocal.model.geometry import Floats, Grid
from refocal.outputs.batch import Batch
from refocal.outputs.names import NAME, output_pattern, section
from refocal.outputs.record import complete_recipe
from refocal.outputs.truth import read_truth
from refocal.pipeline.plan import Plan, Resources, make_plan
from refocal.pipeline.resolve import channel_actions, resolve
from refocal.pipeline.setup import Setup
from refocal.pipeline.source import Source, sources
from refocal.recipe.sections import Entry, Recipe

MEASURING_VOLUMES = 8
"""The memory that the truth and the error measures take, in float32 volumes."""


@dataclass(frozen=True)
class EntryPlan:
    """An entry's ordinary plan, and what its result is measured against."""

    plan: Plan
    grid: Grid
    """The common grid of the entries that restore the same pixels."""
    truth: Floats | None


def plan_comparison(recipe: Recipe) -> tuple[Recipe, dict[str, EntryPlan]]:
    """The recipe with its estimated values, and the plans by label. The first gives the grid.

    A recipe that has only figures gets one plan, which is not run.
    """
    if not recipe.is_comparison:
        raise RefocalError(
            "compare: missing. List the entries, as in `compare: [{solver: dv-em}, {solver: map}]`."
        )
    for figure in recipe.figures:
        with naming_failure(f"The figure {figure.name}", "cpu"):
            figure.check(recipe)
    opened: list[tuple[object, Source, int]] = []
    entries = {str(each.label): each for each in recipe.compare or [Entry(label="recipe")]}
    setups = {label: _resolved(recipe, entry, opened) for label, entry in entries.items()}

    # The geometry has to be found if any one operator needs it.
    resources, estimated = Resources(), list[tuple[Setup, Setup]]()
    labels = sorted(setups, key=lambda label: -_unknowns(setups[label]))
    for label in labels:
        with naming_entry(label):
            setups[label] = _estimated(setups[label], estimated, resources)

    # The most voxels come first, so that resampling takes detail from no entry.
    labels.sort(key=lambda it: (-_voxels(setups[it]), _changes_model(entries[it])))
    unchanged = next((setups[it] for it in labels if not _changes_model(entries[it])), None)
    if unchanged:
        labels.sort(key=lambda label: not have_same_pixels(setups[label], unchanged))
    kept_bytes = 4 * (len(labels) + MEASURING_VOLUMES) * max(map(_voxels, setups.values()))
    resources = replace(resources, reserved_bytes=kept_bytes)
    tiles = section(recipe.record, "tiles")
    plans: dict[str, EntryPlan] = {}
    for label in labels:
        peers = [setups[it] for it in labels if have_same_pixels(setups[it], setups[label])]
        with naming_entry(label):
            plan = make_plan(setups[label], _own(resources, setups[label], tiles.get(label)))
        plans[label] = EntryPlan(plan, peers[0].grid, _truth(setups[label], peers, plans))
    if recipe.device == "auto":
        recipe = recipe.but(device=select_device(recipe.device).name)
    return _completed(_with_folder(_first_file(recipe)[0]), unchanged), plans


def naming_entry(label: str) -> AbstractContextManager[None]:
    return naming_failure(f"The entry {label!r}", "cpu", is_one_of_many=True)


def _first_file(recipe: Recipe) -> tuple[Recipe, int]:
    """The recipe for the first file of a batch, and the number of files."""
    batch = Batch.of(recipe.but(output=None)).recipes
    return recipe.but(input=batch[0].input), len(batch)


def _with_folder(recipe: Recipe) -> Recipe:
    """The recipe with the input's name in place of any pattern in `output`."""
    if not recipe.output:
        return recipe
    pattern = str(output_pattern(recipe, Path.cwd(), is_batch=False))
    return recipe.but(output=pattern.replace(NAME, output_stem(recipe.input.path or "simulation")))


def _resolved(recipe: Recipe, entry: Entry, opened: list[tuple[object, Source, int]]) -> Setup:
    """The entry's setup for the first file, position, time point and restored channel."""
    actions = [{"action": channel.action} for channel in entry.channels]
    reading, files = _first_file(recipe.with_entry(Entry(input=entry.input, channels=actions)))
    if recipe.input.simulate and reading.input.simulate:
        # An entry's other keys change the restoration, not the image.
        forming = recipe.but(input=recipe.input.but(simulate=reading.input.simulate))
        source, positions = _source(forming, opened)
    else:
        source, positions = _source(reading, opened)
    if entry.input and (entry.input.path or entry.input.simulate):  # It may have fewer channels.
        reading = reading.but(channels=reading.channels[: len(source.recording.channels)])
    channels = channel_actions(reading, source.recording)
    index = channels.index("restore")
    own = recipe.with_entry(entry, index)
    own = own.but(
        input=own.input.but(path=reading.input.path),
        channels=[{"action": "restore" if c == index else "skip"} for c in range(len(channels))],
    )
    setup = resolve(own, source)
    time, notes = setup.times.start, setup.warnings
    if files > 1:
        notes += (f"Compared on {source.path.name} only, the first of {files} files.",)
    if positions * math.prod(setup.recording.shape[:2]) > 1:
        chosen = f"position {source.position}, time point {time} and channel {index}"
        notes += (f"Compared on {chosen} only, counting from 0.",)
    return replace(setup, crop=setup.crop.but(t=(time, time + 1)), warnings=notes)


def _source(recipe: Recipe, opened: list[tuple[object, Source, int]]) -> tuple[Source, int]:
    """The image and its file's number of positions. Each is opened or simulated once."""
    given = recipe.input
    file = given.path, given.axes, given.positions, given.deltavision_rows
    key = given if given.simulate else file
    if all(key != known for known, *_ in opened):
        (source, *_), positions = sources(recipe)
        opened.append((key, source, positions))
    return next((source, positions) for known, source, positions in opened if known == key)


def _unknowns(setup: Setup) -> int:
    return len(setup.operator.unknowns(setup.channels[0].psf, setup.acquisition))


def _estimated(setup: Setup, known: list[tuple[Setup, Setup]], resources: Resources) -> Setup:
    """The setup with its model. `known` holds earlier entries, before and after estimation."""
    peers = [(given, found) for given, found in known if _model(given) == _model(setup)]
    found = next((found for given, found in peers if given.operator == setup.operator), None)
    if found is None:
        # After a peer, only the operator's own keys are left to estimate.
        start = replace(peers[0][1] if peers else setup, operator=setup.operator)
        found = estimate_model(_for_entry(start, setup), _own(resources, setup))
        known.append((setup, found))
    return _for_entry(found, setup)


def _model(setup: Setup) -> tuple[object, ...]:
    recipe = setup.recipe
    return recipe.input, recipe.microscope, recipe.camera, recipe.channels


def _for_entry(model: Setup, entry: Setup) -> Setup:
    channel = replace(model.channels[0], solver=entry.channels[0].solver)
    return replace(model, recipe=entry.recipe, channels=(channel,))


def _own(resources: Resources, setup: Setup, recorded_tiles: object = None) -> Resources:
    match recorded_tiles:
        case [int(rows), int(columns)]:
            resources = replace(resources, layout=(rows, columns, 0))
    return replace(resources, memory_gb=setup.recipe.memory_gb)


def _voxels(setup: Setup) -> int:
    return math.prod(setup.grid.crop_shape)


def _changes_model(entry: Entry) -> bool:
    return bool(entry.input or entry.camera or entry.channels or entry.microscope.as_keys())


def have_same_pixels(one: Setup, other: Setup) -> bool:
    return one.source is other.source and one.crop == other.crop


def _truth(setup: Setup, peers: list[Setup], planned: dict[str, EntryPlan]) -> Floats | None:
    """The true specimen on the first peer's grid, or None if there is none or it is empty."""
    for each in planned.values():
        other = each.plan.setup
        if have_same_pixels(other, setup) and other.recipe.truth == setup.recipe.truth:
            return each.truth
    truth = None
    if setup.recipe.truth:
        truth = read_truth(setup.recipe.truth, peers)
    elif setup.source.simulated:
        truth = setup.source.simulated.truth(peers[0].postprocessor)
    return truth if truth is not None and truth.any() else None


def _completed(recipe: Recipe, unchanged: Setup | None) -> Recipe:
    """The recipe with the values that were estimated for the entries that keep its model."""
    if unchanged is None:
        return recipe
    found = complete_recipe(unchanged, [unchanged.channels[0].solver])
    keys = ("input", "microscope", "camera", "channels")
    return recipe.but(**{key: getattr(found, key) for key in keys})
