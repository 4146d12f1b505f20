"""Olympus OIR, with the numbered files in which a long series goes on."""

import functools
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.readers import xml
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size

ORIGIN = "the OIR metadata"
_DECLARED_BYTES = slice(32, 40)


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    oirfile = library("oirfile", "olympus", path)
    file = handles.enter_context(oirfile.OirFile(path))
    members = [Path(name) for name in file.companion_files]
    for member in (path, *members):
        _check_length(member)
    if file.is_linescan:
        raise RefocalError(f"{path}: is a line scan, whose rows are times. Give an image.")
    axes, shape = "".join(file.dims).replace("L", "E"), file.shape
    check_size(axes, shape)
    frames = file.xml_metadata[oirfile.METADATA.FRAMEPROPERTIES]
    is_complete = len(frames) >= math.prod(file.sizes.get(axis, 1) for axis in "TLZ")

    @functools.cache
    def planes() -> Any:
        # The library reads only whole images, so this one waits in a temporary file.
        return file.asarray(out="memmap").reshape(-1, *shape[-2:])

    def plane(number: int) -> Pixels:
        pixels: Pixels = np.asarray(planes()[number])
        if not (is_complete or pixels.any()):  # The library makes up zeros for a missing one.
            raise EOFError(f"plane {number + 1} was never written")
        return pixels

    documents = map(xml.parse, file.xml_metadata.get(oirfile.METADATA.LSMIMAGE, []))
    *_, root = Element("none"), *(one for one in documents if one.tag == "imageProperties")
    steps, units = file.coord_scales, file.coord_units
    voxel = [metadata.micrometres(steps.get(axis), units.get(axis)) for axis in "ZYX"]
    recorded = {channel.get("id") for channel in root.iterfind("imageInfo//channel")}
    image = StoredImage(
        axes,
        shape,
        file.dtype,
        by_plane(plane, shape, file.dtype),
        files=members,
        metadata=metadata.sampling(ORIGIN, voxel)
        | metadata.stated(ORIGIN, time_step_s=metadata.seconds(steps.get("T"), units.get("T")))
        | _objective(root),
        channels=[_channel(root, channel) for channel in file.channels if channel.id in recorded],
        stages_um=[(root.findtext("acquisition//zStagePosition"), None, None)],
    )
    return [image]


def _check_length(path: Path) -> None:
    """Refuses a truncated file, which the library would pad."""
    with path.open("rb") as file:
        declared = int.from_bytes(file.read(_DECLARED_BYTES.stop)[_DECLARED_BYTES], "little")
    if declared > path.stat().st_size:
        raise EOFError(f"{path.name} lacks {declared - path.stat().st_size} of its bytes")


def _objective(root: Element) -> Metadata:
    lens = {entry.tag: entry.text for entry in root.iterfind("acquisition//objectiveLens/*")}
    known = metadata.objective(
        ORIGIN, lens.get("name", ""), lens.get("immersion", ""), lens.get("refraction")
    )
    return known | metadata.stated(
        ORIGIN, na=lens.get("naValue"), magnification=lens.get("magnification")
    )


def _channel(root: Element, channel: Any) -> ChannelMetadata:
    listed = (one for one in root.iterfind("acquisition//channel") if one.get("id") == channel.id)
    settings = next(listed, Element("channel"))
    if settings.findtext("deviceName", "").startswith("TD"):
        return ChannelMetadata(channel.name, transmitted=True)
    used = {laser.text for laser in settings.iterfind("laserDataId")}
    lasers = [
        metadata.number(laser.findtext("wavelength"))
        for laser in root.iterfind("acquisition//imagingMainLaser[@enable='true']")
        if laser.get("id") in used
    ]
    dye = settings.findtext("dyeData/emissionWavelength")
    known = metadata.stated(f"the dye in {ORIGIN}", emission_nm=dye)
    known |= metadata.scanned(ORIGIN, lasers, (channel.start_wavelength, channel.end_wavelength))
    known |= metadata.stated(ORIGIN, physical_pinhole_um=root.findtext(".//pinholeDiameter"))
    return metadata.channel(settings.findtext("dyeName") or channel.name, known)
