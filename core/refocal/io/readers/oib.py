"""Olympus FluoView: OIB, and OIF with its folder. Both hold a TIFF and settings for each plane."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size

ORIGIN = "the FluoView settings"
_UNSET = 9999
# As in "UPLSAPO 60X O NA:1.35". In that series, a lens without such a letter is a dry one.
_MEDIA = {r"\dX ?O\d?\b": "oil", r"^U?PL[A-Z]+ ?\d+X\d? NA:0\.": "dry"}


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    oiffile = library("oiffile", "olympus", path)
    file = handles.enter_context(oiffile.OifFile(path))
    if not file.axes.endswith("YX"):
        raise RefocalError(f"{path}: is a line scan along {file.axes}. Give an image.")
    series = file.series[0]
    names = dict(zip(map(tuple, series.indices), series, strict=True))
    axes = "".join(axis if axis in "TCZ" else "E" for axis in series.axes) + "YX"
    shape = (*series.shape, *file.shape[-2:])
    check_size(axes, shape)

    def plane(number: int) -> Pixels:
        index = tuple(map(int, np.unravel_index(number, series.shape)))
        if index not in names:
            raise EOFError(f"plane {number + 1} is missing")
        pixels: Pixels = file.asarray(names[index])
        return pixels

    name = names[min(names)].removesuffix(".tif") + ".pty"
    with file.open_file(name) as stream:
        first = oiffile.SettingsFile(stream, name=name)
    optics, main = first.get("Acquisition Parameters Common", {}), file.mainfile
    count = dict(zip(axes, shape, strict=True)).get("C", 1)
    image = StoredImage(
        axes,
        shape,
        file.dtype,
        by_plane(plane, shape, file.dtype),
        files=[] if file.is_oib else sorted(Path(f"{path}.files").iterdir()),
        metadata=_sampling(main, first.get("Image Parameters", {})) | _objective(optics),
        channels=[_channel(main.get(f"Channel {c + 1} Parameters", {})) for c in range(count)],
        stages_um=[_stage(first)],
    )
    return [image]


def _sampling(main: Any, plane: Any) -> Metadata:
    focus, time = (main.get(f"Axis {n} Parameters Common", {}) for n in (3, 4))
    pixel = [
        metadata.micrometres(plane.get(f"{side}ConvertValue"), plane.get(f"{side}Unit"))
        for side in ("Height", "Width")
    ]
    # The step is left over from an earlier stack unless this is one.
    step = focus.get("Interval") if focus.get("MaxSize", 0) > 1 else None
    start, end = (metadata.number(time.get(f"{at}Position")) or 0 for at in ("Start", "End"))
    interval = (end - start) / max(time.get("MaxSize", 0) - 1, 1)
    voxel = (metadata.micrometres(step, focus.get("PixUnit")), *pixel)
    return metadata.sampling(ORIGIN, voxel) | metadata.stated(
        ORIGIN, time_step_s=metadata.seconds(interval, time.get("PixUnit"))
    )


def _objective(optics: Any) -> Metadata:
    name = " ".join(str(optics.get("ObjectiveLens Name", "")).split())
    pinhole_nm = optics.get("PinholeDiameter")
    immersion = next((medium for mark, medium in _MEDIA.items() if re.search(mark, name)), "")
    known = metadata.objective(ORIGIN, name, immersion)
    return known | metadata.stated(
        ORIGIN,
        na=optics.get("ObjectiveLens NAValue"),
        magnification=optics.get("Magnification"),
        physical_pinhole_um=None if pinhole_nm == _UNSET else metadata.scaled(pinhole_nm, 1e-3),
    )


def _stage(plane: Any) -> list[float | None]:
    focus, stage = (plane.get(f"Axis {n} Parameters", {}) for n in (3, 7))
    return [
        metadata.micrometres(axis.get(f"AbsPositionValue{key}"), axis.get("AbsPositionUnitName"))
        for axis, key in ((focus, ""), (stage, "Y"), (stage, "X"))
    ]


def _channel(keys: Any) -> ChannelMetadata:
    dye = str(keys.get("DyeName", "")).removesuffix("None")
    name = dye or keys.get("CH Name")
    if "Transmitted" in str(keys.get("LightType")):
        return metadata.channel(name, transmitted=True)
    band = re.search(r"(\d{3})-(\d{3})", str(keys.get("BF Name")))
    laser = metadata.number(keys.get("ExcitationWavelength"))
    known = metadata.stated(f"the dye in {ORIGIN}", emission_nm=keys.get("EmissionWavelength"))
    known |= metadata.scanned(ORIGIN, [laser], band.groups() if band else (None, None))
    return metadata.channel(name, known)
