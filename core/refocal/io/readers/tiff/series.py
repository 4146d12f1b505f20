"""TIFF: plain, ImageJ, Micro-Manager, LSM and MetaMorph. OME and ScanImage are passed on."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from refocal.io.metadata import is_by_refocal
from refocal.io.planes import frames_or_planes, lone_planes
from refocal.io.readers.tiff import ome, scanimage
from refocal.io.readers.tiff.dialects import described
from refocal.io.readers.tiff.pages import check_chain, check_description, decoded, mapped
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size, without_thumbnails

_AXES = str.maketrans("IRM", "QPP")


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise EOFError("it has no pages")
        check_description(tiff)
        if tiff.is_ome and not tiff.is_mmstack and (found := ome.embedded(path, tiff)):
            return found
        if tiff.is_scanimage and "axes" not in (tiff.shaped_metadata or [{}])[0]:
            return [scanimage.image(tiff)]
        series = [one for one in _complete_series(tiff) if not one.keyframe.is_reduced]
        found = _joined(without_thumbnails([_stored(one) for one in series]))
        found = [described(image, tiff) for image in found]
        if (tiff.is_mmstack or tiff.is_ndtiff) and len(series) == 1:
            written = np.array([page is not None for page in series[0]])
            leading = found[0].shape[: -series[0].keyframe.ndim]
            return found if written.all() else [lone_planes(found[0], written.reshape(leading))]
        # Acquisition software knows a movie from a stack, and refocal writes what it has settled.
        if tiff.is_lsm or tiff.is_stk or is_by_refocal(tiff.pages.first.software):
            return found
        return [frames_or_planes(image, "the file") for image in found]


def _complete_series(tiff: Any) -> list[Any]:
    """The file's series, checked for missing pages, which tifffile would silently skip."""
    if not tiff.is_mmstack:
        tiff.is_ome = False
    series: list[Any] = tiff.series
    kind = series[0].kind
    if tiff.is_imagej and kind in ("generic", "uniform"):
        declared = tiff.imagej_metadata.get("images", 1)
        if declared > len(tiff.pages):
            raise EOFError(f"it does not hold the {declared} planes that it declares")
    if kind in ("generic", "uniform", "shaped", "lsm"):
        check_chain(tiff)
    return series


def _stored(series: Any) -> StoredImage:
    keyframe = series.keyframe
    axes, shape = series.axes.upper().translate(_AXES), tuple(series.shape)
    if keyframe.axes == "SYX":
        # Scripts save 3 or 4 planes this way by accident, and LSM saves channels this way.
        axes = axes.replace("S", "C" if series.kind == "lsm" or "Z" in axes else "Q")
    check_size(axes, shape)
    inner = [n for n in range(2, len(shape) + 1) if math.prod(shape[-n:]) == keyframe.size]
    if not inner:
        raise ValueError(f"its pages, {keyframe.shape}, do not fit its shape, {shape}")
    start = series.dataoffset
    if start is None:
        pages = list(series)
    else:
        pages = [keyframe]
        mapped(keyframe, start + series.nbytes - keyframe.nbytes)  # Fails now if the end is gone.
    if start is None and len(pages) * keyframe.size < math.prod(shape):
        raise EOFError(f"it holds only {len(pages)} planes of {shape}")

    def plane(number: int) -> Pixels:
        if start is not None:
            return mapped(keyframe, start + number * keyframe.nbytes)
        if pages[number] is None:
            raise EOFError(f"plane {number + 1} of {len(pages)} was never written")
        return decoded(pages[number])

    members = {page.parent.filehandle.path for page in pages if page is not None}
    return StoredImage(
        axes,
        shape,
        series.dtype,
        by_plane(plane, shape, series.dtype, inner[0]),
        name=series.name,
        files=sorted(map(Path, members)) if len(members) > 1 else (),
    )


def _joined(found: list[StoredImage]) -> list[StoredImage]:
    """Joins the one-plane series that result from writing a stack plane by plane."""
    forms = {(image.axes, image.shape, image.dtype) for image in found}
    if len(found) < 2 or len(forms) > 1 or math.prod(map(found[0].size, "TCZPQ")) > 1:
        return found
    first = found[0]
    everything = tuple(slice(0, size) for size in first.shape)
    shape = (len(found), *first.shape)
    fetch = by_plane(lambda n: found[n].fetch(everything), shape, first.dtype, len(first.shape))
    return [replace(first, axes=f"Q{first.axes}", shape=shape, fetch=fetch)]
