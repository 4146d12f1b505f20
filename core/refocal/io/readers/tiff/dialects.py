"""What each dialect of TIFF says about its recording."""

import json
import math
import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from refocal.io import metadata
from refocal.io.metadata import ChannelMetadata, Metadata, MetadataValue
from refocal.io.readers import xml
from refocal.io.readers.tiff.pages import reopened
from refocal.io.stored import StoredImage, with_written_optics

_RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "um"}  # Inches are what software writes for unknown.
_LONGEST_TRAVEL_UM = 3e5


def described(image: StoredImage, tiff: Any) -> StoredImage:
    # Several dialects also carry an ImageJ header, which says less.
    if tiff.is_lsm:
        return _lsm(image, tiff.lsm_metadata)
    if tiff.is_mmstack or tiff.is_ndtiff:
        return _micro_manager(image, tiff)
    if tiff.is_metaseries:
        return _metaseries(image, tiff)
    if tiff.is_stk:
        return _stk(image, tiff.stk_metadata)
    if tiff.is_imagej:
        image = _imagej(image, tiff.pages.first, tiff.imagej_metadata, "the ImageJ calibration")
        info = tiff.imagej_metadata.get("Info")
        is_own = info and metadata.is_by_refocal(tiff.pages.first.software)
        return with_written_optics(image, json.loads(info)) if is_own else image
    page = tiff.pages.first
    values = (tiff.shaped_metadata or [{}])[0]
    if unit := _RESOLUTION_UNITS.get(page.resolutionunit):
        values = values | {"unit": unit, "zunit": values.get("unit")}
    return _imagej(image, page, values, "the TIFF resolution tags")


