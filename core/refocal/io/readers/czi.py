"""Zeiss CZI. Each scene is a position, with the tiles of a mosaic put together."""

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
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.planes import lone_planes
from refocal.io.readers import xml
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size

ORIGIN = "the CZI metadata"
_PIXELS = {
    "Gray8": ("u1", 1),
    "Gray16": ("u2", 1),
    "Gray32Float": ("f4", 1),
    "Bgr24": ("u1", 3),
    "Bgr48": ("u2", 3),
    "Bgr96Float": ("f4", 3),
}
_EXTRA_AXES = "RIHVB"  # rotation, illumination, phase, view, block


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    czi = library("pylibCZIrw.czi", "czi", path)
    file = handles.enter_context(czi.open_czi(str(path.absolute())))
    root = xml.parse(file.raw_metadata)
    scenes: dict[int | None, set[tuple[int, ...]]] = defaultdict(set)

    def enter(_: int, block: Any) -> bool:
        index = block.coordinate.to_dict()
        scenes[index.get("S")].add(tuple(index.get(axis, 0) for axis in f"{_EXTRA_AXES}TCZ"))
        return True

    file.enumerate_subblocks_subset(enter, only_layer0=True)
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
            _scene(file, scene, scenes[scene], channels, notes),
            name="" if scene is None else names.get(str(scene)) or f"scene {scene + 1}",
            metadata=_sampling(root, description) | _objective(root, description),
        )
        for scene in sorted(scenes, key=lambda scene: scene or 0)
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
    file: Any,
    scene: int | None,
    planes: set[tuple[int, ...]],
    channels: list[ChannelMetadata],
    notes: list[str],
) -> StoredImage:
    if scene is None:
        area = file.total_bounding_rectangle_no_pyramid
    else:
        area = file.scenes_bounding_rectangle_no_pyramid[scene]
    spans = [range(min(values), max(values) + 1) for values in zip(*planes, strict=True)]
    kinds = {file.get_channel_pixel_type(c) for c in {plane[-2] for plane in planes}}
    kind = max(kinds, key=list(_PIXELS).index)
    dtype, samples = _PIXELS[kind]
    shape = (*map(len, spans), area.h, area.w, samples)

    def plane(number: int) -> Pixels:
        indices = np.unravel_index(number, shape[:-3])
        coordinates = tuple(span[index] for span, index in zip(spans, indices, strict=True))
        named = dict(zip(f"{_EXTRA_AXES}TCZ", coordinates, strict=True))
        if coordinates not in planes:  # The library would paint it black.
            raise EOFError("the plane at time {T}, channel {C}, z {Z} is missing".format(**named))
        pixels: Pixels = file.read(roi=area, plane=named, scene=scene)
        return pixels[..., ::-1]

    axes = "E" * len(_EXTRA_AXES) + "TCZYXS"
    check_size(axes, shape)
    written = np.zeros(shape[:-3], bool)
    written[tuple(np.subtract(list(planes), [span.start for span in spans]).T)] = True
    fetch = by_plane(plane, shape, dtype, 3)
    return lone_planes(
        StoredImage(axes, shape, dtype, fetch, channels=channels, notes=notes), written
    )


def _numbers(parent: Element, path: str) -> list[float | None]:
    return [metadata.number(word) for word in parent.findtext(path, "").split()]


def _sampling(root: Element, image: Element) -> Metadata:
    metres = [root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "ZYX"]
    voxel = [metadata.micrometres(size, "m") for size in metres]
    interval: object = image.findtext("Dimensions/T/Positions/Interval/Increment")
    times = _numbers(image, "Dimensions/T/Positions/List/Offsets")
    if len(times) > 1:
        interval = ((times[-1] or 0) - (times[0] or 0)) / (len(times) - 1)
    return metadata.sampling(
        ORIGIN, voxel, _numbers(image, "Dimensions/Z/Positions/List/Offsets")
    ) | metadata.stated(ORIGIN, time_step_s=interval)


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
