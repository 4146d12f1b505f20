"""`input.alignment`: reading it, and placing a channel's map on a job's grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from refocal.components.component import Settings
from refocal.components.locations import Keys, Location
from refocal.components.validation import validate
from refocal.errors import RefocalError
from refocal.model.problem import Problem
from refocal.model.psf import StackPsf
from refocal.optics.alignment import ChannelMaps
from refocal.optics.warp import WarpedImaging
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.recipe.load import MAX_BYTES
from refocal.recipe.yaml_text import parse_yaml


class AlignmentFile(Settings):
    """What `refocal align` writes."""

    alignment: ChannelMaps


def with_alignment(setup: Setup) -> Setup:
    """The setup with each channel's map, if the recipe gives any."""
    if (given := setup.recipe.input.alignment) is None:
        return setup
    maps, recording = _read(given) if isinstance(given, Path) else given, setup.recording
    if len(maps) != len(recording.channels):
        raise RefocalError(
            f"input.alignment: is for {len(maps)} channel(s), but {recording.path} has "
            f"{len(recording.channels)}. List one map for each of its channels, in their order."
        )
    is_stack = isinstance(setup.channels[0].psf, StackPsf)
    if not (is_stack and setup.keeps_voxels and setup.grid is setup.solved_grid):
        raise RefocalError(
            "input.alignment: needs a result with the input's own voxels, as a focal stack or a "
            "single plane has, but not a skewed scan or a light field. Leave it out."
        )
    shape, spacing = setup.acquisition.shape, setup.acquisition.spacing_um
    size = np.multiply(shape, spacing)
    for index, own in enumerate(maps):
        if own and (np.abs(own.shift_um) > size / 2)[np.greater(shape, 1)].any():
            raise RefocalError(
                f"input.alignment: shifts channel {index} by {list(own.shift_um)} um, which is "
                f"over half of {recording.path}. Is it in nanometres? Give micrometres."
            )
    notes = [
        f"Channel {index} is copied, and so input.alignment does not move it."
        for index in setup.copied
        if maps[index]
    ]
    origin = {"input.alignment": given.name if isinstance(given, Path) else "the recipe"}
    channels = tuple(
        replace(each, alignment=maps[each.index], origins={**each.origins, **origin})
        for each in setup.channels
    )
    return replace(setup, channels=channels, warnings=(*setup.warnings, *notes))


def aligned(
    problem: Problem, setup: Setup, channel: ChannelSetup, corner: tuple[int, int]
) -> Problem:
    """The problem in the reference channel's frame, for data that start at this row and column."""
    if not (channel.alignment and channel.alignment.matrix.any()):
        return problem
    whole, grid = setup.acquisition, problem.grid
    spacing = np.array(whole.spacing_um)
    first = np.subtract(corner, grid.crop_start[1:]) - np.subtract(whole.shape[1:], 1) / 2
    to_um = np.diag([1, *spacing[1:]])
    to_um[1:, 0] = first * spacing[1:]
    shift = channel.alignment.matrix @ to_um / spacing[:, None]
    shift[np.equal(grid.crop_shape, 1)] = 0  # One plane, or one row, cannot be moved across.
    warped, device = WarpedImaging(problem.imaging, shift), problem.device
    imaged = warped.imaged(None if problem.imaged is None else device.host(problem.imaged))
    return replace(problem, imaging=warped, imaged=None if imaged.all() else device.array(imaged))


def _read(path: Path) -> ChannelMaps:
    location = Location(str(path), line=1)
    remedy = "Name a file that `refocal align` wrote."
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES)
    except OSError as error:
        raise RefocalError(
            f"input.alignment: {path} cannot be read: {error.strerror}. {remedy}"
        ) from None
    keys = None if b"\0" in text else parse_yaml(text, location)
    if not isinstance(keys, Keys) or "alignment" not in keys:
        raise RefocalError(f"input.alignment: {path} holds no alignment. {remedy}")
    return validate(AlignmentFile, keys).alignment
