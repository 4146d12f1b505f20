"""OME-TIFF, and the ImageJ hyperstack."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from refocal.io.writers.layout import Layout, Planes
from refocal.io.writers.ome_xml import ome_xml


def write_ome(path: Path, layout: Layout, planes: Planes) -> None:
    steps = layout.steps
    options: dict[str, Any] = {"bigtiff": layout.outgrows_classic_tiff, "ome": False}
    if {"Y", "X"} <= steps.keys():
        options |= {
            "resolution": (1e4 / steps["X"], 1e4 / steps["Y"]),
            "resolutionunit": "CENTIMETER",
        }
    _write(path, layout, planes, "TCZYX", description=ome_xml(layout), metadata=None, **options)


def write_imagej(path: Path, layout: Layout, planes: Planes) -> None:
    steps, stage, axes = layout.steps, layout.stage, "TZCYXS"
    named = {
        "axes": axes,
        "unit": "um" if steps.keys() - {"T"} else None,
        "spacing": steps.get("Z"),
        "finterval": steps.get("T"),
        "Labels": layout.names * (layout.shape[0] * layout.shape[2]),
        "Info": layout.acquisition and json.dumps(layout.acquisition, indent=2),
    }
    # ImageJ's origin is the pixel at which the coordinates are 0.
    origin = {f"{a.lower()}origin": -at / steps[a] for a, at in stage.items() if a in steps}
    _write(
        path,
        layout,
        planes,
        axes,
        imagej=True,
        # ImageJ has no BigTIFF. Past 4 GB it keeps one directory for all planes.
        truncate=layout.outgrows_classic_tiff,
        resolution=(1 / steps.get("X", 1), 1 / steps.get("Y", 1)),
        metadata={key: value for key, value in named.items() if value} | origin,
    )


def _write(path: Path, layout: Layout, planes: Planes, axes: str, **options: Any) -> None:
    """Lays out an empty file and then fills it, since ImageJ orders its planes differently."""
    import tifffile

    # With every axis spelled out, tifffile takes none for another. Readers drop those of 1.
    shape = tuple(layout.sizes.get(axis, 1) for axis in axes)
    start, _ = tifffile.imwrite(  # type: ignore[misc]
        path,
        shape=shape,
        dtype=layout.dtype,
        byteorder="<",
        photometric="minisblack",
        software=layout.software,
        returnoffset=True,
        **options,
    )
    with path.open("r+b") as file:
        for index, plane in planes:
            number = int(np.ravel_multi_index([index[axis] for axis in axes[:3]], shape[:3]))
            file.seek(start + number * plane.nbytes)
            file.write(plane.data)
