"""Zeiss CZI. Each scene is a position, with the tiles of a mosaic put together."""

import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata, MetadataValue
from refocal.io.planes import lone_planes
from refocal.io.readers import xml
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size
from refocal.model.geometry import Skew

ORIGIN = "the CZI metadata"
_EXTRA_AXES = "RIHVB"  # rotation, illumination, phase, view, block
_PLANE_AXES = f"{_EXTRA_AXES}TCZ"

type _Tiles = dict[tuple[int, ...], list[Any]]
"""The directory entries of each plane of a scene, by the plane's place on `_PLANE_AXES`."""


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    czifile = library("czifile", "czi", path)
    file = handles.enter_context(czifile.CziFile(path))
    file.set_lock(True)
    if not file.header.directory_position:  # The library would pass off what it finds as all.
        raise EOFError("it has no directory of its planes")
    root = xml.parse(file.metadata())
    scenes: dict[int, _Tiles] = defaultdict(lambda: defaultdict(list))
    # Where the tiles of a mosaic overlap, the one with the highest index lies on top.
    for tile in sorted(file.subblock_directory, key=lambda tile: tile.mosaic_index):
        if not tile.is_pyramid:
            start = dict(zip(tile.dims, tile.start, strict=True))
            scenes[tile.scene_index][tuple(start.get(axis, 0) for axis in _PLANE_AXES)].append(tile)
    names = {scene.get("Index"): scene.get("Name") for scene in root.iterfind(".//Scenes/Scene")}
    description = root.find("Metadata/Information/Image")
    description = Element("Image") if description is None else description
    _refuse_raw_phases(path, description, set().union(*scenes.values()))
    processed = (
        root.find(".//Processing//DeconvolutionType"),
        root.find(".//Processing/Deconvolution"),
    )
    channels = [_channel(one) for one in description.iterfind("Dimensions/Channels/Channel")]
    notes = [metadata.DECONVOLVED for step in processed if step is not None]
    return [
        replace(
            _scene(czifile, file, scenes[scene], channels, notes),
            name="" if scene < 0 else names.get(str(scene)) or f"scene {scene + 1}",
            metadata=_sampling(root, description) | _objective(root, description),
            stages_um=[_stage(file, root, scene, scenes[scene])],
        )
        for scene in sorted(scenes)
    ]


def _refuse_raw_phases(path: Path, image: Element, planes: set[tuple[int, ...]]) -> None:
    """Refuses raw SIM, Apotome and Airyscan data, which no `input.axes` can make usable."""
    count = len({plane[_EXTRA_AXES.index("H")] for plane in planes})
    if count < 2:
        return
    kinds = " ".join(kind.text or "" for kind in image.iterfind(".//ChannelType"))
    if "airyscan" in kinds.lower() or image.find(".//AiryscanSettings") is not None:
        raise RefocalError(
            f"{path}: is raw Airyscan data, with {count} detector elements for each plane. "
            "Export ZEN's Airyscan Processing of it, which is already deconvolved, or the sum of "
            "the elements, which can be restored as a confocal stack."
        )
    raise RefocalError(
        f"{path}: has {count} phases for each plane, as raw SIM, Apotome or Airyscan data do. "
        "Process it in ZEN, and export the result with one image for each plane."
    )


def _scene(
    czifile: Any, file: Any, planes: _Tiles, channels: list[ChannelMetadata], notes: list[str]
) -> StoredImage:
    every = tuple(tile for tiles in planes.values() for tile in tiles)
    area = _, _, width, height = czifile.CziImage(file, every).bbox
    spans = [range(min(values), max(values) + 1) for values in zip(*planes, strict=True)]
    kinds = {tile.pixel_type for tile in every}
    dtype = np.result_type(*(kind.dtype for kind in kinds))
    shape = (*map(len, spans), height, width, max(kind.samples for kind in kinds))

    def plane(number: int) -> Pixels:
        indices = np.unravel_index(number, shape[:-3])
        coordinates = tuple(span[index] for span, index in zip(spans, indices, strict=True))
        tiles = tuple(planes.get(coordinates, ()))
        stored = {tile.read_segment_data(file).SID for tile in tiles}
        if stored != {"ZISRAWSUBBLOCK"}:  # The library would paint it black.
            named = dict(zip(_PLANE_AXES, coordinates, strict=True))
            raise EOFError("the plane at time {T}, channel {C}, z {Z} is missing".format(**named))
        pixels: Pixels = czifile.CziImage(file, tiles, roi=area).asarray(maxworkers=1)
        return pixels

    axes = "E" * len(_EXTRA_AXES) + "TCZYXS"
    check_size(axes, shape)
    written = np.zeros(shape[:-3], bool)
    written[tuple(np.subtract(list(planes), [span.start for span in spans]).T)] = True
    fetch = by_plane(plane, shape, dtype, 3)
    return lone_planes(
        StoredImage(axes, shape, dtype, fetch, channels=channels, notes=notes), written
    )


