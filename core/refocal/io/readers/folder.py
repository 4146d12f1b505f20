"""A folder whose files together are one recording: TIFF, PNG, or a format that a plugin reads."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refocal.components.registry import installed
from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.metadata import ChannelMetadata
from refocal.io.opening import stored_images
from refocal.io.planes import frames_or_planes, lone_planes, only_copied, refocused, unrecorded
from refocal.io.reader import readers_of
from refocal.io.readers.folder_names import Arrangement, arrange, incomplete, wave_name
from refocal.io.readers.tiff.dialects import with_summary
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, shape_of

ORIGIN = "the files' metadata"
_SUFFIXES = (".tif", ".tiff", ".stk", ".png")
_STEP_FOLDER = re.compile(r"(ZStep|TimePoint)_\d+")


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    files = _image_files(path)
    if not files:
        refusal = f"{path}: holds no TIFF or PNG file. Give the image file itself."
        raise RefocalError("\n".join([refusal, *installed().problems]))
    described = stored_images(files[0], handles)
    # OME-TIFF and Micro-Manager sets know their own members.
    members = {file.resolve() for image in described for file in (files[0], *image.files)}
    if members >= {file.resolve() for file in files}:
        return [replace(image, files=[files[0], *image.files]) for image in described]
    if described[0].stage_z_um is not None:  # MetaXpress keeps its projections in ZStep_0.
        files = [file for file in files if file.parent.name != "ZStep_0"] or files
    layout = arrange(path, files)
    if not layout.axes.startswith("P"):
        return [_position(path, layout, "")]
    each = len(layout.files) // layout.shape[0]
    one = replace(layout, axes=layout.axes[1:], shape=layout.shape[1:])
    return [
        _position(path, replace(one, files=layout.files[n * each : (n + 1) * each]), name)
        for n, name in enumerate(layout.names["P"])
    ]


def _image_files(folder: Path, depth: int = 2) -> list[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    files = [
        entry
        for entry in entries
        if "_thumb" not in entry.name.lower()
        and (entry.suffix.lower() in _SUFFIXES or readers_of(entry, built_in=False))
    ]
    folders = [entry for entry in entries if entry.is_dir()] if depth else []
    steps = [entry for entry in folders if _STEP_FOLDER.fullmatch(entry.name)]
    if files and not steps:
        return files
    return [file for entry in steps or folders for file in _image_files(entry, depth - 1)]


def _member(file: Path) -> StoredImage:
    first, *others = stored_images(file, ExitStack())
    if others or len(first.files) > 1:
        raise RefocalError(f"{file}: is a recording by itself. Give the file, not its folder.")
    return first


def _position(folder: Path, layout: Arrangement, name: str) -> StoredImage:
    grid: Any = np.array(layout.files, object).reshape(layout.shape)
    present = [file for file in layout.files if file]
    by_channel = np.moveaxis(grid, layout.axes.index("C"), 0) if "C" in layout.axes else [grid]
    leads = [next(filter(None, own)) for own in map(np.ravel, by_channel) if any(own)]
    if len(leads) < len(by_channel):
        raise incomplete(folder, len(present), layout.axes, layout.shape)
    members = [_member(file) for file in leads]
    first = max(members, key=_depth)
    outer = _outer_axes(folder, layout.axes, first)
    # MetaMorph saves a stack for each channel, or one plane if that channel has no z series.
    lone = {c: first.shape[0] // 2 for c, one in enumerate(members) if _is_lone(one, first)}

    def fetch(region: Region) -> Pixels:
        block = np.empty(shape_of(region), first.dtype)
        files, inner = grid[(*region[: grid.ndim], ...)], region[grid.ndim :]
        for index in np.ndindex(files.shape):
            c = index[outer.index("C")] + region[outer.index("C")].start if lone else 0
            if c in lone:
                block[index] = _within_stack(files[index], members[c], lone[c], inner)
            else:
                block[index] = _read(files[index], first, inner)
        return block

    notes = [f"{file.name} is left out: its name is not of the series." for file in layout.strays]
    image = StoredImage(
        outer + first.axes,
        (*layout.shape, *first.shape),
        first.dtype,
        fetch,
        name=first.name if first.stage_z_um is not None and first.name else name,
        files=present,
        metadata=first.metadata,
        channels=first.channels,
        notes=[*first.notes, *notes],
        question=first.question and f"{first.question} Put the folder's axes, {outer}, first.",
        stages_um=_stages(grid, outer) if "P" in outer else first.stages_um,
    )
    if "C" in outer:
        names = [own or wave_name(file) for own, file in zip(layout.names["C"], leads, strict=True)]
        shared = {key: entry for key, entry in first.metadata.items() if key.startswith("input.")}
        image = replace(
            image, metadata=shared, channels=list(map(_channel, members, names, strict=True))
        )
    image = with_summary(only_copied(image, lone), present[0].parent)
    if len(present) < grid.size:
        image = _without_holes(folder, layout, image, first)
    if _depth(first) > 1:
        return image
    if layout.gap and first.stage_z_um is None:
        raise RefocalError(f"{folder}: the planes' numbers skip {layout.gap}. Add those between.")
    return _with_focus(image, grid, first.stage_z_um is not None)


def _stages(grid: Any, axes: str) -> list[Sequence[object]]:
    """The stage at the first file of each position."""
    firsts = grid[tuple(slice(None) if axis == "P" else 0 for axis in axes)].ravel()
    return [stage for file in filter(None, firsts) for stage in _member(file).stages_um]


def _depth(image: StoredImage) -> int:
    return math.prod(map(image.size, "TZQ"))


def _outer_axes(folder: Path, axes: str, first: StoredImage) -> str:
    if _depth(first) > 1:
        axes = re.sub("[QW]", "P", axes)
    if any(first.size(axis) > 1 for axis in axes):
        raise RefocalError(
            f"{folder}: the file names count along an axis that each file already has. "
            "Give one file, or a pattern such as *.tif for a batch."
        )
    return axes


def _is_lone(image: StoredImage, stack: StoredImage) -> bool:
    is_plane = image.axes == "YX" and np.dtype(image.dtype) == np.dtype(stack.dtype)
    return is_plane and stack.axes in ("ZYX", "QYX") and image.shape == stack.shape[1:]


def _within_stack(file: Path, first: StoredImage, z: int, region: Region) -> Pixels:
    block = np.zeros(shape_of(region), first.dtype)
    if region[0].start <= z < region[0].stop:
        block[z - region[0].start] = _read(file, first, region[1:])
    return block


def _without_holes(
    folder: Path, layout: Arrangement, image: StoredImage, first: StoredImage
) -> StoredImage:
    """Refuses missing files, except those of a channel that was recorded at one plane."""
    written = np.array([file is not None for file in layout.files]).reshape(layout.shape)
    # Plate readers go through the channels at each plane, so they never break off in this order.
    may_be_cut = not layout.is_plate and first.stage_z_um is None
    if (written | unrecorded(image, written, may_be_cut)).all():
        return lone_planes(image, written, may_be_cut)
    raise incomplete(folder, int(written.sum()), layout.axes, layout.shape)


def _with_focus(image: StoredImage, grid: Any, has_positions: bool) -> StoredImage:
    """Adds the focus positions that the files of single planes state."""
    axes = image.axes[: grid.ndim]
    axis = next((axis for axis in "ZQT" if axis in axes), None)
    if not (axis and has_positions):
        return image
    lines = np.moveaxis(grid, axes.index(axis), -1).reshape(-1, image.size(axis))
    z_um = [_member(file).stage_z_um for file in next(filter(all, lines))]
    if axis == "T":
        return frames_or_planes(image, ORIGIN, z_um)
    return replace(image, metadata=refocused(image, ORIGIN, z_um))


def _read(file: Path, first: StoredImage, region: Region) -> Pixels:
    image = _member(file)
    if (image.shape, np.dtype(image.dtype)) != (first.shape, np.dtype(first.dtype)):
        raise RefocalError(
            f"{file}: is {image.shape} {image.dtype}, but the first file of its folder is "
            f"{first.shape} {first.dtype}. Move it away if it is not of the series."
        )
    return image.fetch(region)


def _channel(image: StoredImage, name: str) -> ChannelMetadata:
    own = {key: entry for key, entry in image.metadata.items() if not key.startswith("input.")}
    channel = image.channels[0] if image.channels else ChannelMetadata()
    return metadata.channel(channel.name or name, own | dict(channel.metadata), channel.transmitted)
