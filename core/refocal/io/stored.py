"""An image as its format stores it.

Axes are letters: T, C, Z, Y and X; P for positions, scenes and mosaic tiles; S for the samples of
a colour pixel; Q for an axis whose meaning the file does not give; E for one that
refocal has no use for, such as a phase or a wavelength sweep.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refocal.io import metadata
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.recording import Pixels, Region

Fetch = Callable[[Region], Pixels]

MOST_PLANE_PIXELS = 2**31
MOST_PLANES = 10**7
MOST_CHANNELS = 4096
MOST_POSITIONS = 10**5


@dataclass(frozen=True)
class StoredImage:
    """One image of a file, with its axes in their stored order. A plugin makes one with `of`."""

    axes: str
    shape: tuple[int, ...]
    dtype: DTypeLike
    fetch: Fetch
    """A new array of the pixels within one slice for each axis."""
    name: str = ""
    files: Sequence[Path] = ()
    """The image's files besides the one that was opened."""
    metadata: Metadata = field(default_factory=dict)
    channels: Sequence[ChannelMetadata] = ()
    notes: Sequence[str] = ()
    position_names: Sequence[str] = ()
    stages_um: Sequence[Sequence[object]] = ()
    """The stage's z, y and x at the first plane of each position. What is no number is unknown."""
    stage_z_um: float | None = None
    """The stage position of the first plane, which orders the planes of a folder."""
    question: str = ""
    """The question for the user if the file may be either a focal stack or a movie."""

    @classmethod
    def of(
        cls,
        pixels: Any,
        axes: str,
        *,
        voxel_um: Sequence[float | None] = (None, None, None),
        time_step_s: float | None = None,
        stage_um: Sequence[float | None] = (None, None, None),
        microscope: Mapping[str, Any] | None = None,
        channels: Sequence[Mapping[str, Any]] = (),
        name: str = "",
    ) -> StoredImage:
        """An image from anything with `shape`, `dtype` and slicing, such as an HDF5 data set.

        `microscope` has keys of that recipe section. Each of `channels` has its `name`, and the
        microscope's keys that are its own.
        """
        shape, origin = tuple(pixels.shape), "the file's metadata"
        if len(axes) != len(shape) or set(axes) - set("TCZYXPSQ") or not {*"YX"} <= set(axes):
            raise ValueError(f"the axes {axes} do not fit {shape}: give Y, X and any of TCZPSQ")

        def optics(keys: Mapping[str, Any]) -> Metadata:
            known = {key: value for key, value in keys.items() if value is not None}
            return {
                f"microscope.{key}": metadata.MetadataValue(np.asarray(value).tolist(), origin)
                for key, value in known.items()
            }

        return cls(
            axes,
            shape,
            pixels.dtype,
            lambda region: np.array(pixels[region]),
            name,
            metadata=metadata.sampling(origin, voxel_um)
            | metadata.stated(origin, time_step_s=time_step_s)
            | optics(microscope or {}),
            channels=[
                metadata.channel(each.get("name"), optics({**each, "name": None}))
                for each in channels
            ],
            stages_um=[stage_um],
        )

    @property
    def all_channels(self) -> list[ChannelMetadata]:
        """The metadata of each channel, which is blank if the file lists another number."""
        count = self.size("C")
        return list(self.channels) if len(self.channels) == count else [ChannelMetadata()] * count

    def size(self, axis: str) -> int:
        return math.prod(n for a, n in zip(self.axes, self.shape, strict=True) if a == axis)


def with_written_optics(image: StoredImage, acquisition: Mapping[str, Any]) -> StoredImage:
    """Adds the optics that refocal left in a file of its own, as `Layout.acquisition`."""
    origin, channels = "the file's metadata", image.all_channels
    for c, keys in enumerate(acquisition.get("channels", [])[: len(channels)]):
        known = {f"microscope.{k}": metadata.MetadataValue(v, origin) for k, v in keys.items()}
        channels[c] = replace(channels[c], metadata=known)
    return replace(image, channels=channels)


def shape_of(region: Region) -> list[int]:
    return [part.stop - part.start for part in region]


def by_plane(
    plane: Callable[[int], Pixels], shape: Sequence[int], dtype: DTypeLike, plane_ndim: int = 2
) -> Fetch:
    """A `Fetch` from a function that reads one plane, given its number in row-major order."""
    leading, inner = tuple(shape[:-plane_ndim]), tuple(shape[-plane_ndim:])

    def fetch(region: Region) -> Pixels:
        block = np.empty(shape_of(region), dtype)
        for index in np.ndindex(block.shape[:-plane_ndim]):
            number = 0
            for size, part, offset in zip(leading, region, index, strict=False):
                number = number * size + part.start + offset
            block[index] = plane(number).reshape(inner)[region[-plane_ndim:]]
        return block

    return fetch


def check_size(axes: str, shape: Sequence[int]) -> None:
    """Refuses a header that declares more than any microscope records, before it costs memory."""

    def count(letters: str) -> int:
        return math.prod(n for axis, n in zip(axes, shape, strict=True) if axis in letters)

    if (
        min(shape) < 1
        or count("YXS") > MOST_PLANE_PIXELS
        or math.prod(shape) // count("YXS") > MOST_PLANES
        or count("CS") > MOST_CHANNELS
        or count("P") > MOST_POSITIONS
    ):
        raise ValueError(f"it declares an impossible size, {tuple(shape)} along {axes}")


def without_thumbnails(images: Sequence[StoredImage]) -> list[StoredImage]:
    """Drops thumbnails: single planes that are named so, much smaller, or alone in colour."""

    def is_thumbnail(image: StoredImage, other: StoredImage) -> bool:
        return math.prod(map(image.size, "TZPQ")) == 1 and (
            2 * image.size("X") <= other.size("X")
            or image.size("S") > other.size("S")
            or (image is not other and "thumb" in image.name.lower())
        )

    if not images:
        return []
    main = max(images, key=lambda image: (image.size("S") == 1, math.prod(image.shape)))
    return [image for image in images if not is_thumbnail(image, main)]
