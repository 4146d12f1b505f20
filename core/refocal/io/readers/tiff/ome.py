"""OME-TIFF, in one file or many.

The XML's table of planes is followed here, and a page is looked up only when it is wanted.
tifffile's own series would visit every page of every file first, and zero what is missing.
"""

import bisect
import functools
import math
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.planes import frames_or_planes, lone_planes
from refocal.io.readers import ome_model, xml
from refocal.io.readers.tiff.pages import decoded, reopened
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size, without_thumbnails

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
        metadata=ome_model.sampling(pixels),
        notes=[metadata.DECONVOLVED] if root.get("Creator", "").startswith("Huygens") else [],
    )
    written = np.zeros(shape[:3], bool)
    for run in runs:
        written.reshape(-1)[run.first : run.first + run.length] = True
    found = lone_planes(ome_model.described(found, root, image), written)
    if metadata.is_by_refocal(root.get("Creator", "")):
        return found
    z_um = ome_model.focus(pixels, "T") if sizes["Z"] == 1 else []
    settled = frames_or_planes(found, ome_model.ORIGIN, z_um)
    is_trusted = ome_model.has_unit(pixels) or not z_um
    return settled if is_trusted else replace(settled, metadata=found.metadata)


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
