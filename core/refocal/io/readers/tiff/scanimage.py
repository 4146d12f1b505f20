"""ScanImage, whose settings say what its pages are. tifffile reads few of them.

Pages run through the channels, the frames of a slice, the slices and then the volumes. A fast scan
ends each volume with the frames that it took while the focus flew back.
"""

import contextlib
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import tifffile

from refocal.io import metadata
from refocal.io.readers.tiff.dialects import described
from refocal.io.readers.tiff.pages import check_chain, decoded, reopened
from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane, check_size

ORIGIN = "the ScanImage header"
_SETTING = re.compile(r"^(?:scanimage\.)?(?:SI\d?\.|state\.acq\.)?([\w.]+) ?= ?(.*)$", re.MULTILINE)
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[+-]?\d+)?|inf", re.IGNORECASE)
# Each setting's names, from the newest version to version 3.
_NAMES = {
    "channels": "hChannels.channelSave channelsSave",
    "is_stack": "hStackManager.enable",
    "is_fast": "hFastZ.enable fastZEnable",
    "slices": "hStackManager.actualNumSlices hStackManager.slicesPerAcq hStackManager.numSlices "
    "stackNumSlices numberOfZSlices",
    "frames": "hStackManager.framesPerSlice acqNumFrames numberOfFrames",
    "averaged": "hScan2D.logAverageFactor loggingAverageFactor acqNumAveragedFrames "
    "numAvgFramesSave",
    "volumes": "hStackManager.actualNumVolumes hStackManager.numVolumes hFastZ.numVolumes "
    "fastZNumVolumes",
    "kept": "hStackManager.numFramesPerVolume",
    "scanned": "hStackManager.numFramesPerVolumeWithFlyback",
    "has_flyback": "hFastZ.discardFlybackFrames fastZDiscardFlybackFrames",
    "flyback": "hFastZ.numDiscardFlybackFrames fastZNumDiscardFrames",
    "step": "hStackManager.actualStackZStepSize hStackManager.stackZStepSize stackZStepSize "
    "zStepSize",
    "positions": "hStackManager.zs",
    "frame_rate": "hRoiManager.scanFrameRate scanFrameRate frameRate",
    "first_frame": "frameNumberAcquisition",
    "stage": "hMotors.samplePosition hMotors.motorPosition motorPosition",
    "has_regions": "hRoiManager.mroiEnable",
}


class _ScanImageHeader:
    def __init__(self, tiff: Any) -> None:
        page = tiff.pages.first
        self.texts: dict[str, str] = {}
        with contextlib.suppress(ValueError, TypeError):  # Only newer files have this block.
            block = tifffile.read_scanimage_metadata(tiff.filehandle)[0]
            self.texts = {key.removeprefix("SI."): str(value) for key, value in block.items()}
        self.texts |= _SETTING.findall(f"{page.software}\n{page.description}".replace("\r", "\n"))

    def numbers(self, setting: str) -> list[float]:
        for name in _NAMES.get(setting, setting).split():
            text = self.texts.get(name, "").lower().replace("true", "1").replace("false", "0")
            if found := _NUMBER.findall(text):
                return [float(number) for number in found]
        return []

    def count(self, setting: str, default: int = 0) -> int:
        found = self.numbers(setting)
        return int(found[0]) if found and math.isfinite(found[0]) else default


@dataclass(frozen=True)
class _Scan:
    """The layout of a scan's pages. Frames are counted as saved, after averaging."""

    channels: int
    averaged: int
    slices: int = 1
    frames: int = 1
    flyback: int = 0


