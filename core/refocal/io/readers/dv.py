"""DeltaVision. Each panel is a position. Rows are stored from the bottom up, and turned over."""

import math
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata, MetadataValue
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, check_size

ORIGIN = "the DeltaVision header"
_HEADER_BYTES = 1024
_BYTE_ORDERS = {b"\xa0\xc0": "<", b"\xc0\xa0": ">"}
_PIXELS = {0: "u1", 1: "i2", 2: "f4", 4: "c8", 5: "i2", 6: "u2", 7: "i4", 8: "f8"}
_WITH_PANELS = 100  # The image type whose header has fewer titles, and more fields.
# The axes of each sequence code, slowest first.
_SEQUENCES = (
    *("PCTZ", "PTZC", "PTCZ", "TCPZ", "TPCZ", "TPZC", "ZTPC", "ZTCP"),
    *("ZCTP", "TCZP", "TZCP", "TZPC", "ZPTC", "ZPCT", "ZCPT"),
)
# Among the floats that the extended header has for each plane.
_SECONDS, _STAGE_XY, _STAGE_ZYX, _EXCITATION = 1, slice(2, 4), [4, 3, 2], 10


@dataclass(frozen=True)
class _Header:
    """The DeltaVision header. mrc's own reader lacks panels, and all but three plane orders."""

    content: bytes

    @property
    def byte_order(self) -> str:
        if self.content[96:98] not in _BYTE_ORDERS:
            raise ValueError("it has no DeltaVision header")
        return _BYTE_ORDERS[self.content[96:98]]

    def values(self, offset: int, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(self.byte_order + layout, self.content, offset)

    def value(self, offset: int, layout: str) -> Any:
        return self.values(offset, layout)[0]

    @property
    def panels(self) -> int | None:
        """The number of panels. Older headers lack the field, and some have titles there."""
        count: int = self.value(880, "i")
        is_newer = self.value(160, "h") == _WITH_PANELS and 0 <= count <= self.value(8, "i")
        return count if is_newer else None

    @property
    def emissions_nm(self) -> tuple[int, ...]:
        return self.values(198, "5h") + (() if self.panels is None else self.values(676, "7h"))

    def sizes(self) -> dict[str, int]:
        """The length of each axis, in the stored order. A stored count of 0 means 1."""
        width, height, planes = self.values(0, "3i")
        times, sequence = self.values(180, "Hh")
        if self.panels is not None and times in (0, 0xFFFF) and self.value(852, "i") > 0:
            times = self.value(852, "i")
        sizes = {"P": self.panels or 1, "T": times or 1, "C": self.value(196, "h") or 1}
        sizes["Z"], rest = divmod(planes, math.prod(sizes.values()))
        if rest:
            raise ValueError(f"its {planes} planes do not make whole stacks")
        is_known = sequence in range(len(_SEQUENCES))
        if not is_known and sum(size > 1 for size in sizes.values()) > 1:
            raise ValueError(f"its planes are in an unknown order, with sequence code {sequence}")
        order = _SEQUENCES[sequence if is_known else 0]
        return {axis: sizes[axis] for axis in order} | {"Y": height, "X": width}


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    with path.open("rb") as file:
        header = _Header(file.read(_HEADER_BYTES))
    sizes = header.sizes()
    check_size("".join(sizes), list(sizes.values()))
    dtype = np.dtype(header.byte_order + _PIXELS[header.value(12, "i")])
    start = _HEADER_BYTES + header.value(92, "i")
    if start + math.prod(sizes.values()) * dtype.itemsize > path.stat().st_size:
        raise EOFError("it ends before its last plane")
    sections = _sections(path, header, math.prod(list(sizes.values())[:4]))
    if not header.panels:
        sizes = _with_visited_points(sizes, _along("T", sizes, sections)[:, _STAGE_XY])
    shape = tuple(sizes.values())

    def fetch(region: Region) -> Pixels:
        # Mapped anew each time, or all that was ever read would stay resident.
        return np.array(np.memmap(path, dtype, "r", start, shape)[..., ::-1, :][region])

    seconds = _along("T", sizes, sections)[:, _SECONDS]
    known = (
        metadata.sampling(ORIGIN, header.values(40, "3f")[::-1])
        | metadata.stated(ORIGIN, time_step_s=(seconds[-1] - seconds[0]) / max(len(seconds) - 1, 1))
        | metadata.modality("the DeltaVision format", "widefield")
        | _objective(path, header.value(162, "h"))
        | {"input.deltavision_rows": MetadataValue("upright", "the DeltaVision format")}
    )
    excitations = _along("C", sizes, sections)[:, _EXCITATION]
    channels = list(map(_channel, header.emissions_nm, excitations, strict=False))
    notes = [metadata.DECONVOLVED] if b"DECON" in header.content else []  # Titles log each step.
    stages = _along("P", sizes, sections)[:, _STAGE_ZYX]
    image = StoredImage(
        "".join(sizes),
        shape,
        dtype,
        fetch,
        metadata=known,
        channels=channels,
        notes=notes,
        stages_um=stages.tolist() if stages.any() else (),
    )
    return [image]


def _sections(path: Path, header: _Header, planes: int) -> Pixels:
    """The extended header's floats for each plane, or zeros if it has none."""
    integers, floats = header.values(128, "2h")
    width = integers + floats
    if integers < 0 or floats <= _EXCITATION or header.value(92, "i") < 4 * width * planes:
        return np.broadcast_to(0.0, (planes, _EXCITATION + 1))
    table = np.memmap(path, f"{header.byte_order}f4", "r", _HEADER_BYTES, (planes, width))
    return table[:, integers:]


def _along(axis: str, sizes: dict[str, int], sections: Pixels) -> Pixels:
    """The sections along one axis, at the start of the others."""
    later = list(sizes.values())[list(sizes).index(axis) + 1 : 4]
    return np.array(sections[:: math.prod(later)][: sizes[axis]], float)


def _with_visited_points(sizes: dict[str, int], stage_xy: Pixels) -> dict[str, int]:
    """Recovers stage positions that were saved as time points, visited in rounds."""
    points = math.prod(len(set(values)) for values in stage_xy.T.tolist())
    if sizes["T"] % points or (stage_xy.reshape(-1, points, 2) != stage_xy[:points]).any():
        return sizes
    order = "".join(sizes).replace("P", "").replace("T", "TP")
    return {axis: (sizes | {"T": sizes["T"] // points, "P": points})[axis] for axis in order}


def _objective(path: Path, number: int) -> Metadata:
    lens = library("mrc.lenses", "dv", path).D.get(number, {})
    origin = f"lens {number} of {ORIGIN}"
    return metadata.objective(origin, immersion=lens.get("immersion", "")) | metadata.stated(
        origin, na=lens.get("lensNA"), magnification=lens.get("magnification")
    )


def _channel(emission_nm: int, excitation_nm: float) -> ChannelMetadata:
    if emission_nm < 0:  # The polariser's place in the filter wheel.
        return ChannelMetadata("transmitted", transmitted=True)
    known = metadata.stated(ORIGIN, emission_nm=emission_nm, excitation_nm=excitation_nm)
    return ChannelMetadata(f"{emission_nm} nm" if emission_nm else "", known)
