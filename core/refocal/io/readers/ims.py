"""Imaris 5.5 and later, at full resolution. It is HDF5, with a volume for each time and channel."""

import re
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, check_size, shape_of

ORIGIN = "the Imaris metadata"


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    h5py = library("h5py", "ims", path)
    library("hdf5plugin", "ims", path)  # Importing it gives HDF5 the LZ4 filter.
    # With a lock, a file that is open in Imaris, or on some network drives, could not be read.
    file = handles.enter_context(h5py.File(path, "r", locking=False))
    numbers = [found[1] for name in file if (found := re.fullmatch(r"DataSet(\d*)", name))]
    return [
        _image(file[f"DataSet{n}/ResolutionLevel 0"], file[f"DataSetInfo{n}"])
        for n in sorted(numbers, key=lambda digits: int(digits or 0))
    ]


def _texts(group: Any) -> dict[str, str]:
    """A group's attributes, as text. Imaris stores each as an array of single characters."""
    values = {} if group is None else group.attrs
    stored = {k: v.encode() if isinstance(v, str) else v.tobytes() for k, v in values.items()}
    return {key: text.decode("utf-8", "replace").strip("\0 ") for key, text in stored.items()}


def _image(level: Any, info: Any) -> StoredImage:
    first = level["TimePoint 0/Channel 0"]
    # The volumes are padded to whole chunks.
    sizes = [int(_texts(first)[f"ImageSize{axis}"]) for axis in "ZYX"]
    shape, dtype = (len(level), len(level["TimePoint 0"]), *sizes), first["Data"].dtype
    check_size("TCZYX", shape)

    def fetch(region: Region) -> Pixels:
        block = np.empty(shape_of(region), dtype)
        for t, c in np.ndindex(block.shape[:2]):
            name = f"TimePoint {region[0].start + t}/Channel {region[1].start + c}/Data"
            block[t, c] = level[name][region[2:]]
        return block

    keys = _texts(info.get("Image"))
    low, high = (
        [metadata.micrometres(keys.get(f"Ext{end}{n}"), keys.get("Unit") or "um") for n in "210"]
        for end in ("Min", "Max")
    )
    voxel = [
        None if start is None or stop is None else (stop - start) / size
        for start, stop, size in zip(low, high, sizes, strict=True)
    ]
    known = (
        metadata.sampling(ORIGIN, voxel)
        | metadata.modality(ORIGIN, keys.get("MicroscopeMode") or keys.get("MicroscopeModality"))
        | metadata.stated(
            ORIGIN, na=keys.get("NumericalAperture"), magnification=keys.get("LensPower")
        )
        | _time_step(_texts(info.get("TimeInfo")), shape[0])
    )
    channels = [_channel(_texts(info.get(f"Channel {c}"))) for c in range(shape[1])]
    return StoredImage(
        "TCZYX", shape, dtype, fetch, metadata=known, channels=channels, stages_um=[low]
    )


def _time_step(dates: dict[str, str], count: int) -> Metadata:
    with suppress(KeyError, ValueError, ZeroDivisionError):
        first, last = (datetime.fromisoformat(dates[f"TimePoint{n}"]) for n in (1, count))
        return metadata.stated(ORIGIN, time_step_s=(last - first).total_seconds() / (count - 1))
    return {}


def _channel(keys: dict[str, str]) -> ChannelMetadata:
    def middle_nm(key: str) -> float | None:
        """Of "561 nm", or of a band such as "500-550"."""
        edges = [float(edge) for edge in re.findall(r"\d+(?:\.\d+)?", keys.get(key, ""))]
        return sum(edges) / len(edges) if 0 < len(edges) <= 2 else None

    known = metadata.stated(
        ORIGIN,
        emission_nm=middle_nm("LSMEmissionWavelength"),
        excitation_nm=middle_nm("LSMExcitationWavelength"),
    )
    return metadata.channel(keys.get("Name", "").removeprefix("(name not specified)"), known)
