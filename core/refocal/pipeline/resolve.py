"""The resolve stage: filling a recipe from a file's metadata, and noting each value's origin."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refocal.components.draft import Draft
from refocal.errors import RefocalError
from refocal.io import MetadataValue, Recording
from refocal.io.image_source import ArrayImage
from refocal.io.metadata import is_ordered
from refocal.model.geometry import Acquisition, Skew
from refocal.model.operator import refuse_unmodelled_skew
from refocal.model.parameter import declared_parameters, with_first_guesses
from refocal.model.psf import PsfModel, StackPsf
from refocal.pipeline.alignment import with_alignment
from refocal.pipeline.setup import ChannelSetup, Setup, as_recorded_by
from refocal.pipeline.source import Source
from refocal.recipe.dump import leaves
from refocal.recipe.job_keys import Crop
from refocal.recipe.sections import Input, Recipe

RECIPE, DEFAULT, INPUT = "the recipe", "the default", "the input"
AGREEMENT = 1e-4
"""The tolerance within which a recipe agrees with its file. `init` rounds to five digits."""
_NAME_A_MICROSCOPE = (
    "Give `measured` with a stack of beads from this microscope, or name the model to use."
)


def resolve(recipe: Recipe, source: Source) -> Setup:
    """The setup that follows from the recipe and the metadata, without reading a pixel."""
    actions = channel_actions(recipe, source.recording)
    channels = [_channel(recipe, source, c) for c, act in enumerate(actions) if act == "restore"]
    _refuse_idle_overrides(recipe, [channel.index for channel in channels])
    recording = as_recorded_by(channels[0].psf, source.recording)
    if isinstance(channels[0].psf, StackPsf):
        _ask_if_frames_are_planes(recipe.input, recording)
    acquisition, origins = _acquisition(recipe.input, recording)
    channels = [_with_sampling(channel, acquisition) for channel in channels]
    operator = recipe.build_operator(channels[0].psf)
    refuse_unmodelled_skew(operator, acquisition)
    for other in channels[1:]:
        recipe.but(operator=operator).build_operator(other.psf)
    assumed = {key for each in channels for key, origin in each.origins.items() if origin == INPUT}
    if any(leaves([each.psf for each in channels], ArrayImage)):
        assumed = set()  # An array has no calibration to miss.
    warnings = [f"{key} is not given, and is taken from the input." for key in sorted(assumed)]
    copied = tuple(c for c, action in enumerate(actions) if action == "copy")
    crop, notes = recipe.input.crop or Crop(), (*recording.notes, *warnings)
    setup = Setup(
        recipe, source, tuple(channels), copied, operator, acquisition, crop, origins, notes
    )
    if copied and not setup.keeps_voxels:
        raise RefocalError(
            f"channels.{copied[0]}.action: this channel cannot be copied, as the result has "
            "another shape than the input. Set it to skip."
        )
    return with_alignment(setup)


def channel_actions(recipe: Recipe, recording: Recording) -> list[str]:
    """For each of the file's channels: restore, copy or skip."""
    count = len(recording.channels)
    if len(recipe.channels) > count:
        raise RefocalError(
            f"channels: has {len(recipe.channels)} entries, but {recording.path} has {count} "
            "channel(s). Remove the others, or name the file's axes in input.axes."
        )
    actions: list[str] = [
        recipe.channel(c).action or ("copy" if channel.transmitted else "restore")
        for c, channel in enumerate(recording.channels)
    ]
    if "restore" not in actions:
        raise RefocalError(
            f"channels: no channel of {recording.path} is to be restored (transmitted light is "
            "only copied by default). Give one of them `action: restore`."
        )
    return actions


def _refuse_idle_overrides(recipe: Recipe, restored: list[int]) -> None:
    """Refuses a `--set` of a key that every channel overrides, such as the wavelength."""
    if restored[-1] >= len(recipe.channels):
        return
    for section in ("microscope", "solver"):
        entries = [getattr(recipe.channels[index], section).keys for index in restored]
        for key, location in getattr(recipe, section).keys.locations.items():
            if location.source == "--set" and all(key in entry for entry in entries):
                raise location.error(
                    "would change nothing, as every channel has a value of its own. "
                    f"Set channels.{restored[0]}.{section}.{key}, and so on."
                )


def _channel(recipe: Recipe, source: Source, index: int) -> ChannelSetup:
    own, recording = recipe.channel(index), source.recording
    metadata = recording.metadata_for(index)
    optics = _section(metadata, "microscope")
    try:
        _ask_what_is_open(own.microscope, optics, recording)
        stated = {key: entry.value for key, entry in optics.items()}
        psf = own.microscope.build(stated, str(recording.path))
    except RefocalError as error:
        if len(recording.channels) == 1:
            raise
        raise RefocalError(f"{error}\nThis is for channel {index}, counting from 0.") from None
    origins = _optics_origins(own.microscope, psf, optics)

    camera = own.camera or recipe.camera
    origins |= {f"camera.{key}": RECIPE for key in camera.model_fields_set}
    if (offset := metadata.get("camera.offset")) and camera.offset is None and not camera.dark:
        camera, origins["camera.offset"] = camera.but(offset=offset.value), offset.origin
    background = own.background
    assert background is not None
    if not isinstance(background, str):
        origins["input.background"] = RECIPE
    elif camera.dark or camera.offset is not None:
        origins["input.background"] = "the camera's dark level"
    psf, parameters = with_first_guesses(psf), tuple(declared_parameters(psf))
    return ChannelSetup(index, psf, own.solver.build(), camera, background, origins, parameters)


