"""Writes float32 images as their planes arrive. The name picks the format."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refocal.errors import RefocalError
from refocal.io.atomic import atomic_write
from refocal.io.extras import library
from refocal.io.recording import Pixels, as_tczyx

_SUFFIX = re.compile(r"(\.ome)?\.(tiff?|zarr)$", re.IGNORECASE)
_ANY_SUFFIX = re.compile(r"(?<=.)(\.ome)?\.[a-z][a-z\d]{1,3}$", re.IGNORECASE)  # not dose_0.5uM
_CLASSIC_TIFF_BYTES = 2**32 - 2**25
_DIRECTORY_BYTES = 256  # What a TIFF spends on each page besides its pixels, at most.
_CHUNK_SIDE = 1024
_FLOAT = np.dtype("<f4")
_SOFTWARE = "refocal"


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

    @property
    def software(self) -> str:
        return f"{_SOFTWARE}: {self.mark}" if self.mark else _SOFTWARE

    @property
    def sizes(self) -> dict[str, int]:
        named = zip("TCZYX", self.shape, strict=True)
        return {axis: int(size) for axis, size in named if size > 1 or axis in "YX"}

    @property
    def steps(self) -> dict[str, float]:
        named = zip("TZYX", (self.time_step_s, *self.voxel_um), strict=True)
        return {axis: abs(float(step)) for axis, step in named if step}

    @property
    def names(self) -> list[str]:
        """A name for each channel, or none, without the control characters that XML forbids."""
        names = ["".join(filter(str.isprintable, name)) for name in self.channel_names]
        if not any(names):
            return []
        if len(names) != self.shape[1]:
            raise ValueError(f"{len(names)} names do not fit {self.shape[1]} channels.")
        return [name or f"channel {c + 1}" for c, name in enumerate(names)]

    @property
    def outgrows_classic_tiff(self) -> bool:
        page_bytes = math.prod(self.shape[3:]) * _FLOAT.itemsize + _DIRECTORY_BYTES
        return math.prod(self.shape[:3]) * page_bytes > _CLASSIC_TIFF_BYTES


def output_stem(path: Path | str) -> str:
    """The name without its format: `cell` for `cell.ome.tif`, and for `cell.nd2`."""
    return _ANY_SUFFIX.sub("", Path(path).name)


def check_output(path: Path | str, overwrite: bool = False) -> None:
    """Refuses, before any work is done, a name that could not be written."""
    path = Path(path)
    if not _SUFFIX.search(path.name):
        raise RefocalError(
            f"output: {path} does not name a format. End it with .ome.tif, .tif or .ome.zarr."
        )
    if is_zarr := path.suffix.lower() == ".zarr":
        library("zarr", "zarr", path)
    replaceable = (
        (_is_our_zarr(path) or (overwrite and path.is_dir())) if is_zarr else path.is_file()
    )
    if path.exists() and not replaceable:
        raise RefocalError(
            f"output: {path} exists, and is not an image that a run would replace. "
            "Choose another name, or move it away."
        )


def _is_our_zarr(path: Path) -> bool:
    """Whether a store holds just one image, so that replacing it loses no labels or tables."""
    return path.is_dir() and {entry.name for entry in path.iterdir()} <= {"zarr.json", "0"}


def read_mark(path: Path) -> str | None:
    """The `Layout.mark` of an image that refocal wrote, and None for any other file."""
    import tifffile

    with suppress(Exception):  # It may be any file, in any state.
        if path.suffix.lower() == ".zarr":
            attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
            return str(attributes.get(_SOFTWARE, ""))
        if _SUFFIX.search(path.name):
            with tifffile.TiffFile(path) as file:
                software, _, mark = file.pages.first.software.partition(": ")
            return mark if software == _SOFTWARE else None
    return None


def write_image(path: Path | str, layout: Layout, parts: Iterable[ArrayLike]) -> None:
    """Writes planes, or blocks of whole planes, that come in the order T, C, Z."""
    check_output(path)
    with atomic_write(path) as draft:
        # Under this name, what a killed process leaves cannot be taken for an image.
        partial, planes = draft.with_name("partial"), _planes(layout, parts)
        if draft.suffix.lower() == ".zarr":
            _write_zarr(partial, layout, planes)
        elif draft.stem.lower().endswith(".ome"):
            _write_tiff(partial, layout, planes, "TCZYX", _ome_options(layout))
        else:
            _write_tiff(partial, layout, planes, "TZCYXS", _imagej_options(layout))
        partial.rename(draft)


def write_volume(
    path: Path | str,
    array: ArrayLike,
    voxel_um: Sequence[float | None] = (None, None, None),
    channel_names: Sequence[str] = (),
    mark: str = "",
) -> None:
    """Writes an array with axes YX, ZYX, CZYX or TCZYX."""
    pixels = as_tczyx(array)
    write_image(path, Layout(pixels.shape, voxel_um, None, channel_names, mark), [pixels])


Planes = Iterator[tuple[dict[str, int], Pixels]]


def _planes(layout: Layout, parts: Iterable[ArrayLike]) -> Planes:
    blocks = map(np.asarray, parts)
    planes = (block[index] for block in blocks for index in np.ndindex(block.shape[:-2]))
    for coordinates, plane in zip(np.ndindex(*layout.shape[:3]), planes, strict=True):
        if plane.shape != tuple(layout.shape[3:]):
            raise ValueError(f"A plane of {plane.shape} does not fit an image of {layout.shape}.")
        yield dict(zip("TCZ", coordinates, strict=True)), np.ascontiguousarray(plane, _FLOAT)


def _write_tiff(
    path: Path, layout: Layout, planes: Planes, axes: str, options: dict[str, Any]
) -> None:
    """Lays out an empty file and then fills it, since ImageJ orders its planes differently."""
    import tifffile

    # With every axis spelled out, tifffile takes none for another. Readers drop those of 1.
    sizes = {axis: layout.sizes.get(axis, 1) for axis in axes}
    order = axes[:3]
    options["metadata"]["axes"] = "".join(sizes)
    start, _ = tifffile.imwrite(  # type: ignore[misc]
        path,
        shape=tuple(sizes.values()),
        dtype=_FLOAT,
        byteorder="<",
        photometric="minisblack",
        software=layout.software,
        returnoffset=True,
        **options,
    )
    counts = [sizes[axis] for axis in order]
    with path.open("r+b") as file:
        for index, plane in planes:
            number = int(np.ravel_multi_index([index[axis] for axis in order], counts))
            file.seek(start + number * plane.nbytes)
            file.write(plane.data)


def _ome_options(layout: Layout) -> dict[str, Any]:
    steps = layout.steps
    metadata: dict[str, Any] = {"Creator": layout.software}
    for axis, step in steps.items():
        key, unit = ("TimeIncrement", "s") if axis == "T" else (f"PhysicalSize{axis}", "µm")
        metadata |= {key: step, f"{key}Unit": unit}
    if layout.names:
        metadata["Channel"] = {"Name": layout.names}
    options = {"ome": True, "bigtiff": layout.outgrows_classic_tiff, "metadata": metadata}
    if {"Y", "X"} <= steps.keys():
        options |= {
            "resolution": (1e4 / steps["X"], 1e4 / steps["Y"]),
            "resolutionunit": "CENTIMETER",
        }
    return options


def _imagej_options(layout: Layout) -> dict[str, Any]:
    steps = layout.steps
    times, _, planes = layout.shape[:3]
    named = {
        "unit": "um" if steps.keys() - {"T"} else None,
        "spacing": steps.get("Z"),
        "finterval": steps.get("T"),
        "Labels": layout.names * (times * planes),
    }
    return {
        "imagej": True,
        # ImageJ has no BigTIFF. Past 4 GB it keeps one directory for all planes.
        "truncate": layout.outgrows_classic_tiff,
        "resolution": (1 / steps.get("X", 1), 1 / steps.get("Y", 1)),
        "metadata": {key: value for key, value in named.items() if value},
    }


def _write_zarr(path: Path, layout: Layout, planes: Planes) -> None:
    """OME-Zarr 0.5, at one resolution."""
    zarr = library("zarr", "zarr", path)
    sizes, steps = layout.sizes, layout.steps
    axes = []
    for axis in sizes:
        kind = {"T": "time", "C": "channel"}.get(axis, "space")
        unit = {"unit": "second" if axis == "T" else "micrometer"} if axis in steps else {}
        axes.append({"name": axis.lower(), "type": kind} | unit)
    group = zarr.open_group(zarr.storage.LocalStore(path), mode="w-", zarr_format=3)
    array = group.create_array(
        "0",
        shape=tuple(sizes.values()),
        chunks=[min(size, _CHUNK_SIDE) if axis in "YX" else 1 for axis, size in sizes.items()],
        dtype=_FLOAT,
        compressors=None,
        dimension_names=[axis["name"] for axis in axes],
    )
    peaks = [0.0] * layout.shape[1]
    for index, plane in planes:
        array[tuple(index[axis] for axis in sizes if axis in index)] = plane
        peaks[index["C"]] = max(peaks[index["C"]], float(plane.max()))
    scale = {"type": "scale", "scale": [steps.get(axis, 1.0) for axis in sizes]}
    dataset = {"path": "0", "coordinateTransformations": [scale]}
    ome: dict[str, Any] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [dataset]}]}
    if layout.names:
        windows = [{"min": 0, "max": peak, "start": 0, "end": peak} for peak in peaks]
        ome["omero"] = {
            "channels": [
                {"label": name, "color": "FFFFFF", "active": True, "window": window}
                for name, window in zip(layout.names, windows, strict=True)
            ]
        }
    group.attrs.update({"ome": ome, _SOFTWARE: layout.mark})
