"""Leica LIF. Each image of the project, and each tile of a tile scan, is a position."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.readers import xml
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size

ORIGIN = "the LIF metadata"
_AXES = {"M": "P"} | {axis: axis for axis in "TCZYXS"}
_SCANNER = "ATLConfocalSettingDefinition"
_CAMERA = "ATLCameraSettingDefinition"
_SEQUENCE = f".//LDM_Block_Sequential_List/{_SCANNER}"
# What LIGHTNING, THUNDER and HyVolution add to the name of the series that they process.
_PROCESSED = re.compile(r"_(Lng|LVCC|SVCC|ICC|decon(volved)?)(?![a-z])", re.IGNORECASE)


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    file = handles.enter_context(library("liffile", "lif", path).LifFile(path))
    # Lifetime data hang below an image of their intensities.
    found = [image for image in file.images if not image.is_flim and image.ndim > 1]
    for image in found:
        if image.memory_block.offset + image.memory_block.size > path.stat().st_size:
            raise EOFError(f"it ends within the image {image.name}")
    return [_image(image) for image in found]


def _image(image: Any) -> StoredImage:
    axes = "".join(_AXES.get(name, "E") for name in image.dims)
    check_size(axes, image.shape)
    inner = 3 if axes.endswith("S") else 2

    def plane(number: int) -> Pixels:
        index = map(int, np.unravel_index(number, image.shape[:-inner]))
        pixels: Pixels = image.frame(**dict(zip(image.dims, index, strict=False)))
        return pixels

    steps = {
        axis: values[1] - values[0]
        for axis, values in image.coords.items()
        if axis in tuple("TZYX")
    }
    element = image.xml_element.find("Data/Image")
    return StoredImage(
        axes,
        image.shape,
        image.dtype,
        by_plane(plane, image.shape, image.dtype, inner),
        name=image.path,
        metadata=metadata.sampling(
            ORIGIN, [metadata.micrometres(steps.get(axis), "m") for axis in "ZYX"]
        )
        | metadata.stated(ORIGIN, time_step_s=steps.get("T"))
        | _objective(element),
        channels=_scanned_channels(element) or _camera_channels(element),
        notes=[metadata.DECONVOLVED] if _PROCESSED.search(image.path) else [],
        stages_um=_stages(element),
    )


def _stages(image: Element) -> list[list[float | None]]:
    """The stage's z, y and x for each tile. Outside a tile scan, z may be either of two drives."""
    tiles = [
        [tile.get(f"Pos{axis}") for axis in "ZYX"]
        for tile in image.iterfind("Attachment[@Name='TileScanInfo']/Tile")
    ]
    settings = xml.attributes(image, "Attachment/*[@StagePosX]")
    stages = tiles or [[None, settings.get("StagePosY"), settings.get("StagePosX")]]
    return [[metadata.micrometres(at, "m") for at in stage] for stage in stages]


def _objective(image: Element) -> Metadata:
    scanner, camera = (xml.attributes(image, f"Attachment/{tag}") for tag in (_SCANNER, _CAMERA))
    # LAS AF, before LAS X, kept a flat list of records.
    records = {
        record.get("Attribute"): record.get("Variant")
        for record in image.iterfind(".//FilterSettingRecord")
    }
    values: dict[Any, Any] = scanner or camera or records
    name = values.get("ObjectiveName", values.get("Objective", ""))
    return (
        metadata.modality(ORIGIN, "confocal" if scanner else "widefield" if camera else "")
        | _special_modality(image, None)
        | metadata.objective(
            ORIGIN, name, values.get("Immersion", ""), values.get("RefractionIndex")
        )
        | metadata.stated(
            ORIGIN, na=values.get("NumericalAperture"), magnification=values.get("Magnification")
        )
    )


def _special_modality(image: Element, scan: Element | None) -> Metadata:
    """Detects STED or a light sheet, even in a sequence that also has confocal scans."""
    depleted = [one for one in image.iterfind(_SEQUENCE) if one.get("IsSTEDActive") == "1"]
    main = xml.attributes(image, f"Attachment/{_SCANNER}")
    if (scan is None or scan in depleted) if depleted else main.get("IsSTEDActive") == "1":
        return metadata.modality(ORIGIN, "STED")
    source = xml.attributes(image, "Attachment[@Name='HardwareSetting']").get("DataSourceTypeName")
    return {
        key: entry for key, entry in metadata.modality(ORIGIN, source).items() if not entry.value
    }


def _scanned_channels(image: Element) -> list[ChannelMetadata]:
    """The channels' metadata: one for each active detector of each scan in a sequence."""
    main = image.find(f"Attachment/{_SCANNER}")
    if main is None:
        return []
    return [
        _scanned_channel(main, scan, detector, _special_modality(image, scan))
        for scan in image.findall(_SEQUENCE) or [main]
        for detector in scan.iterfind("DetectorList/Detector[@IsActive='1']")
    ]


def _scanned_channel(
    main: Element, scan: Element, detector: Element, special: Metadata
) -> ChannelMetadata:
    if detector.get("ScanType") == "TLD" or "Trans" in detector.get("Name", ""):
        return ChannelMetadata(detector.get("Name", ""), transmitted=True)
    bands = [*scan.iter("MultiBand"), *main.iter("MultiBand")]
    band = next((b.attrib for b in bands if b.get("Channel") == detector.get("Channel")), {})
    lasers = [
        metadata.number(line.get("LaserLine"))
        for line in scan.iter("LaserLineSetting")
        if metadata.number(line.get("IntensityDev"))
    ]
    known = metadata.scanned(ORIGIN, lasers, (band.get("LeftWorld"), band.get("RightWorld")))
    known |= special
    settings = main.attrib | scan.attrib
    size = metadata.number(settings.get("PinholeAiry"))
    quoted_nm = metadata.number(settings.get("EmissionWavelengthForPinholeAiryCalculation")) or 580
    if size:
        emission = known.get("microscope.emission_nm")
        origin = f"{size:.4g} Airy units at {quoted_nm:g} nm in {ORIGIN}"
        known |= metadata.stated(
            origin, pinhole_au=size * (quoted_nm / emission.value if emission else 1)
        )
    return metadata.channel(
        band.get("DyeName", "").rpartition("/")[2] or detector.get("Name"), known
    )


def _camera_channels(image: Element) -> list[ChannelMetadata]:
    return [
        metadata.channel(
            channel.get("UserDefName") or channel.get("FluoCubeName"),
            metadata.stated(ORIGIN, emission_nm=channel.get("EmissionWavelength"))
            | metadata.modality(ORIGIN, channel.get("ContrastingMethodName")),
            channel.get("ContrastingMethodName", "").startswith("TL"),
        )
        for channel in image.iterfind(f"Attachment/{_CAMERA}//WideFieldChannelInfo")
    ]
