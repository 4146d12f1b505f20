"""OME-TIFF, in one file or many.

The XML's table of planes is followed here, and a page is looked up only when it is wanted.
tifffile's own series would visit every page of every file first, and zero what is missing.
"""

import bisect
import functools
import math
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.planes import frames_or_planes, lone_planes
from refocal.io.readers import xml
from refocal.io.readers.tiff_pages import decoded, reopened
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size, without_thumbnails

ORIGIN = "the OME metadata"
_STAGE_UNIT = "reference frame"  # OME's default for a position
_TRANSMITTED = {"BrightField", "Brightfield", "Transmitted", "DIC", "Phase", "Darkfield"}
_Locate = Callable[[str | None, str | None], Path]
"""Finds a member file by its UUID and its name, of which either may be missing."""


class _Run(NamedTuple):
    """Consecutive planes that are consecutive pages of one file."""

    first: int
    length: int
    file: Path
    page: int


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    """The images that a companion file describes."""
    return _images(xml.parse(path.read_text("utf-8-sig")), path)


def embedded(path: Path, tiff: Any) -> list[StoredImage]:
    """The images that the OME-XML in any TIFF of the set describes."""
    root = xml.parse(tiff.ome_metadata)
    if name := xml.attributes(root, "BinaryOnly").get("MetadataFile"):
        path = _member(path, name)
        if _is_companion(path):
            return images(path, ExitStack())
        with tifffile.TiffFile(path) as master:
            root = xml.parse(master.ome_metadata or "")
    return _images(root, path)


def _is_companion(path: Path) -> bool:
    return path.suffix.lower() in (".ome", ".xml")


def _member(beside: Path, name: str) -> Path:
    """The path of a member file, which has to lie in the set's own folder or below."""
    relative = PureWindowsPath(name)
    path = beside.parent.joinpath(*relative.parts)
    if relative.anchor or ".." in relative.parts or not path.is_file():
        raise RefocalError(
            f"{beside}: is part of a set, of which {name} is not in the same folder. "
            "Keep all the files together, under their original names."
        )
    return path


def _by_uuid(folder: Path) -> dict[str, Path]:
    """Finds member files by UUID, for a set that does not give their names."""
    found: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() not in (".tif", ".tiff", ".btf", ".tf2", ".tf8"):
            continue
        # A neighbour that cannot be read matters only if it is then missed.
        with suppress(Exception), tifffile.TiffFile(file) as tiff:
            if uuid := re.search(r"<(?:\w+:)?OME\b[^>]*\sUUID=.([^\"']+)", tiff.ome_metadata or ""):
                found.setdefault(uuid[1], file)
    return found


def _images(root: Element, path: Path) -> list[StoredImage]:
    if any(element.tag.startswith("ModuloAlong") for element in root.iter()):
        raise RefocalError(
            f"{path}: folds an extra axis (lifetime, angle or phase) into z, time or channels. "
            "Export one value of that axis."
        )

    @functools.lru_cache(maxsize=256)
    def member(file: Path) -> Any:
        with tifffile.TiffFile(file) as tiff:
            return tiff

    # The file with the XML may have been renamed since. Its UUID has not.
    named = {uuid.text: uuid.get("FileName") for uuid in root.iterfind(".//TiffData/UUID")}
    identity = root.get("UUID") or (next(iter(named)) if len(named) == 1 else "")
    own_name = None if _is_companion(path) else named.get(identity)

    @functools.cache
    def neighbours() -> dict[str, Path]:
        return _by_uuid(path.parent)

    @functools.cache
    def locate(uuid: str | None, name: str | None) -> Path:
        if name:
            return path if name == own_name else _member(path, name)
        if not uuid or (uuid.strip() == identity and not _is_companion(path)):
            return path
        if uuid.strip() not in neighbours():
            raise RefocalError(
                f"{path}: is part of a set, of which the file with the UUID {uuid} is not in the "
                "same folder. Keep all the files together."
            )
        return neighbours()[uuid.strip()]

    found = [
        _image(root, image, path, locate, member)
        for image in root.iterfind("Image")
        if image.find("Pixels/TiffData") is not None
    ]
    return without_thumbnails(found)


