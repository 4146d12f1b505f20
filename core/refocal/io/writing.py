"""Writes images as their planes arrive. The name picks the format."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refocal.errors import RefocalError
from refocal.io.atomic import atomic_write
from refocal.io.extras import library
from refocal.io.recording import as_tczyx
from refocal.io.writers.layout import SOFTWARE, Layout, Planes
from refocal.io.writers.tiff import write_imagej, write_ome
from refocal.io.writers.zarr import write_zarr

_SUFFIX = re.compile(r"(\.ome)?\.(tiff?|zarr)$", re.IGNORECASE)
_ANY_SUFFIX = re.compile(r"(?<=.)(\.ome)?\.[a-z][a-z\d]{1,3}$", re.IGNORECASE)  # not dose_0.5uM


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
    levels = {"0"}
    with suppress(OSError, ValueError, LookupError, TypeError):
        if SOFTWARE in (attributes := _attributes(path)):
            levels |= {level["path"] for level in attributes["ome"]["multiscales"][0]["datasets"]}
    return path.is_dir() and {entry.name for entry in path.iterdir()} <= {"zarr.json", *levels}


def _attributes(store: Path) -> Any:
    return json.loads((store / "zarr.json").read_bytes())["attributes"]


def read_mark(path: Path) -> str | None:
    """The `Layout.mark` of an image that refocal wrote, and None for any other file."""
    import tifffile

    with suppress(Exception):  # It may be any file, in any state.
        if path.suffix.lower() == ".zarr":
            return str(_attributes(path).get(SOFTWARE, ""))
        if _SUFFIX.search(path.name):
            with tifffile.TiffFile(path) as file:
                software, _, mark = file.pages.first.software.partition(": ")
            return mark if software == SOFTWARE else None
    return None


def write_image(path: Path | str, layout: Layout, parts: Iterable[ArrayLike]) -> None:
    """Writes planes, or blocks of whole planes, that come in the order T, C, Z."""
    check_output(path)
    with atomic_write(path) as draft:
        # Under this name, what a killed process leaves cannot be taken for an image.
        partial, planes = draft.with_name("partial"), _planes(layout, parts)
        if draft.suffix.lower() == ".zarr":
            write_zarr(partial, layout, planes)
        elif draft.stem.lower().endswith(".ome"):
            write_ome(partial, layout, planes)
        else:
            write_imagej(partial, layout, planes)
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


def _planes(layout: Layout, parts: Iterable[ArrayLike]) -> Planes:
    blocks = map(np.asarray, parts)
    planes = (block[index] for block in blocks for index in np.ndindex(block.shape[:-2]))
    for coordinates, plane in zip(np.ndindex(*layout.shape[:3]), planes, strict=True):
        if plane.shape != tuple(layout.shape[3:]):
            raise ValueError(f"A plane of {plane.shape} does not fit an image of {layout.shape}.")
        if layout.counts_per_unit:
            plane = np.rint(np.multiply(plane, layout.counts_per_unit, dtype=float))
            if not 0 <= plane.min() <= plane.max() <= np.iinfo(layout.dtype).max:
                raise ValueError(f"Counts of {plane.min():g} to {plane.max():g} do not fit uint16.")
        yield dict(zip("TCZ", coordinates, strict=True)), np.ascontiguousarray(plane, layout.dtype)
