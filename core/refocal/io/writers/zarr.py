"""OME-Zarr 0.5, with a pyramid whose levels halve y and x."""

from pathlib import Path
from typing import Any

import numpy as np

from refocal.io.extras import library
from refocal.io.recording import Pixels
from refocal.io.writers.layout import SOFTWARE, Layout, Planes

_CHUNK_SIDE = 1024
_COARSEST_SIDE = 256


def write_zarr(path: Path, layout: Layout, planes: Planes) -> None:
    zarr = library("zarr", "zarr", path)
    sizes = layout.sizes
    group = zarr.open_group(zarr.storage.LocalStore(path), mode="w-", zarr_format=3)
    leading = list(sizes.values())[:-2]
    levels = [
        group.create_array(
            str(level),
            shape=(*leading, *sides),
            chunks=[1] * len(leading) + [min(side, _CHUNK_SIDE) for side in sides],
            dtype=layout.dtype,
            compressors=None,
            dimension_names=[axis.lower() for axis in sizes],
        )
        for level, sides in enumerate(_plane_shapes(sizes["Y"], sizes["X"]))
    ]
    peaks = [0.0] * layout.shape[1]
    for index, plane in planes:
        peaks[index["C"]] = max(peaks[index["C"]], float(plane.max()))
        for level, array in enumerate(levels):
            plane = _halved(plane) if level else plane
            # A coarser level keeps its fractions, so that rounding does not add up.
            stored = np.rint(plane) if layout.counts_per_unit else plane
            array[tuple(index[axis] for axis in sizes if axis in index)] = stored
    pyramid = {
        "axes": [_axis(layout, axis) for axis in sizes],
        "datasets": [_dataset(layout, level) for level in range(len(levels))],
        "type": "mean",
    }
    omero = {"channels": [_channel(layout, c, peak) for c, peak in enumerate(peaks)]}
    ome = {"version": "0.5", "multiscales": [pyramid], "omero": omero}
    group.attrs.update({"ome": ome, SOFTWARE: layout.mark, "acquisition": layout.acquisition})


def _plane_shapes(height: int, width: int) -> list[tuple[int, int]]:
    """Each level's rows and columns. There is a second level even for a small image."""
    shapes = [(height, width)]
    while min(height, width) > 1 and (len(shapes) == 1 or max(height, width) > _COARSEST_SIDE):
        height, width = height // 2, width // 2
        shapes.append((height, width))
    return shapes


def _halved(plane: Pixels) -> Pixels:
    """The mean of each 2 x 2 pixels. An odd last row or column is left out."""
    height, width = (side // 2 for side in plane.shape)
    pairs = np.add(plane[0 : 2 * height : 2], plane[1::2], dtype=np.float32)
    means: Pixels = (pairs[:, 0 : 2 * width : 2] + pairs[:, 1::2]) / 4
    return means


def _axis(layout: Layout, axis: str) -> dict[str, str]:
    kind = {"T": "time", "C": "channel"}.get(axis, "space")
    unit = {"unit": "second" if axis == "T" else "micrometer"} if axis in layout.steps else {}
    return {"name": axis.lower(), "type": kind} | unit


def _dataset(layout: Layout, level: int) -> dict[str, Any]:
    """A level's scale, and the centre of its first voxel, which moves as the voxels grow."""
    scale, translation = [], []
    for axis in layout.sizes:
        step, factor = layout.steps.get(axis, 1.0), 2**level if axis in "YX" else 1
        start = layout.stage.get(axis, 0.0) if axis in layout.steps else 0.0
        scale.append(step * factor)
        translation.append(start + step * (factor - 1) / 2)
    chain = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    is_placed = bool(level or layout.stage)
    return {"path": str(level), "coordinateTransformations": chain if is_placed else chain[:1]}


def _channel(layout: Layout, c: int, peak: float) -> dict[str, Any]:
    label = {"label": layout.names[c]} if layout.names else {}
    window = {"min": 0, "max": peak, "start": 0, "end": peak}
    return label | {"color": "FFFFFF", "active": True, "window": window}
