"""A truth from a file, on the grid of a comparison."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from refocal.errors import RefocalError
from refocal.model.canvas import Canvas
from refocal.model.geometry import Floats, Grid
from refocal.outputs.resampling import resampled
from refocal.pipeline.setup import Setup
from refocal.recipe.job_keys import Crop
from refocal.recipe.volume import Volume

PIXEL_TOLERANCE = 0.01
STEP_TOLERANCE = 0.05
"""The true step follows the coverslip's position a little, and that may have been estimated."""


def read_truth(truth: Path | Volume, setups: Sequence[Setup]) -> Floats:
    """On the first setup's grid: by its position if that is given, or else by what it overlays."""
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
    """A truth with the input's planes may carry their true step, or that of the focus."""
    step, *pixel = voxel_um
    least, most = sorted((abs(grid.voxel_um[0]), focus_step_um or abs(grid.voxel_um[0])))
    along = not step or (1 - STEP_TOLERANCE) * least <= abs(step) <= (1 + STEP_TOLERANCE) * most
    return (along or grid.crop_shape[0] == 1) and all(
        not theirs or math.isclose(theirs, ours, rel_tol=PIXEL_TOLERANCE)
        for theirs, ours in zip(pixel, grid.pixel_um, strict=True)
    )


def _listed(values: tuple[float | None, ...]) -> str:
    return f"[{', '.join('unknown' if value is None else f'{value:.5g}' for value in values)}]"