def _image(
    root: Element,
    image: Element,
    path: Path,
    locate: _Locate,
    member: Callable[[Path], Any],
) -> StoredImage:
    pixels = image.findall("Pixels")[0]
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes + "YX"}
    check_size("".join(sizes), list(sizes.values()))
    samples = int(xml.attributes(pixels, "Channel").get("SamplesPerPixel", 1))
    sizes["C"] = max(sizes["C"] // samples, 1)
    runs = _runs(pixels, {axis: sizes[axis] for axis in axes}, locate)

    def page(number: int) -> Any:
        run = runs[bisect.bisect(runs, number, key=lambda run: run.first) - 1]
        if not 0 <= number - run.first < run.length:
            raise EOFError(f"plane {number + 1} was never written")
        tiff = member(run.file)
        with reopened(tiff):
            try:
                return tiff.pages[run.page + number - run.first]
            except IndexError:
                raise EOFError(f"plane {number + 1} is missing from {run.file.name}") from None

    def plane(number: int) -> Pixels:
        return decoded(page(number))

    first = page(runs[0].first)
    if (first.imagelength, first.imagewidth) != (sizes["Y"], sizes["X"]):
        raise ValueError(f"its pages, {first.shape}, are not of the size that it declares")
    shape = (*(sizes[axis] for axis in axes), *first.shape)
    page_axes = first.axes.replace("S", "C") if first.photometric == 1 else first.axes
    found = StoredImage(
        axes + page_axes,
        shape,
        first.dtype,
        by_plane(plane, shape, first.dtype, first.ndim),
        name=image.get("Name", ""),
        files=list(dict.fromkeys([path, *(run.file for run in runs)])),
        metadata=_sampling(pixels) | _objective(root, image),
        channels=[_channel(element) for element in pixels.iterfind("Channel")],
        notes=[metadata.DECONVOLVED] if root.get("Creator", "").startswith("Huygens") else [],
        stages_um=[_stage(image)],
    )
    written = np.zeros(shape[:3], bool)
    for run in runs:
        written.reshape(-1)[run.first : run.first + run.length] = True
    found = lone_planes(found, written)
    if metadata.is_by_refocal(root.get("Creator", "")):
        return found
    z_um = _focus(pixels, "T") if sizes["Z"] == 1 else []
    settled = frames_or_planes(found, ORIGIN, z_um)
    return settled if _has_unit(pixels) or not z_um else replace(settled, metadata=found.metadata)


def _runs(pixels: Element, sizes: dict[str, int], locate: _Locate) -> list[_Run]:
    runs = []
    for data in pixels.iterfind("TiffData"):
        first = 0
        for axis, size in sizes.items():
            first = first * size + int(data.get(f"First{axis}", 0))
        default = 1 if "IFD" in data.attrib else math.prod(sizes.values())
        length = int(data.get("PlaneCount", data.get("NumPlanes", default)))
        file = locate(data.findtext("UUID"), xml.attributes(data, "UUID").get("FileName"))
        if length > 0:
            runs.append(_Run(first, length, file, abs(int(data.get("IFD", 0)))))
    return sorted(runs)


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


def _sampling(pixels: Element) -> Metadata:
    values = pixels.attrib
    voxel = [_length(values, f"PhysicalSize{axis}") for axis in "ZYX"]
    known = metadata.sampling(ORIGIN, voxel, _focus(pixels, "Z"))
    travel = known.get("input.travel_um")
    # Planes that are out of order are so in any unit.
    if not _has_unit(pixels) and (not travel or metadata.is_ordered(travel.value)):
        known = metadata.sampling(ORIGIN, voxel)
    interval = metadata.seconds(values.get("TimeIncrement"), values.get("TimeIncrementUnit", "s"))
    return known | metadata.stated(ORIGIN, time_step_s=interval)


def _has_unit(pixels: Element) -> bool:
    """Whether a position has a unit. One without is trusted only if it fits a stated step."""
    unit = xml.attributes(pixels, "Plane[@PositionZ]").get("PositionZUnit", _STAGE_UNIT)
    return bool(_length(pixels.attrib, "PhysicalSizeZ")) or unit != _STAGE_UNIT


def _focus(pixels: Element, axis: str) -> list[float | None]:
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
