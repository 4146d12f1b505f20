"""DeltaVision."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from refocal.files import facts
from refocal.files.extras import library
from refocal.files.facts import Channel
from refocal.files.recording import Pixels, Region
from refocal.files.stored import Stored

ORIGIN = "the DeltaVision header"
_HEADER_BYTES = 1024


def images(path: Path, handles: ExitStack) -> list[Stored]:
    with library("mrc", "dv", path).DVFile(path) as file:
        header = file.hdr
    with path.open("rb") as raw:
        deconvolved = b"DECON" in raw.read(_HEADER_BYTES)  # in the titles, which log each step

    def fetch(region: Region) -> Pixels:
        with file:
            return np.array(file.data[region])

    lens = library("mrc.lenses", "dv", path).D.get(header.lens_num, {})
    lens_origin = f"lens {header.lens_num} of {ORIGIN}"
    known = (
        facts.sampling(ORIGIN, (header.dz, header.dy, header.dx))
        | facts.modality("the DeltaVision format", "widefield")
        | facts.objective(lens_origin, immersion=lens.get("immersion", ""))
        | facts.stated(lens_origin, na=lens.get("lensNA"), magnification=lens.get("magnification"))
    )
    if _has_sections(header) and header.nt > 1:
        start, then = (_section(file, "T", t).timeStampSeconds for t in (0, header.nt - 1))
        known |= facts.stated(ORIGIN, time_step_s=(then - start) / (header.nt - 1))
    channels = [_channel(file, c) for c in range(min(header.nc, 5))]
    notes = [facts.DECONVOLVED] if deconvolved else []
    return [
        Stored(
            file.axes, file.shape, file.dtype, fetch, facts=known, channels=channels, notes=notes
        )
    ]


def _has_sections(header: Any) -> bool:
    """Whether the extended header has a record for each plane, in the form that mrc knows."""
    needed = 4 * (header.n_ints + header.n_floats) * header.n_sections
    return bool(header.n_ints == 8 and header.n_floats >= 14 and header.ext_hdr_len >= needed)


def _section(file: Any, axis: str, index: int) -> Any:
    stride = math.prod(file.shape[file.axes.index(axis) + 1 : 3])
    return file.ext_hdr.frame(index * stride)


def _channel(file: Any, c: int) -> Channel:
    emission = getattr(file.hdr, f"wave{c + 1}")
    if emission < 0:  # The polariser's place in the filter wheel.
        return Channel("transmitted", transmitted=True)
    excitation = _section(file, "C", c).exWavelen if _has_sections(file.hdr) else None
    known = facts.stated(ORIGIN, emission_nm=emission, excitation_nm=excitation)
    return Channel(f"{emission} nm" if emission else "", known)
