"""Files as lazy image layers: one for each channel of each position."""

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from napari.utils.notifications import show_info

import refocal
from refocal import Floats, Recording

LayerData = tuple[Any, dict[str, Any], str]
MARK = "refocal"
"""The key of a layer's `metadata` that holds its `FileChannel`."""
UNCALIBRATED = "refocal.stated_um"
"""The key of a layer's `metadata` with each scale that refocal set, and the size it stands for."""
MOST_POSITIONS = 16
"""How many positions get layers at once. The widget opens any other."""
COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue")
COLOURS_BELOW_NM = {490: "cyan", 560: "green", 640: "red", np.inf: "magenta"}
SAMPLE_VOXELS = 1 << 20


@dataclass(frozen=True)
class FileChannel:
    """What a layer shows."""

    path: Path
    position: int
    channel: int
    axes: str | None
    """The `input.axes` with which the file was opened."""
    token: str
    """The name of the layer's array, which changes if other data take its place."""


def get_reader(path: str | Sequence[str]) -> Callable[[Any], list[LayerData]] | None:
    """napari's hook. Several files that are to be stacked are left to other readers."""
    return read if isinstance(path, str | os.PathLike) else None


def read(path: str | Path) -> list[LayerData]:
    path = Path(path).absolute()
    positions = refocal.open_positions(path)
    if len(positions) > MOST_POSITIONS:
        show_info(f"{path.name} has {len(positions)} positions. refocal's widget opens the others.")
    return [
        (data, {**keys, "visible": position == 0}, kind)
        for position in range(min(len(positions), MOST_POSITIONS))
        for data, keys, kind in position_layers(path, positions, position)
    ]


def position_layers(
    path: Path, positions: Sequence[Recording], position: int, axes: str | None = None
) -> list[LayerData]:
    recording, layers = positions[position], list[LayerData]()
    (times, channels, planes, *_), title = recording.shape, refocal.output_stem(path)
    if len(positions) > 1:
        title = f"{title}, {recording.name or f'position {position}'}"
    kept = [axis for axis, size in enumerate((times, planes, 2, 2)) if size > 1]
    step = recording.metadata.get("input.time_step_s")
    sizes = [step.value if step else None, *recording.voxel_um]
    shown = [sizes[0], sizes[1] or sizes[3], *sizes[2:]]  # An unknown step has a stand-in.
    scale = [shown[axis] or 1 for axis in kept]
    stated = tuple(zip(scale, (sizes[axis] for axis in kept), strict=True))
    units = ["s" if step else "pixel", *["um" if sizes[3] else "pixel"] * 3]
    for channel, colour in enumerate(_colours(recording)):
        data = lazy_channel(recording, channel)
        name = recording.channels[channel].name or f"channel {channel}"
        data = data.squeeze(tuple(axis for axis in range(4) if axis not in kept))
        mark = FileChannel(path, position, channel, axes, data.name)
        keys = {
            "name": f"{title}: {name}" if channels > 1 else title,
            "scale": scale,
            "units": [units[axis] for axis in kept],
            "axis_labels": ["tzyx"[axis] for axis in kept],
            "rgb": False,
            "colormap": colour,
            "blending": "additive" if channel else "translucent_no_depth",
            "contrast_limits": contrast_limits(some_planes(recording, channel, 3)),
            "metadata": {MARK: mark, UNCALIBRATED: stated},
        }
        layers.append((data, keys, "image"))
    return layers


def lazy_channel(recording: Recording, channel: int) -> Any:
    """A Dask array with axes T, Z, Y, X, which reads one plane at a time."""
    times, _, planes, rows, columns = recording.shape

    def plane(block_id: tuple[int, ...]) -> Any:
        time, z = block_id[:2]
        return recording.read(time, channel, (slice(z, z + 1),))[None]

    chunks = (1,) * times, (1,) * planes, (rows,), (columns,)
    # napari caches planes by the array's name, and a file may have been replaced since.
    name, blank = f"refocal-{uuid.uuid4().hex}", np.empty((0,) * 4, recording.dtype)
    return dask.array.map_blocks(plane, name=name, chunks=chunks, meta=blank, dtype=blank.dtype)


def some_planes(recording: Recording, channel: int, count: int) -> Any:
    """At most this many planes of the first time point, evenly spread."""
    planes = {(2 * n + 1) * recording.shape[2] // (2 * count) for n in range(count)}
    return np.concatenate([recording.read(0, channel, (slice(z, z + 1),)) for z in planes])


def thinned(values: Floats) -> Floats:
    """Enough of the values for their percentiles."""
    return values.ravel()[:: values.size // SAMPLE_VOXELS | 1]


def contrast_limits(values: Floats) -> tuple[float, float]:
    """Limits that neither a hot pixel nor a few bright spots decide."""
    sample = thinned(values).astype(np.float32)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0.0, 1.0
    low, high, peak = np.percentile(sample, (0.1, 99.95, 100)).tolist()
    return low, next(top for top in (high, peak, low + max(abs(low), 1)) if top > low)


def _colours(recording: Recording) -> list[str]:
    """By emission, where that tells all channels apart."""
    count = len(recording.channels)
    lit = [index for index in range(count) if not recording.channels[index].transmitted]
    stated = (recording.metadata_for(index).get("microscope.emission_nm") for index in lit)
    colours = [
        next(colour for below, colour in COLOURS_BELOW_NM.items() if entry.value < below)
        for entry in stated
        if entry and entry.value
    ]
    if len(set(colours)) < len(lit):
        colours = [COLOURS[number % len(COLOURS)] for number in range(len(lit))]
    by_channel = dict(zip(lit, colours, strict=True)) if count > 1 else {}
    return [by_channel.get(index, "gray") for index in range(count)]