def _imagej(image: StoredImage, page: Any, values: dict[str, Any], origin: str) -> StoredImage:
    """ImageJ's calibration. Its free text is ignored, as cropping and scaling leave that stale."""
    unit = values.get("unit")
    per_unit = page.resolution if "XResolution" in page.tags else (0, 0)
    width, height = (1 / count if count else None for count in per_unit)
    voxel = (
        metadata.micrometres(values.get("spacing"), values.get("zunit", unit)),
        metadata.micrometres(height, values.get("yunit", unit)),
        metadata.micrometres(width, unit),
    )
    interval = metadata.seconds(values.get("finterval"), values.get("tunit", "s"))
    # ImageJ's origin is the pixel at which the coordinates are 0.
    stage = [
        metadata.scaled(values.get(f"{axis}origin"), size and -size)
        for axis, size in zip("zyx", voxel, strict=True)
    ]
    labels = values.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else labels
    names = labels[: image.size("C")]
    # Labels are those of planes. They name channels only if they repeat with them.
    repeat = names and labels == names * (len(labels) // len(names))
    return replace(
        image,
        metadata=metadata.sampling(origin, voxel) | metadata.stated(origin, time_step_s=interval),
        channels=[metadata.channel(name.partition("\n")[0]) for name in names] if repeat else (),
        stages_um=[stage],
    )


def _micro_manager(image: StoredImage, tiff: Any) -> StoredImage:
    origin = "the Micro-Manager metadata"
    summary = tiff.micromanager_metadata.get("Summary", {})
    values = summary | (tiff.pages.first.tags.valueof("MicroManagerMetadata") or {})
    pixel = values.get("PixelSizeUm") or values.get("PixelSize_um")
    interval = metadata.seconds(summary.get("Interval_ms", summary.get("WaitInterval")), "ms")
    # Hamamatsu's property. Other cameras' "Offset" may be an amplifier's setting, not counts.
    camera = values.get("Camera") or values.get("Core-Camera")
    offset = values.get(f"{camera}-CONVERSION FACTOR OFFSET")
    offset = offset.get("PropVal") if isinstance(offset, dict) else offset
    points = summary.get("StagePositions") or summary.get("InitialPositionList") or []
    return replace(
        image,
        metadata=metadata.sampling(origin, (summary.get("z-step_um"), pixel, pixel))
        | metadata.stated(origin, time_step_s=interval, offset=offset),
        channels=[metadata.channel(name) for name in summary.get("ChNames") or []],
        files=[*image.files, *Path(tiff.filehandle.dirname).glob("NDTiff.index")],
        position_names=[str(point.get("Label", point.get("label", ""))) for point in points],
        stages_um=[_micro_manager_stage(page) for page in _first_pages(image, tiff.series[0])],
    )


def _first_pages(image: StoredImage, series: Any) -> list[Any]:
    """The first page of each position, or None for one that was never reached."""
    leading = image.shape[: -series.keyframe.ndim]
    stride = math.prod(leading[image.axes.index("P") + 1 :]) if "P" in image.axes else 0
    return [series[n * stride] for n in range(image.size("P"))]


def _micro_manager_stage(page: Any) -> list[object]:
    if page is None:
        return [None] * 3
    with reopened(page.parent) if page.parent.filehandle.closed else nullcontext():
        # NDTiff's index gives only the pixels, so its pages are found by their number.
        page = page.parent.pages.get(page.index, aspage=True) if page.is_virtual else page.aspage()
        values = page.tags.valueof("MicroManagerMetadata") or {}
    return [values.get(f"{axis}PositionUm") for axis in "ZYX"]


def with_summary(image: StoredImage, folder: Path) -> StoredImage:
    """Adds the metadata of the text file that Micro-Manager saves beside single planes."""
    file = folder / "metadata.txt"
    if not file.is_file():
        return image
    # Only the summary is parsed, as the rest is long, and unfinished if the run was stopped.
    text = file.read_text("utf-8", "replace").partition('"Summary"')[2].lstrip(": \t\r\n")
    try:
        summary = json.JSONDecoder().raw_decode(text)[0]
    except ValueError:
        return image
    voxel, pixel = image.metadata.get("input.voxel_um"), summary.get("PixelSize_um")
    pixels = voxel.value[1:] if voxel and all(voxel.value[1:]) else (pixel, pixel)
    step = summary.get("z-step_um") if image.size("Z") > 1 else None
    known = metadata.sampling(file.name, (step, *pixels))
    known |= metadata.stated(
        file.name, time_step_s=metadata.seconds(summary.get("Interval_ms"), "ms")
    )
    found = [re.search(rf'"{axis}PositionUm": *"?([-+.\deE]+)', text) for axis in "ZYX"]
    stages = [[match and match[1] for match in found]] if any(found) else image.stages_um
    return replace(image, metadata=image.metadata | known, stages_um=stages)


def _lsm(image: StoredImage, values: dict[str, Any]) -> StoredImage:
    origin = "the LSM metadata"
    scan = values.get("ScanInformation", {})
    tracks = [track for track in scan.get("Tracks", []) if track.get("Acquire")]
    detectors = [
        (track, detector)
        for track in tracks
        for detector in track.get("DetectionChannels", [])
        if detector.get("Acquire")
    ]
    voxel = [metadata.micrometres(values.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"]
    listed = max((values.get(key, ()) for key in ("Positions", "TilePositions")), key=len)
    return replace(
        image,
        metadata=metadata.sampling(origin, voxel)
        | metadata.objective(origin, scan.get("Objective", ""))
        | metadata.stated(origin, time_step_s=values.get("TimeIntervall")),
        channels=[_lsm_channel(origin, track, detector) for track, detector in detectors],
        stages_um=[[metadata.micrometres(at, "m") for at in xyz[::-1]] for xyz in listed],
    )


def _lsm_channel(origin: str, track: dict[str, Any], detector: dict[str, Any]) -> ChannelMetadata:
    band = [detector.get(f"SpiWavelength{end}") for end in ("Start", "Stop")]
    if passband := re.search(r"BP ?(\d{3})-(\d{3})", detector.get("FilterName", "")):
        band = list(passband.groups())
    lasers = [one["Wavelength"] for one in track.get("IlluminationChannels", []) if one["Aquire"]]
    known = metadata.scanned(origin, lasers, band)
    known |= metadata.stated(origin, physical_pinhole_um=detector.get("PinholeDiameter"))
    return metadata.channel(detector.get("DyeName") or detector.get("ChannelName"), known)


def _properties(page: Any) -> dict[str, str]:
    root = xml.parse(page.description)
    return {item.attrib["id"]: item.get("value", "") for item in root.iterfind(".//*[@id]")}


def _metaseries(image: StoredImage, tiff: Any) -> StoredImage:
    origin = "the MetaMorph metadata"
    values = _properties(tiff.pages.first)
    calibrated = values.get("spatial-calibration-state") == "on"
    unit = values.get("spatial-calibration-units") if calibrated else None
    pixel = [metadata.micrometres(values.get(f"spatial-calibration-{axis}"), unit) for axis in "yx"]
    pages = [tiff.pages.get(n, aspage=True) for n in range(len(tiff.pages))]
    z_um = [metadata.number(_properties(page).get("z-position")) for page in pages]
    disk = values.get("IXConfocal Module Disk", "").partition(" ")[0].upper()
    known: Metadata = (
        metadata.sampling(origin, (None, *pixel), z_um)
        | metadata.objective(origin, values.get("_MagSetting_", ""), index=values.get("_MagRI_"))
        | metadata.stated(origin, na=values.get("_MagNA_"))
        | metadata.stated(origin, emission_nm=values.get("wavelength"))
    )
    if name := {"IN": "spinning-disk", "OUT": "widefield"}.get(disk):
        known["microscope.name"] = MetadataValue(name, origin)
    if size := re.search(r"(\d+) um pinhole", values.get("IXConfocal Module Disk", "")):
        known |= metadata.stated(origin, physical_pinhole_um=size[1])
    return replace(
        image,
        name=values.get("stage-label", ""),
        metadata=known,
        channels=[metadata.channel(values.get("_IllumSetting_") or values.get("image-name"))],
        stages_um=[(z_um[0], values.get("stage-position-y"), values.get("stage-position-x"))],
        stage_z_um=z_um[0],
    )


def _stk(image: StoredImage, values: dict[str, Any]) -> StoredImage:
    unit = values.get("CalibrationUnits") if values.get("SpatialCalibration") else None
    pixel = [metadata.micrometres(values.get(f"{axis}Calibration"), unit) for axis in "YX"]
    step = next(iter(values.get("ZDistance", [])), None)
    x, y = next(iter(values.get("StagePosition", [])), (math.nan, math.nan))
    stage = next(iter(values.get("AbsoluteZ", [])), math.nan), y, x
    return replace(
        image,
        metadata=metadata.sampling("the MetaMorph metadata", (step, *pixel)),
        # tifffile reads these as unsigned, so that a negative one comes out huge.
        stages_um=[[at if at < _LONGEST_TRAVEL_UM else None for at in stage]],
    )
