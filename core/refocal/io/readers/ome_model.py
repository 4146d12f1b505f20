"""What OME-XML says about an image, whichever format holds its pixels."""

from collections.abc import Mapping
from dataclasses import replace
from xml.etree.ElementTree import Element

from refocal.io import metadata
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.readers import xml
from refocal.io.stored import StoredImage

ORIGIN = "the OME metadata"
_STAGE_UNIT = "reference frame"  # OME's default for a position
_TRANSMITTED = {"BrightField", "Brightfield", "Transmitted", "DIC", "Phase", "Darkfield"}


def described(stored: StoredImage, root: Element, image: Element) -> StoredImage:
    """Adds the optics and the stage. The sampling is left to the format."""
    channels = [_channel(element) for element in image.iterfind("Pixels/Channel")]
    stage = _stage(image)
    return replace(
        stored,
        metadata=stored.metadata | _objective(root, image),
        channels=channels or stored.channels,
        stages_um=[stage] if stage != [None] * 3 else stored.stages_um,
    )


def _length(values: Mapping[str, str], key: str, unit: str = "µm") -> float | None:
    stated = values.get(f"{key}Unit", unit)
    return metadata.micrometres(values.get(key), unit if stated == _STAGE_UNIT else stated)


def _stage(image: Element) -> list[float | None]:
    """The stage's z, y and x at the first plane, or else at the image's label."""
    planes = [plane.attrib for plane in image.iterfind("Pixels/Plane")]
    first = min(planes, key=lambda at: [int(at.get(f"The{a}", 0)) for a in "TZC"], default={})
    label = xml.attributes(image, "StageLabel")
    return [
        _length(first, f"Position{axis}") if f"Position{axis}" in first else _length(label, axis)
        for axis in "ZYX"
    ]


def sampling(pixels: Element) -> Metadata:
    values = pixels.attrib
    voxel = [_length(values, f"PhysicalSize{axis}") for axis in "ZYX"]
    known = metadata.sampling(ORIGIN, voxel, focus(pixels, "Z"))
    travel = known.get("input.travel_um")
    # Planes that are out of order are so in any unit.
    if not has_unit(pixels) and (not travel or metadata.is_ordered(travel.value)):
        known = metadata.sampling(ORIGIN, voxel)
    interval = metadata.seconds(values.get("TimeIncrement"), values.get("TimeIncrementUnit", "s"))
    return known | metadata.stated(ORIGIN, time_step_s=interval)


def has_unit(pixels: Element) -> bool:
    """Whether a position has a unit. One without is trusted only if it fits a stated step."""
    unit = xml.attributes(pixels, "Plane[@PositionZ]").get("PositionZUnit", _STAGE_UNIT)
    return bool(_length(pixels.attrib, "PhysicalSizeZ")) or unit != _STAGE_UNIT


def focus(pixels: Element, axis: str) -> list[float | None]:
    """The positions along Z or T, from the first channel that has them all."""
    other = "T" if axis == "Z" else "Z"
    channels: dict[str | None, dict[int, float]] = {}
    for plane in pixels.iterfind(f"Plane[@The{other}='0']"):
        if (position := _length(plane.attrib, "PositionZ")) is not None:
            channels.setdefault(plane.get("TheC"), {})[int(plane.get(f"The{axis}", 0))] = position
    count = int(pixels.attrib[f"Size{axis}"])
    whole = next((own for own in channels.values() if len(own) == count), None)
    return [whole.get(n) for n in range(count)] if whole else []


def _objective(root: Element, image: Element) -> Metadata:
    settings = xml.attributes(image, "ObjectiveSettings")
    listed = [element.attrib for element in root.iterfind("Instrument/Objective")]
    used = [lens for lens in listed if not settings or lens.get("ID") == settings.get("ID")]
    lens = used[0] if len(used) == 1 else {}
    medium = settings.get("Medium", "Other").replace("Other", "") or lens.get("Immersion", "")
    known = metadata.objective(
        ORIGIN, lens.get("Model", ""), medium, settings.get("RefractiveIndex")
    )
    return known | metadata.stated(
        ORIGIN, na=lens.get("LensNA"), magnification=lens.get("NominalMagnification")
    )


def _channel(element: Element) -> ChannelMetadata:
    values = element.attrib
    modes = {values.get(key) for key in ("AcquisitionMode", "ContrastMethod", "IlluminationType")}
    known = metadata.modality(ORIGIN, values.get("AcquisitionMode")) | metadata.stated(
        ORIGIN,
        emission_nm=metadata.scaled(_length(values, "EmissionWavelength", "nm"), 1e3),
        excitation_nm=metadata.scaled(_length(values, "ExcitationWavelength", "nm"), 1e3),
        physical_pinhole_um=_length(values, "PinholeSize"),
    )
    return metadata.channel(values.get("Name"), known, bool(modes & _TRANSMITTED))
