"""One position of a file, whatever its format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refocal.errors import RefocalError
from refocal.io.metadata import ChannelMetadata, Metadata, MetadataValue, StatedVoxel

Pixels = NDArray[Any]
Region = tuple[slice, ...]
Shape5 = tuple[int, int, int, int, int]
_AXIS_NAMES = {axis.lower(): axis for axis in "TCZYX"} | {"time": "T", "channel": "C"}


@dataclass(frozen=True)
class Recording:
    """A lazy array with axes T, C, Z, Y, X, and what its file says about it."""

    path: Path
    shape: Shape5
    dtype: np.dtype[Any]
    fetch: Callable[[Region], Pixels] = field(repr=False)
    """A new array of the pixels within five slices, each with a start and a stop."""
    channels: tuple[ChannelMetadata, ...]
    name: str = ""
    files: tuple[Path, ...] = ()
    """Every file that it is made of. A Zarr store counts as one."""
    metadata: Mapping[str, MetadataValue] = field(default_factory=dict)
    """The metadata that holds for all channels, by recipe key."""
    notes: tuple[str, ...] = ()
    question: str = ""
    """The question for the user if the file may be either a focal stack or a movie."""
    stage_um: StatedVoxel = (None, None, None)
    """The stage's z, y and x at the first plane, as far as the file gives them."""

    @classmethod
    def of(cls, array: ArrayLike, name: str = "array") -> Recording:
        """An array in memory, with labelled dimensions or with axes YX, ZYX, CZYX or TCZYX."""
        pixels = as_tczyx(array)
        t, c, z, y, x = pixels.shape
        shape, channels = (t, c, z, y, x), (ChannelMetadata(),) * c
        return cls(Path(name), shape, pixels.dtype, lambda part: pixels[part].copy(), channels)

    @property
    def voxel_um(self) -> StatedVoxel:
        entry = self.metadata.get("input.voxel_um")
        return entry.value if entry else (None, None, None)

    def metadata_for(self, c: int) -> Metadata:
        """The metadata of one channel, by recipe key."""
        return {**self.metadata, **self.channels[c].metadata}

    facts_for = metadata_for  # Its released name.

    def read(self, t: int = 0, c: int = 0, region: Region = ()) -> Pixels:
        """One volume in the file's own type, or the part within slices along z, y and x."""
        t, c = range(self.shape[0])[t], range(self.shape[1])[c]
        wanted = (slice(t, t + 1), slice(c, c + 1), *region, *[slice(None)] * (3 - len(region)))
        spans = [range(size)[part] for size, part in zip(self.shape, wanted, strict=True)]
        if any(span.step != 1 or not span for span in spans):
            raise ValueError(f"{region} is not a solid block of a {self.shape[2:]} volume.")
        volume: Pixels = self.fetch(tuple(slice(span.start, span.stop) for span in spans))[0, 0]
        return volume

    def with_stored_rows(self) -> Recording:
        """A DeltaVision recording from the bottom row up. Any other stays as it is."""
        if "input.deltavision_rows" not in self.metadata:
            return self
        height = self.shape[3]

        def fetch(region: Region) -> Pixels:
            t, c, z, y, x = region
            mirrored = slice(height - y.stop, height - y.start)
            return self.fetch((t, c, z, mirrored, x))[..., ::-1, :].copy()

        return replace(self, fetch=fetch)

    def as_series(self) -> Recording:
        """The same planes as time points, for a microscope that records no focal stack."""
        times, channels, planes, height, width = self.shape
        if planes == 1:
            return self
        if times > 1:
            raise RefocalError(
                f"{self.path}: has {times} time points of {planes} planes each, but this "
                "microscope records single frames. Save one frame for each time point."
            )

        def fetch(region: Region) -> Pixels:
            t, c, z, y, x = region
            return self.fetch((z, c, t, y, x)).swapaxes(0, 2)

        values = {key: entry for key, entry in self.metadata.items() if key != "input.travel_um"}
        if voxel := values.get("input.voxel_um"):
            values["input.voxel_um"] = replace(voxel, value=(None, *voxel.value[1:]))
        shape = (planes, channels, 1, height, width)
        return replace(self, shape=shape, fetch=fetch, metadata=values)


def in_axis_order(array: ArrayLike) -> tuple[Pixels, str]:
    """An image with its labelled dimensions sorted as TCZYX, and their letters, or else ""."""
    pixels = np.asarray(array)
    if not 2 <= pixels.ndim <= 5 or not pixels.size or pixels.dtype.kind not in "buif":
        raise RefocalError(
            f"An array of {pixels.dtype} with shape {pixels.shape} is not an image. "
            "Give real numbers with axes YX, ZYX, CZYX or TCZYX."
        )
    names = [str(name).lower() for name in getattr(array, "dims", ())]
    if all(name.startswith("dim_") for name in names):  # What xarray calls those with no name.
        return pixels, ""
    axes = [_AXIS_NAMES.get(name, "?") for name in names]
    if "?" in axes or len(set(axes)) < len(axes) or not {"Y", "X"} <= set(axes):
        raise RefocalError(
            f"The array's dimensions are named {', '.join(names)}. Name them y, x and any of "
            "t, c, z, or pass a plain array with its axes in the order t, c, z, y, x."
        )
    ordered = "".join(sorted(axes, key="TCZYX".index))
    return pixels.transpose([axes.index(axis) for axis in ordered]), ordered


def as_tczyx(array: ArrayLike) -> Pixels:
    """A view of an image with all five axes."""
    pixels, axes = in_axis_order(array)
    axes = axes or "TCZYX"[-pixels.ndim :]
    return pixels[*(slice(None) if axis in axes else None for axis in "TCZYX")]
