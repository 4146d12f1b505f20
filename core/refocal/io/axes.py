"""From an image in its stored axes to recordings with axes TCZYX, one for each position."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refocal.errors import RefocalError
from refocal.io.metadata import DECONVOLVED, ChannelMetadata, Metadata, number
from refocal.io.recording import Pixels, Recording, Region
from refocal.io.stored import Fetch, StoredImage, check_size, shape_of

_USUAL_CHANNELS = 7  # the most that ImageJ shows in colour
_DECONVOLVED_NAME = re.compile(r"[_ -](DCV|D3D|cmle|Lng|LVCC|SVCC|[Dd]econvolved)([_ ./-]|$)")


def recordings(path: Path, image: StoredImage, axes: str | None) -> Iterator[Recording]:
    """A recording for each position. `axes` renames the stored axes that are longer than 1."""
    check_size(image.axes, image.shape)
    if np.dtype(image.dtype).kind not in "buif":
        raise RefocalError(f"{path}: its pixels are {image.dtype}. Give a file of intensities.")
    image = _renamed(path, image, axes) if axes else _doubting_channels(image)
    image = _without_samples(path, image)
    image = _with_named_axes(path, image)
    t, c, z, y, x = map(image.size, "TCZYX")
    values, channels = _shared_and_own(image)
    if z == 1 or len(getattr(values.get("input.travel_um"), "value", ())) != z:
        values.pop("input.travel_um", None)
    if t == 1:
        values.pop("input.time_step_s", None)
    notes = [*image.notes, *_doubts(path, image)]
    files = tuple(dict.fromkeys([*([path] if path.is_file() else []), *image.files]))
    counts = [n for axis, n in zip(image.axes, image.shape, strict=True) if axis == "P"]
    names = image.position_names
    if len(names) != image.size("P"):
        names = [f"{image.name} {n + 1}".strip() for n in range(image.size("P"))]
    stages = image.stages_um if len(image.stages_um) == len(names) else [[None] * 3] * len(names)
    for name, stage, index in zip(names, stages, np.ndindex(*counts), strict=True):
        yield Recording(
            path,
            (t, c, z, y, x),
            np.dtype(image.dtype).newbyteorder("="),
            _in_tczyx(image, index),
            channels,
            name=name if len(names) > 1 else image.name,
            files=files,
            metadata=values,
            notes=tuple(dict.fromkeys(notes)),
            question="" if axes else image.question,
            stage_um=(number(stage[0]), number(stage[1]), number(stage[2])),
        )


def _doubts(path: Path, image: StoredImage) -> Iterator[str]:
    for channel in image.channels or [ChannelMetadata()]:
        if not channel.transmitted:
            known = {**image.metadata, **channel.metadata}.values()
            yield from (entry.origin for entry in known if entry.value is None)
    voxel = image.metadata.get("input.voxel_um")
    if voxel and voxel.value[0] == 1 and image.size("Z") > 1:
        yield "The focus step is exactly 1 um, which some software writes for unknown. Check it."
    if DECONVOLVED not in image.notes and _DECONVOLVED_NAME.search(f"{path.name} {image.name}"):
        yield "The name suggests that it is already deconvolved. If so, restore the raw recording."


def _long_axes(image: StoredImage) -> list[int]:
    return [i for i, n in enumerate(image.shape) if n > 1 or image.axes[i] in "YX"]


def _relabelled(image: StoredImage, names: dict[int, str], *notes: str) -> StoredImage:
    axes = "".join(names.get(i, axis) for i, axis in enumerate(image.axes))
    return replace(image, axes=axes, notes=[*image.notes, *notes])


def _renamed(path: Path, image: StoredImage, axes: str) -> StoredImage:
    long = _long_axes(image)
    if len(axes) != len(long) or len(set(axes)) != len(axes) or set(axes) - set("TCZYXPS"):
        sizes = " x ".join(str(image.shape[i]) for i in long)
        raise RefocalError(
            f"input.axes: {axes} does not fit {path}, which is {sizes}. "
            f"Give {len(long)} different letters out of T, C, Z, Y, X and P (positions)."
        )
    return _relabelled(image, dict(zip(long, axes, strict=True)))


def _doubting_channels(image: StoredImage) -> StoredImage:
    """Relabels or warns about channels that look like planes, as in a stack saved without axes."""
    count, is_flat = image.size("C"), math.prod(map(image.size, "TZQ")) == 1
    if count < 3 or any(channel.name or channel.metadata for channel in image.channels):
        return image
    if is_flat and count > _USUAL_CHANNELS:
        note = (
            f"The file calls its {count} planes channels, but they look like a stack and are "
            "taken for one. If they are channels, set input.axes to CYX."
        )
        return _relabelled(image, {image.axes.index("C"): "Q"}, note)
    voxel = image.metadata.get("input.voxel_um")
    if count > _USUAL_CHANNELS or (is_flat and voxel and voxel.value[0] not in (None, 1)):
        note = f"The file says that it has {count} channels. If those are planes, set input.axes."
        return _relabelled(image, {}, note)
    return image


def _without_samples(path: Path, image: StoredImage) -> StoredImage:
    """Turns colour samples into channels, or into one channel if they are equal. Drops opacity."""
    if image.size("S") == 1:
        return image
    axis = image.axes.index("S")
    middle = [
        slice(0, n) if a in "YXS" else slice(n // 2, n // 2 + 1)
        for a, n in zip(image.axes, image.shape, strict=True)
    ]
    samples = np.moveaxis(image.fetch(tuple(middle)), axis, 0)
    is_opaque = len(samples) in (2, 4) and samples[-1].min() == samples.max() > 0
    colours = len(samples) - int(is_opaque)

    def resized(count: int) -> tuple[int, ...]:
        return (*image.shape[:axis], count, *image.shape[axis + 1 :])

    def grey(region: Region) -> Pixels:
        block = image.fetch((*region[:axis], slice(0, colours), *region[axis + 1 :]))
        if (block != block.take([0], axis)).any():
            raise RefocalError(f"{path}: only some planes are grey. Save them all as greyscale.")
        return block.take([0], axis)

    if (samples[:colours] == samples[0]).all():
        return replace(image, shape=resized(1), fetch=grey)
    if image.size("C") > 1:
        raise RefocalError(f"{path}: its channels are in colour. Save them as greyscale.")
    names = list(map(ChannelMetadata, ("red", "green", "blue")))  # Used only if there are three.
    return _relabelled(replace(image, shape=resized(colours), channels=names), {axis: "C"})


def _with_named_axes(path: Path, image: StoredImage) -> StoredImage:
    long = _long_axes(image)
    unknown = [i for i in long if image.axes[i] not in "TCZYXP"]
    if not unknown:
        return image
    sizes = [image.shape[i] for i in unknown]
    names = [axis for axis in "TCZ" if image.size(axis) == 1][-len(unknown) :]
    if names == ["C", "Z"] and sizes[0] > _USUAL_CHANNELS and image.size("T") == 1:
        names = ["T", "Z"]
    shape = " x ".join(str(image.shape[i]) for i in long)
    if (
        any(image.axes[i] != "Q" for i in unknown)
        or len(names) < len(unknown)
        or (len(sizes) > 1 and sizes[-1] <= min(sizes[-2], _USUAL_CHANNELS))
        or (len(sizes) > 1 and image.size("X") <= _USUAL_CHANNELS)
    ):
        known = "".join("?" if i in unknown else image.axes[i] for i in long)
        raise RefocalError(
            f"{path}: is {shape} along {known}, and nothing tells whether ? is time (T), channel "
            "(C), z (Z) or position (P). Name all the axes in input.axes."
        )
    named = _relabelled(image, dict(zip(unknown, names, strict=True)))
    if names == ["Z"] and len(long) == 3:
        return named
    order = "".join(named.axes[i] for i in long)
    note = f"The file does not name its axes, {shape}. They are taken as {order}; see input.axes."
    return replace(named, notes=[*named.notes, note])


def _shared_and_own(image: StoredImage) -> tuple[Metadata, tuple[ChannelMetadata, ...]]:
    """The metadata that all channels share, and each channel with the rest of its own."""
    channels = image.all_channels
    each = [{**image.metadata, **channel.metadata} for channel in channels]
    shared = {
        key: entry for key, entry in each[0].items() if all(f.get(key) == entry for f in each)
    }
    return shared, tuple(
        replace(
            channel, metadata={key: entry for key, entry in values.items() if key not in shared}
        )
        for channel, values in zip(channels, each, strict=True)
    )


def _in_tczyx(image: StoredImage, index: tuple[int, ...]) -> Fetch:
    def fetch(region: Region) -> Pixels:
        wanted = dict(zip("TCZYX", region, strict=True))
        position = (slice(n, n + 1) for n in index)
        parts = [
            next(position) if axis == "P" else wanted[axis] if size > 1 else slice(0, 1)
            for axis, size in zip(image.axes, image.shape, strict=True)
        ]
        order = np.argsort(["TCZYX".find(axis) for axis in image.axes])
        block: Any = image.fetch(tuple(parts)).transpose(order)
        block = block.reshape(shape_of(region))
        return np.ascontiguousarray(block, block.dtype.newbyteorder("="))

    return fetch