def _scan(header: _ScanImageHeader) -> _Scan:
    channels = (
        len(header.numbers("channels"))
        or header.count("numberOfChannelsSave")
        or sum(header.count(f"savingChannel{n}") for n in range(1, 5))
    )
    frames = header.count("frames", 1)
    averaged = header.count("averaged") or (frames if header.count("averaging") else 1)
    movie = _Scan(max(channels, 1), max(averaged, 1))
    slices = header.count("slices")
    if slices < 2 or not header.count("is_stack", 1):  # A stack's settings outlast it.
        return movie
    is_fast = header.count("is_fast") and "slow" not in header.texts.get(
        "hStackManager.stackMode", ""
    )
    flyback = header.count("flyback") if is_fast and header.count("has_flyback", 1) else 0
    if kept := header.count("kept"):
        frames = kept // slices if is_fast else frames
        flyback = header.count("scanned", kept + flyback) - kept
    elif is_fast and not header.numbers("hStackManager.actualNumSlices"):
        frames = 1  # Older versions scan each slice once, whatever the setting says.
    frames = max(frames // movie.averaged, 1)
    return replace(movie, slices=slices, frames=frames, flyback=max(flyback, 0))


def image(tiff: Any) -> StoredImage:
    header, first = _ScanImageHeader(tiff), tiff.pages.first
    scan = _scan(header)
    kept = scan.slices * scan.frames
    period = kept + scan.flyback
    # A long recording is split into files, which need not start with a volume.
    before = (header.count("first_frame", 1) - 1) // scan.averaged
    start = -before % period
    saved, odd = divmod(len(tiff.pages), scan.channels)
    volumes, rest = divmod(saved - start + scan.flyback, period)
    rest = max(rest - scan.flyback, 0)
    declared = header.count("volumes", 1) if header.numbers("volumes") != [math.inf] else math.inf
    if odd or rest or (scan.slices > 1 and volumes < declared):
        check_chain(tiff)
    if odd:
        raise EOFError(f"its {len(tiff.pages)} pages are not of {scan.channels} whole channels")
    notes = []
    if volumes < 1 or (rest and volumes >= declared):  # The pages contradict the header.
        axes, sizes, scan, start = "ETC", (saved, 1), _Scan(scan.channels, 1), 0
    else:
        axes, sizes = "TZC", (volumes * scan.frames, scan.slices)
        if start or rest:
            notes.append(f"{start + rest} frame(s) are left out, as they make no whole volume.")
    if header.count("has_regions"):
        notes.append("Each page holds several scan regions. Pick one with input.crop.")

    def plane(number: int) -> Pixels:
        frame, channel = divmod(number, scan.channels)
        if scan.slices > 1:
            time, z = divmod(frame, scan.slices)
            volume, repeat = divmod(time, scan.frames)
            frame = start + volume * period + z * scan.frames + repeat
        with reopened(tiff):
            page = tiff.pages[frame * scan.channels + channel]
        return decoded(page)

    shape = (*sizes, scan.channels, *first.shape)
    check_size(axes + first.axes, shape)
    fetch = by_plane(plane, shape, first.dtype, first.ndim)
    found = described(StoredImage(axes + first.axes, shape, first.dtype, fetch, notes=notes), tiff)
    older = [at for axis in "XYZ" for at in header.numbers(f"state.motor.abs{axis}Position")]
    stage = (header.numbers("stage") or older)[2::-1]
    return _with_steps(replace(found, stages_um=[stage] if len(stage) == 3 else ()), header, scan)


def _with_steps(image: StoredImage, header: _ScanImageHeader, scan: _Scan) -> StoredImage:
    voxel = image.metadata.get("input.voxel_um")
    pixel = voxel.value[1:] if voxel else (None, None)
    if scan.slices == 1:
        rate = next(iter(header.numbers("frame_rate")), 0)
        interval = metadata.stated(ORIGIN, time_step_s=scan.averaged / rate if rate else None)
        return replace(image, metadata=image.metadata | interval)
    z_um = header.numbers("positions")
    z_um = z_um[:: len(z_um) // scan.slices] if z_um and len(z_um) % scan.slices == 0 else []
    # The step is stale where the planes were listed one by one.
    step = None if len(set(z_um)) > 1 else next(iter(header.numbers("step")), None)
    known = image.metadata | metadata.sampling(ORIGIN, (step, *pixel), z_um)
    if scan.frames == 1 and (rate := next(iter(header.numbers("hRoiManager.scanVolumeRate")), 0)):
        known |= metadata.stated(ORIGIN, time_step_s=1 / rate if header.count("is_fast") else None)
    return replace(image, metadata=known)