def _stage(file: Any, root: Element, scene: int, planes: _Tiles) -> list[object]:
    """The stage's z, y and x. For a mosaic, where it would be for a tile in the top left corner."""
    first, every = planes[min(planes)][0], [tile for tiles in planes.values() for tile in tiles]
    segment = first.read_segment_data(file)
    text = segment.metadata() if segment.SID == "ZISRAWSUBBLOCK" else ""
    tags = dict(re.findall(r"<(\w+)Position>([^<]*)", text or ""))
    stage: list[object] = [tags.get("Focus")]
    for axis in "YX":
        starts = [tile.start[tile.dims.index(axis)] for tile in (first, *every)]
        size = root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value")
        inset = (starts[0] - min(starts)) * (metadata.micrometres(size, "m") or 0)
        at = metadata.number(tags.get(f"Stage{axis}"))
        stage.append(None if at is None else at - inset)
    listed = xml.attributes(root, f".//Scenes/Scene[@Index='{max(scene, 0)}']/Positions/Position")
    return [listed.get(axis) for axis in "ZYX"] if stage[2] is None else stage


def _numbers(parent: Element, path: str) -> list[float | None]:
    return [metadata.number(word) for word in parent.findtext(path, "").split()]


def _sampling(root: Element, image: Element) -> Metadata:
    metres = [root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "ZYX"]
    voxel = [metadata.micrometres(size, "m") for size in metres]
    interval: object = image.findtext("Dimensions/T/Positions/Interval/Increment")
    times = _numbers(image, "Dimensions/T/Positions/List/Offsets")
    if len(times) > 1:
        interval = ((times[-1] or 0) - (times[0] or 0)) / (len(times) - 1)
    offsets = _numbers(image, "Dimensions/Z/Positions/List/Offsets")
    sampling = metadata.sampling(ORIGIN, voxel, offsets)
    return sampling | metadata.stated(ORIGIN, time_step_s=interval) | _skew(image)


def _skew(image: Element) -> Metadata:
    """The skew of a raw lattice stack. ZEN counts its 60 degrees from the optical axis."""
    if image.findtext("Dimensions/Z/ZAxisShear") != "Skew60":
        return {}
    return {"input.skew": MetadataValue(Skew(angle_deg=30, along="y"), ORIGIN)}


def _objective(root: Element, image: Element) -> Metadata:
    wanted = xml.attributes(image, "ObjectiveSettings/ObjectiveRef").get("Id")
    listed = root.findall("Metadata/Information/Instrument/Objectives/Objective")
    used = [lens for lens in listed if wanted in (None, lens.get("Id"))]
    lens = used[0] if len(used) == 1 else Element("Objective")
    medium = image.findtext("ObjectiveSettings/Medium") or lens.findtext("Immersion", "")
    name = lens.get("Name") or lens.findtext("Manufacturer/Model", "")
    index = image.findtext("ObjectiveSettings/RefractiveIndex")
    known = metadata.objective(
        ORIGIN, name, medium, index or lens.findtext("ImmersionRefractiveIndex")
    )
    return known | metadata.stated(
        ORIGIN, na=lens.findtext("LensNA"), magnification=lens.findtext("NominalMagnification")
    )


def _channel(channel: Element) -> ChannelMetadata:
    modes = [channel.findtext(tag) for tag in ("AcquisitionMode", "ChannelType")]
    known = metadata.modality(ORIGIN, modes) | metadata.stated(
        ORIGIN,
        emission_nm=channel.findtext("EmissionWavelength"),
        excitation_nm=channel.findtext("ExcitationWavelength"),
        pinhole_au=channel.findtext("PinholeSizeAiry"),
    )
    transmitted = channel.findtext("IlluminationType") == "Transmitted"
    return metadata.channel(channel.get("Name"), known, transmitted)
