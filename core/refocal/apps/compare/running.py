"""Solving every entry of a comparison, with each operator built once."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from refocal.apps.compare.measuring import Judge
from refocal.apps.compare.planning import Contest
from refocal.apps.compare.results import Comparison, EntryResult
from refocal.errors import naming_failure
from refocal.model.geometry import Floats
from refocal.model.problem import Problem
from refocal.outputs.record import complete_recipe
from refocal.outputs.resampling import have_same_voxels
from refocal.pipeline.setup import Setup
from refocal.recipe.sections import Entry
from refocal.solving.stopping import Progress

OTHER_UNITS = 10
"""No restoration gains or loses light by this factor, short of stopping at once."""

EntryWatcher = Callable[[str, Progress], None]
"""Is told an entry's label after each of its iterations."""


def run_comparison(contest: Contest, watch: EntryWatcher | None = None) -> Comparison:
    first, notes = contest.setups[0], list(contest.notes)
    judge = Judge(first.grid, contest.truth, contest.recipe.figures)
    found: dict[str, EntryResult] = {}
    for setup in contest.setups if contest.contenders else ():
        outcomes = _outcomes(contest, setup, judge, watch or (lambda *_: None))
        found |= {outcome.label: outcome for outcome in outcomes}
    ordered = tuple(found[contender.label] for contender in contest.contenders)
    moved = [
        each.operator for each in contest.setups if not have_same_voxels(first.grid, each.grid)
    ]
    if labels := ", ".join(outcome.label for outcome in ordered if outcome.operator in moved):
        notes.append(f"Solved on other voxels, and resampled to the common grid: {labels}.")
    if contest.recipe.truth and contest.truth is not None and ordered:
        notes += _doubts_about_units(contest.truth, ordered)
    measurement, left_out = first.measure(first.channels[0])
    if left_out:
        notes.append(str(left_out))
    # The recipe keeps its own operator, which also forms a simulated image.
    recipe = complete_recipe(first, [channel.solver for channel in first.channels]).but(
        operator=contest.recipe.operator,
        solver=contest.recipe.solver,
        compare=[Entry(label=it.label, solver=it.solver, operator=it.operator) for it in ordered],
    )
    image, grid = measurement.data[0], first.grid
    return Comparison(
        recipe, image, _image_voxel_um(first), grid, contest.truth, ordered, tuple(notes)
    )


def _outcomes(
    contest: Contest, setup: Setup, judge: Judge, watch: EntryWatcher
) -> Iterator[EntryResult]:
    channel, operator = setup.channels[0], setup.operator
    blaming = partial(naming_failure, device=contest.device.name, is_one_of_many=True)
    with blaming(f"The operator {operator.name}"):
        imaging = operator.imaging(channel.psf, setup.prepared, setup.grid, contest.device)
        problem = Problem.of(imaging, setup.measure(channel)[0])
        # Made on first use, so that one entry alone would be timed for them.
        _ = problem.sensitivity, problem.floor, problem.operator
    for entry in contest.contenders:
        if entry.operator == operator:
            with blaming(f"The entry {entry.label!r}"):
                tell = partial(watch, entry.label)
                outcome = judge.outcome(entry.label, operator, problem, entry.solver, tell)
            yield outcome


def _doubts_about_units(truth: Floats, outcomes: tuple[EntryResult, ...]) -> Iterator[str]:
    """A mask or a normalised phantom would rank the entries by their brightness alone."""
    shares = [float(np.abs(each.volume).sum() / truth.sum()) for each in outcomes]
    if min(shares) > OTHER_UNITS or max(shares) < 1 / OTHER_UNITS:
        yield (
            f"The entries hold about {np.median(shares):.3g} times the truth's light. If the truth "
            "is not in counts, only the smoothed error ranks them rightly."
        )


def _image_voxel_um(setup: Setup) -> tuple[float, float, float]:
    """The fitted image spans the same field as the result, on pixels of its own."""
    grid, (_, rows, columns) = setup.grid, setup.prepared.shape
    step = setup.prepared.z_sign * (setup.prepared.voxel_um[0] or abs(grid.voxel_um[0]))
    _, height, width = grid.crop_shape
    return step, grid.pixel_um[0] * height / rows, grid.pixel_um[1] * width / columns
