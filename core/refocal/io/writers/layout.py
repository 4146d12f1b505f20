"""What a writer is told about an image."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from refocal.io.recording import Pixels

SOFTWARE = "refocal"
_CLASSIC_TIFF_BYTES = 2**32 - 2**25
_DIRECTORY_BYTES = 256  # What a TIFF spends on each page besides its pixels, at most.

Planes = Iterator[tuple[dict[str, int], Pixels]]
"""Each plane in the file's type, after its indices along T, C and Z."""


@dataclass(frozen=True)
class Layout:
    """The shape and calibration of an output. Unknown sizes are left out, and signs dropped."""

    shape: tuple[int, ...]
    """T, C, Z, Y, X. Those of T, C and Z that are 1 do not appear in the file."""
    voxel_um: Sequence[float | None] = (None, None, None)
    time_step_s: float | None = None
    channel_names: Sequence[str] = ()
    mark: str = ""
    """What the image is, in ASCII, such as `restored`. It goes into the file's own metadata."""
    _: KW_ONLY
    stage_um: Sequence[float | None] = (None, None, None)
    """Where the first voxel lies on the stage: z, y, x."""
    optics: Sequence[Mapping[str, Any]] = ()
    """For each channel, any of the microscope's `name`, `objective` (the lens's name), `na`,
    `magnification`, `immersion_index`, `emission_nm` and `excitation_nm`."""
    counts_per_unit: float | None = None
    """With it, the file holds uint16: the values times this. Without it, float32."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.counts_per_unit else "<f4")

    @property
    def software(self) -> str:
        return f"{SOFTWARE}: {self.mark}" if self.mark else SOFTWARE

    @property
    def sizes(self) -> dict[str, int]:
        named = zip("TCZYX", self.shape, strict=True)
        return {axis: int(size) for axis, size in named if size > 1 or axis in "YX"}

    @property
    def steps(self) -> dict[str, float]:
        named = zip("TZYX", (self.time_step_s, *self.voxel_um), strict=True)
        return {axis: abs(float(step)) for axis, step in named if step}

    @property
    def stage(self) -> dict[str, float]:
        named = zip("ZYX", self.stage_um, strict=True)
        return {axis: float(at) for axis, at in named if at is not None}

    @property
    def names(self) -> list[str]:
        """A name for each channel, or none."""
        names = list(map(printable, self.channel_names))
        if not any(names):
            return []
        if len(names) != self.shape[1]:
            raise ValueError(f"{len(names)} names do not fit {self.shape[1]} channels.")
        return [name or f"channel {c + 1}" for c, name in enumerate(names)]

    @property
    def acquisition(self) -> dict[str, Any]:
        """For a format that has no fields for them: the optics, the stage and the scale."""
        keys = {
            "channels": [dict(channel) for channel in self.optics],
            "stage_um": {axis.lower(): at for axis, at in self.stage.items()},
            "counts_per_unit": self.counts_per_unit,
        }
        return {key: value for key, value in keys.items() if value}

    @property
    def outgrows_classic_tiff(self) -> bool:
        page_bytes = math.prod(self.shape[3:]) * self.dtype.itemsize + _DIRECTORY_BYTES
        return math.prod(self.shape[:3]) * page_bytes > _CLASSIC_TIFF_BYTES


def printable(text: str) -> str:
    """A file's own words, without the control characters that XML forbids."""
    return "".join(filter(str.isprintable, text))
