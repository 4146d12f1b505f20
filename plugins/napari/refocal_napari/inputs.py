"""What a layer stands for: one position of a file, or an array of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pint

import refocal
from refocal import Recording, RefocalError
from refocal_napari.reader import MARK, UNCALIBRATED, FileChannel

Layer = Any
Stated = dict[str, tuple[Any, str]]
"""Values with their sources in words, by dotted key."""
VOXEL = "input.voxel_um"
USUAL_AXES = {2: "YX", 3: "ZYX", 4: "TZYX", 5: "TCZYX"}
BLOCK_VOXELS = 1 << 25
"""How much of a layer is read at once. A lazy one may compute many planes to give one."""


@dataclass(frozen=True)
class Input:
    recording: Recording
    layers: tuple[Layer, ...]
    """Those that show it. The first was chosen."""
    axes: str
    """The layers' axes, out of TCZYX."""
    path: Path | None = None
    """None if the pixels are only in the layer."""
    position: int = 0
    positions: Sequence[Recording] = ()
    """All that the file has."""

    @property
    def name(self) -> str:
        position = f"-position-{self.position}" if len(self.positions) > 1 else ""
        return refocal.output_stem(self.path) + position if self.path else str(self.layers[0].name)

    @property
    def identity(self) -> str:
        """The same for all layers of one position of a file."""
        return f"{self.path} {self.position}" if self.path else str(self.layers[0].unique_id)

    @property
    def output(self) -> Path | None:
        """Where its result goes unless the form says otherwise: in `restored`, beside the file."""
        return self.path and self.path.parent / "restored" / f"{self.name}.ome.tif"

    @property
    def from_layer(self) -> Stated:
        """The voxel sizes that the layer's scale has, and that no file states."""
        sizes = dict(zip(self.axes, stated_um(self.layers[0]), strict=True))
        return {
            f"{VOXEL}.{index}": (sizes[axis], "the layer's scale")
            for index, axis in enumerate("ZYX")
            if sizes.get(axis) and not self.recording.voxel_um[index]
        }

    def layer_of(self, channel: int) -> Layer:
        own = (each for each in self.layers if getattr(mark_of(each), "channel", None) == channel)
        return next(own, self.layers[0])

    def write(self, path: Path, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        """Saves the pixels of a layer that has no file."""
        shape = self.recording.shape
        planes = max(BLOCK_VOXELS // (shape[3] * shape[4]), 1)

        def blocks() -> Iterator[Any]:
            for time, channel in np.ndindex(shape[:2]):
                for z in range(0, shape[2], planes):
                    if is_cancelled():
                        raise RefocalError("Cancelled.")
                    yield self.recording.read(time, channel, (slice(z, z + planes),))

        refocal.write_image(path, refocal.Layout(shape), blocks())


def input_of(layer: Layer, others: Iterable[Layer], axes: str | None) -> Input:
    """The input that a layer belongs to. `axes` is the form's `input.axes`."""
    if layer.rgb:
        raise RefocalError(f"{layer.name} is a colour picture. Split it into its channels first.")
    if mark := mark_of(layer):
        positions = _opened(mark.path, mark.axes, mark.token)
        own = [each for each in others if each is not layer and _is_sibling(mark, mark_of(each))]
        recording, layers = positions[mark.position], (layer, *own)
        return Input(recording, layers, _axes(recording), mark.path, mark.position, positions)
    return (None if axes else _file_input(layer)) or _array_input(layer, axes)


def stated_um(layer: Layer) -> tuple[float | None, ...]:
    """The layer's scale in micrometres. A bare scale is taken to be so, unless its pixel is 1.

    A scale that refocal set, such as a true depth, stands for the one that it replaced.
    """
    is_scaled = any(size != 1 for size in layer.scale[-2:])
    sizes = [
        float(f"{abs(size) * (factor or 1):.9g}") if factor or is_scaled else None
        for size, factor in zip(layer.scale, map(micrometres_in, layer.units), strict=True)
    ]
    if len(replaced := layer.metadata.get(UNCALIBRATED, ())) == layer.ndim:
        for axis, (scale, size) in enumerate(replaced):
            sizes[axis] = size if scale == layer.scale[axis] else sizes[axis]
    return tuple(sizes)


def micrometres_in(unit: Any) -> float | None:
    """The size of a unit, if it is one of length."""
    with suppress(pint.DimensionalityError):
        return float((1 * unit).m_as("um"))
    return None


def mark_of(layer: Layer) -> FileChannel | None:
    """What refocal's reader put in a layer, if that is still there."""
    mark = layer.metadata.get(MARK)
    is_current = isinstance(mark, FileChannel) and mark.token == getattr(layer.data, "name", None)
    return mark if is_current else None


@lru_cache(maxsize=1)
def _opened(path: Path, axes: str | None, token: object) -> tuple[Recording, ...]:
    """A large file is slow to open, and the form is checked at each pause in typing."""
    return refocal.open_positions(path, axes)


def _is_sibling(one: FileChannel, other: FileChannel | None) -> bool:
    return other is not None and (one.path, one.position) == (other.path, other.position)


def _axes(recording: Recording) -> str:
    times, _, planes = recording.shape[:3]
    return f"{'T' * (times > 1)}{'Z' * (planes > 1)}YX"


def _file_input(layer: Layer) -> Input | None:
    """The file that another reader opened, if the layer is all of it, and so has its metadata."""
    if not layer.source.path or layer.multiscale:
        return None
    with suppress(RefocalError):
        recording, *others = _opened(layer.source.path, None, layer.unique_id)
        long = [axis for axis, size in zip("TCZ", recording.shape, strict=False) if size > 1]
        for axes in () if others else ("".join(order) + "YX" for order in permutations(long)):
            if _shows(layer.data, axes, recording):
                path = Path(layer.source.path).absolute()
                return Input(recording, (layer,), axes, path, 0, [recording])
    return None


def _shows(data: Any, axes: str, recording: Recording) -> bool:
    """Whether an array with these axes is the recording, going by a few planes."""
    sizes = dict(zip("TCZYX", recording.shape, strict=True))
    if data.shape != tuple(map(sizes.get, axes)):
        return False
    middle = {axis: sizes[axis] // 2 for axis in "TCZ"}
    for at in middle, *(middle | {axis: 0} for axis in axes[:-3]):
        stored = recording.read(at["T"], at["C"], (slice(at["Z"], at["Z"] + 1),))[0]
        if not np.array_equal(stored, data[tuple(map(at.get, axes[:-2]))], equal_nan=True):
            return False
    return True


def _array_input(layer: Layer, given: str | None) -> Input:
    data = layer.data[0] if layer.multiscale else layer.data
    names = getattr(data, "dims", None) or layer.axis_labels
    labels = "".join(str(name)[:1] for name in names).upper()
    is_labelled = len(labels) == data.ndim and _are_axes(labels)
    axes = (given or (labels if is_labelled else USUAL_AXES.get(data.ndim, ""))).upper()
    if len(axes) != data.ndim or not _are_axes(axes):
        raise RefocalError(
            f"input.axes: the layer has {data.ndim} dimensions. Name each with one of T, C and Z, "
            "and end with YX."
        )
    t, c, z, y, x = (data.shape[axes.index(axis)] if axis in axes else 1 for axis in "TCZYX")

    def fetch(region: tuple[slice, ...]) -> Any:
        block = np.array(data[tuple(region["TCZYX".index(axis)] for axis in axes)])
        block = block.transpose([axes.index(axis) for axis in "TCZYX" if axis in axes])
        return block[*(slice(None) if axis in axes else None for axis in "TCZYX")]

    blank = Recording.of(np.broadcast_to(np.zeros((), data.dtype), (t, c, z, y, x)), layer.name)
    recording = Recording(blank.path, blank.shape, blank.dtype, fetch, blank.channels)
    if data.ndim > 3 and not (given or is_labelled):
        note = f"The layer's axes are taken to be {axes}. If not, give `axes` under Recording."
        recording = replace(recording, notes=(note,))
    return Input(recording, (layer,), axes)


def _are_axes(axes: str) -> bool:
    return axes.endswith("YX") and len(set(axes) & set("TCZYX")) == len(axes)
