"""OME-Zarr up to 0.5, at full resolution: one image, a plate, a well or a converted series."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.planes import frames_or_planes
from refocal.io.readers import ome_model, xml
from refocal.io.stored import MOST_PLANE_PIXELS, StoredImage, with_written_optics

ORIGIN = "the OME-Zarr metadata"


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    zarr = library("zarr", "zarr", path)
    # A store object, since zarr would read a name such as "s3://..." as an address.
    root = zarr.open(store=zarr.storage.LocalStore(path, read_only=True), mode="r")
    found = [_image(path, group) for group in _image_groups(root)]
    if not found:
        raise RefocalError(
            f"{path}: has no OME-Zarr metadata. Give the folder of an image or plate."
        )
    companion = path / "OME" / "METADATA.ome.xml"  # What bioformats2raw keeps of the original.
    if companion.is_file():
        model = xml.parse(companion.read_text("utf-8-sig"))
        if len(listed := model.findall("Image")) == len(found):
            pairs = zip(found, listed, strict=True)
            return [ome_model.described(one, model, image) for one, image in pairs]
    return found


def _ome(group: Any) -> dict[str, Any]:
    return dict(group.attrs.get("ome", group.attrs))


def _image_groups(group: Any) -> Iterator[Any]:
    ome = _ome(group)
    if "multiscales" in ome:
        yield group
        return
    listed = ome.get("plate", {}).get("wells") or ome.get("well", {}).get("images") or []
    names = [entry["path"] for entry in listed]
    if "bioformats2raw.layout" in ome and not names:
        names = sorted(filter(str.isdigit, group.group_keys()), key=int)
    for name in names:
        yield from _image_groups(group[name])


def _image(path: Path, group: Any) -> StoredImage:
    ome = _ome(group)
    pyramid = ome["multiscales"][0]
    finest = pyramid["datasets"][0]
    array = group[finest["path"]]
    if "pickle" in repr(array.metadata).lower():
        raise RefocalError(f"{path}: its chunks are pickled, and so can run code. Save it again.")
    if math.prod(array.chunks) > MOST_PLANE_PIXELS:
        raise ValueError(f"it declares an impossible chunk size, {array.chunks}")
    axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    letters = "".join(map(_letter, axes))
    chain = [one for at in (finest, pyramid) for one in at.get("coordinateTransformations", [])]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in chain:
        factor = step.get("scale", 1)
        scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    units = {letter: axis.get("unit") for letter, axis in zip(letters, axes, strict=True)}
    steps, origin = (dict(zip(letters, values, strict=True)) for values in (scale, shift))
    voxel, stage = (
        [metadata.micrometres(values.get(axis), units.get(axis)) for axis in "ZYX"]
        for values in (steps, origin)
    )
    interval = metadata.seconds(steps.get("T"), units.get("T"))
    image = StoredImage(
        letters,
        array.shape,
        array.dtype,
        array.__getitem__,
        name=group.path,
        files=[path],
        metadata=metadata.sampling(ORIGIN, voxel) | metadata.stated(ORIGIN, time_step_s=interval),
        channels=[
            metadata.channel(c.get("label")) for c in ome.get("omero", {}).get("channels", [])
        ],
        stages_um=[stage] if any("translation" in step for step in chain) else (),
    )
    if "refocal" in group.attrs:
        return with_written_optics(image, group.attrs.get("acquisition", {}))
    return frames_or_planes(image, ORIGIN)


def _letter(axis: dict[str, str]) -> str:
    name = axis["name"].upper()
    by_type = {"time": "T", "channel": "C"}.get(axis.get("type", ""), "E")
    return name if name in tuple("TCZYX") else by_type
