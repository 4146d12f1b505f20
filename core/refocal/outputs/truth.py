"""The true specimen on a result's grid, and how close a run came to it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from refocal.errors import RefocalError
from refocal.model.canvas import Canvas
from refocal.model.geometry import Floats, Grid
from refocal.outputs.resampling import resampled
from refocal.pipeline.job import imaging_for
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan
from refocal.pipeline.setup import Setup
from refocal.recipe.job_keys import Crop
from refocal.recipe.volume import Volume
from refocal.solving.metrics import smoothed_error

PIXEL_TOLERANCE = 0.01
STEP_TOLERANCE = 0.05
"""The true step follows the coverslip's position a little, and that may have been estimated."""


def true_specimen(plan: Plan) -> Floats | None:
    """The recipe's `truth`, or else what it simulates, on the result's grid."""
    setup = plan.setup
    if setup.recipe.truth:
        return read_truth(setup.recipe.truth, [setup])
    simulated = setup.source.simulated
    return simulated.truth(setup.postprocessor) if simulated else None


def errors(plan: Plan, parts: Parts, truth: Floats) -> dict[str, float]:
    """The smoothed errors of the result and of the raw stack, or else of its back-projection.

    They are taken in the first time point and the first restored channel.
    """
    setup, grid = plan.setup, plan.setup.grid
    channel = setup.channels[0]
    if not truth.any():
        return {}
    planes = (plane for _, index, plane in parts.planes(plan) if index == channel.index)
    volumes = {"restored": np.array(list(islice(planes, len(truth))))}
    measurement, _ = setup.measure(channel)
    light = measurement.weights * (measurement.data - measurement.background)
    if light.shape[1:] == setup.solved_grid.crop_shape:
        volumes["raw"] = setup.postprocessor.apply(light[0])
    elif len(plan.tiles) == 1:
        imaging = imaging_for(plan, plan.jobs(0)[0])
        gathered = imaging.written(imaging.back_project(imaging.device.array(light)))
        volumes["refocused"] = setup.postprocessor.apply(imaging.device.host(gathered)[0])
    return {
        name: round(smoothed_error(volume, truth, grid.voxel_um), 4)
        for name, volume in volumes.items()
    }


def read_truth(truth: Path | Volume, setups: Sequence[Setup]) -> Floats:
    """A file on the first setup's grid, placed by its origin or else by the grid it matches."""
    truth, grid = Volume(path=truth) if isinstance(truth, Path) else truth, setups[0].grid
    dye, voxel_um = truth.read()
    if truth.origin_um:
        placed = Canvas.written(grid).add_cells(dye, truth.axes(dye, voxel_um, truth.origin_um))
        if not placed.volume.any():
            raise RefocalError(
                f"truth.origin_um: none of {truth.path} lies in the result, whose first voxel is "
                f"at {_listed(grid.origin_um)} um. Give its position in the same coordinates."
            )
        return placed.volume
    focus_step_um = setups[0].acquisition.voxel_um[0]
    for own in chain((setup.grid for setup in setups), map(_uncropped, setups)):
        if dye.shape == own.crop_shape and _overlays(voxel_um, own, focus_step_um):
            return resampled(dye, own, grid)
    raise RefocalError(
        f"truth: {truth.path} is on another grid. It has {_listed(dye.shape)} voxels of "
        f"{_listed(voxel_um)} um, and the result {_listed(grid.crop_shape)} of "
        f"{_listed(grid.voxel_um)} um. To have it resampled, say where its first voxel lies: "
        f"`truth: {{path: ..., origin_um: [z, y, x]}}`. The result's lies at "
        f"{_listed(grid.origin_um)} um."
    )


def _uncropped(setup: Setup) -> Grid:
    """The grid that the result would have without input.crop."""
    return replace(setup, crop=Crop()).grid


def _overlays(voxel_um: tuple[float | None, ...], grid: Grid, focus_step_um: float | None) -> bool:
    """Whether a truth has the grid's voxels. Its step may be the true one, or the focus step."""
    step, *pixel = voxel_um
    least, most = sorted((abs(grid.voxel_um[0]), focus_step_um or abs(grid.voxel_um[0])))
    along = not step or (1 - STEP_TOLERANCE) * least <= abs(step) <= (1 + STEP_TOLERANCE) * most
    return (along or grid.crop_shape[0] == 1) and all(
        not theirs or math.isclose(theirs, ours, rel_tol=PIXEL_TOLERANCE)
        for theirs, ours in zip(pixel, grid.pixel_um, strict=True)
    )


def _listed(values: tuple[float | None, ...]) -> str:
    return f"[{', '.join('unknown' if value is None else f'{value:.5g}' for value in values)}]"