def _ask_what_is_open(
    draft: Draft[PsfModel], optics: Mapping[str, MetadataValue], recording: Recording
) -> None:
    """Says why the file has no value for a key that the recipe leaves to it."""
    given = {"name": draft.name, **draft.keys}
    for key, entry in optics.items():
        is_needed = key == "name" or not draft.component or key in draft.component.model_fields
        if entry.value is None and is_needed and given.get(key) is None and not draft.instance:
            remedy = _NAME_A_MICROSCOPE if key == "name" else "Give the right value."
            raise draft.location.child(key).error(
                f"missing. {recording.path}: {entry.origin} {remedy}"
            )


def _with_sampling(channel: ChannelSetup, acquisition: Acquisition) -> ChannelSetup:
    psf = channel.psf.settle(acquisition)
    taken = [f"microscope.{key}" for key, value in psf if value != getattr(channel.psf, key)]
    return replace(channel, psf=psf, origins={**channel.origins, **dict.fromkeys(taken, INPUT)})


def _section(metadata: Mapping[str, MetadataValue], name: str) -> dict[str, MetadataValue]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in metadata.items() if key.startswith(prefix)}


def _optics_origins(
    draft: Draft[PsfModel], psf: PsfModel, metadata: Mapping[str, MetadataValue]
) -> dict[str, str]:
    given = {"name": draft.name, **draft.keys}
    return {
        f"microscope.{key}": _origin(
            given.get(key) is not None, getattr(psf, key), metadata.get(key)
        )
        for key in ("name", *type(psf).model_fields)
    }


def _origin(is_given: bool, value: object, entry: MetadataValue | None) -> str:
    if entry is None or entry.value is None:
        return RECIPE if is_given else DEFAULT
    if not is_given:
        return entry.origin
    how = "as" if _agree(entry.value, value) else f"against {entry.value}"
    return f"{RECIPE}, {how} in {entry.origin}"


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_agree, one, other, strict=True))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=AGREEMENT)
    return bool(one == other)


def _ask_if_frames_are_planes(given: Input, recording: Recording) -> None:
    """Refuses untimed frames of one plane if the recipe's focus step suggests a stack."""
    frames = recording.metadata.get("input.untimed_frames")
    if frames and not given.axes and given.voxel_um and given.voxel_um[0]:
        raise RefocalError(
            f"{recording.path}: has {frames.value} time points of one plane, but input.voxel_um "
            "gives a focus step. If they are a stack, name the file's axes in input.axes, such as "
            "ZYX. If they are a movie, give null for the step."
        )


def _acquisition(given: Input, recording: Recording) -> tuple[Acquisition, dict[str, str]]:
    metadata = _section(recording.metadata, "input")
    sizes = zip(given.voxel_um or (None,) * 3, recording.voxel_um, strict=True)
    step, height, width = (own or stated for own, stated in sizes)
    if not step and recording.shape[2] > 1 and (doubt := metadata.get("step_um")):
        raise RefocalError(f"input.voxel_um: give the true step. {recording.path}: {doubt.origin}")
    corrects = given.correct_light_loss is not False  # Estimation settles `auto`.
    acquisition = Acquisition(
        recording.shape[2:], (step, height, width), correct_light_loss=corrects
    )
    origins = {
        "input.voxel_um": _origin(
            bool(given.voxel_um), acquisition.voxel_um, metadata.get("voxel_um")
        )
    }
    if (travel := metadata.get("travel_um")) and not given.even_steps:
        _refuse_unordered(travel, recording)
        if recording.voxel_um[0] in (step, None):  # Another step overrules the positions too.
            acquisition = replace(acquisition, travel_um=travel.value)
    for key in ("first_focus_um", "z_direction"):
        own, entry = getattr(given, key), metadata.get(key)
        if own != "auto" or entry:
            value = entry.value if entry and own == "auto" else own
            acquisition = replace(acquisition, **{key: value})
            origins[f"input.{key}"] = _origin(own != "auto", value, entry)
    entry = metadata.get("skew")
    skew = entry.value if entry and given.skew == "auto" else given.skew
    if isinstance(skew, Skew):
        origins["input.skew"] = _origin(given.skew != "auto", skew, entry)
        acquisition = acquisition.skewed(skew)
    return acquisition, origins


def _refuse_unordered(travel: MetadataValue, recording: Recording) -> None:
    if is_ordered(travel.value):
        return
    plane = int(np.argmax(np.diff(travel.value) <= 0))
    raise RefocalError(
        f"{recording.path}: {travel.origin} are repeated or out of order: plane {plane + 1} "
        f"(from 0) lies at {travel.value[plane + 1]:g} um, after {travel.value[plane]:g} um. "
        "Save the planes in order of focus, each once. If it is the positions that are wrong, "
        "set input.even_steps to true."
    )
