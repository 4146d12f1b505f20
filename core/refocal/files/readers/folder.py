"""A folder of TIFF or PNG files that together are one recording."""

import math
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refocal.errors import RefocalError
from refocal.files import facts
from refocal.files.facts import Channel, Facts
from refocal.files.opening import naming_damage, stored_images
from refocal.files.readers.folder_names import Arrangement, arrange
from refocal.files.recording import Pixels, Region
from refocal.files.stored import Stored

_STEP_FOLDER = re.compile(r"(ZStep|TimePoint)_\d+")


def images(path: Path, handles: ExitStack) -> list[Stored]:
    files = _image_files(path)
    if not files:
        raise RefocalError(f"{path}: holds no TIFF or PNG file. Give the image file itself.")
    with naming_damage(files[0]):
        described = stored_images(files[0], handles)
    # OME-TIFF and Micro-Manager sets know their own members.
    members = {file.resolve() for image in described for file in (files[0], *image.files)}
    if members >= {file.resolve() for file in files}:
        return [replace(image, files=[files[0], *image.files]) for image in described]
    if described[0].stage_z_um is not None:  # MetaXpress keeps its projections in ZStep_0.
        files = [file for file in files if file.parent.name != "ZStep_0"] or files
    layout = arrange(path, files)
    count = layout.shape[0] if layout.axes.startswith("P") else 1
    if layout.axes.startswith("P"):
        layout = replace(layout, axes=layout.axes[1:], shape=layout.shape[1:])
    each = len(layout.files) // count
    parts = [replace(layout, files=layout.files[n * each : (n + 1) * each]) for n in range(count)]
    return [_position(path, part) for part in parts]


def _image_files(folder: Path, depth: int = 2) -> list[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    files = [
        entry
        for entry in entries
        if entry.suffix.lower() in (".tif", ".tiff", ".png") and "_thumb" not in entry.name.lower()
    ]
    folders = [entry for entry in entries if entry.is_dir()] if depth else []
    steps = [entry for entry in folders if _STEP_FOLDER.fullmatch(entry.name)]
    if files and not steps:
        return files
    return [file for entry in steps or folders for file in _image_files(entry, depth - 1)]


def _member(file: Path) -> Stored:
    with naming_damage(file):
        first, *others = stored_images(file, ExitStack())
    if others or len(first.files) > 1:
        raise RefocalError(f"{file}: is a recording by itself. Give the file, not its folder.")
    return first


def _position(folder: Path, layout: Arrangement) -> Stored:
    first = _member(layout.files[0])
    is_plane = math.prod(map(first.size, "TZQ")) == 1
    outer = layout.axes if is_plane else layout.axes.replace("Q", "P")
    if any(first.size(axis) > 1 for axis in outer):
        raise RefocalError(
            f"{folder}: the file names count along an axis that each file already has. "
            "Give one file, or a pattern such as *.tif for a batch."
        )
    grid: Any = np.array(layout.files, object).reshape(layout.shape)

    def along(axes: str) -> list[Path]:
        return list(np.ravel(grid[tuple(slice(None) if a in axes else 0 for a in outer)]))

    def fetch(region: Region) -> Pixels:
        block = np.empty([part.stop - part.start for part in region], first.dtype)
        files = grid[(*region[: grid.ndim], ...)]
        for place in np.ndindex(files.shape):
            block[place] = _read(files[place], first, region[grid.ndim :])
        return block

    known = first.facts
    if first.stage_z_um is not None and is_plane:
        known = known | _focus(first, [_member(file).stage_z_um for file in along("ZQ")])
    elif layout.gap and is_plane:
        raise RefocalError(f"{folder}: the planes' numbers skip {layout.gap}. Add those between.")
    notes = [f"{file.name} is left out: its name is not of the series." for file in layout.strays]
    return Stored(
        outer + first.axes,
        (*layout.shape, *first.shape),
        first.dtype,
        fetch,
        name=first.name if first.stage_z_um is not None else "",
        files=layout.files,
        facts={k: fact for k, fact in known.items() if "C" not in outer or k.startswith("input.")},
        channels=[_channel(_member(f)) for f in along("C")] if "C" in outer else first.channels,
        notes=[*first.notes, *notes],
    )


def _read(file: Path, first: Stored, region: Region) -> Pixels:
    image = _member(file)
    if (image.shape, np.dtype(image.dtype)) != (first.shape, np.dtype(first.dtype)):
        raise RefocalError(
            f"{file}: is {image.shape} {image.dtype}, but the first file of its folder is "
            f"{first.shape} {first.dtype}. Move it away if it is not of the series."
        )
    with naming_damage(file):
        return image.fetch(region)


def _focus(first: Stored, z_um: list[float | None]) -> Facts:
    voxel = first.facts.get("input.voxel_um")
    pixel = voxel.value[1:] if voxel else (None, None)
    return facts.sampling("the files' metadata", (None, *pixel), z_um)


def _channel(image: Stored) -> Channel:
    own = {key: fact for key, fact in image.facts.items() if not key.startswith("input.")}
    channel = image.channels[0] if image.channels else Channel()
    return replace(channel, facts=own | dict(channel.facts))
