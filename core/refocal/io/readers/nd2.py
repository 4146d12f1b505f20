"""Nikon ND2."""

import math
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata, Metadata
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, by_plane

ORIGIN = "the ND2 metadata"
_TRANSMITTED = {"brightfield", "diContrast", "phaseContrast", "transmitDetector"}
# In the text that lists the state of each device, for each channel.
_DISK_UNIT = re.compile(r"\b(CSU|Yokogawa|X-Light|Crest|Dragonfly)|Spinning Dis[ck]", re.I)
_DISK_MODE = re.compile(r"CSU.*Observation Mode: *(.*\S)")
_DISK_POSITION = re.compile(r"CSU.*Disk Position: *(.*\S)")
_NO_DISK = re.compile(r"wide.?field|bright.?field|bypass|\b(BF|WF|out)\b", re.I)
_LINE = re.compile(r"ExW: *([\d.]+); *Power: *([\d.]+); *(\w+)")


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    with library("nd2", "nd2", path).ND2File(path) as file:
        axes, shape = "".join(file.sizes), file.shape
        loops = {loop.type: loop.parameters for loop in file.experiment}
        channels = getattr(file.metadata, "channels", None) or []
        known = _sampling(channels, loops)
        stages = []
        with suppress(LookupError):  # An aborted run may not have reached every position.
            stages = _stages(file)
        text = file.text_info.get("description", "")
    devices = re.split(r"(?m)^\s*Name:", text)[1:]
    if len(devices) != len(channels):
        devices = [text] * len(channels)

    def frame(number: int) -> Pixels:
        pixels: Pixels = file.read_frame(number)
        # A stored frame is a read-only view. For a missing one the library makes up zeros.
        if pixels.flags.writeable and not pixels.any():
            raise EOFError(f"frame {number + 1} is missing")
        return pixels

    frames = by_plane(frame, shape, file.dtype, sum(axis in "CYXS" for axis in axes))

    def fetch(region: Region) -> Pixels:
        with file:  # Unmaps the file again, or all that was ever read would stay resident.
            return frames(region)

    points = loops["XYPosLoop"].points if "XYPosLoop" in loops else []
    image = StoredImage(
        axes.replace("U", "Q"),
        shape,
        file.dtype,
        fetch,
        metadata=known,
        channels=list(map(_channel, channels, devices, strict=True)),
        position_names=[point.name for point in points if point.name],
        stages_um=stages,
    )
    return [image]


def _stages(file: Any) -> list[tuple[float, float, float]]:
    """The stage's z, y and x in the first frame of each position."""
    loops = [axis for axis in file.sizes if axis not in "CYXS"]
    later = loops[loops.index("P") + 1 :] if "P" in loops else []
    stride = math.prod(file.sizes[axis] for axis in later)
    frames = (file.frame_metadata(n * stride) for n in range(file.sizes.get("P", 1)))
    # Files of the oldest version have a plain mapping for each frame.
    firsts = (channel for frame in frames for channel in getattr(frame, "channels", [])[:1])
    return [(at.z, at.y, at.x) for at in (first.position.stagePositionUm for first in firsts)]


def _sampling(channels: list[Any], loops: dict[str, Any]) -> Metadata:
    if not channels:
        return {}
    volume = channels[0].volume
    sizes = zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
    voxel = [size if calibrated else None for size, calibrated in sizes][::-1]
    timing = loops.get("TimeLoop")
    period_ms = timing and (timing.periodDiff.avg or timing.periodMs)
    interval = metadata.seconds(period_ms, "ms")
    return metadata.sampling(ORIGIN, voxel) | metadata.stated(ORIGIN, time_step_s=interval)


def _channel(channel: Any, devices: str) -> ChannelMetadata:
    lens, light = channel.microscope, channel.channel
    is_scanned = "laserScanConfocal" in lens.modalityFlags
    pinhole = re.search(r"Disk Position: *(\d+) *[µμu]m", "" if is_scanned else devices)
    known = (
        _modality(lens.modalityFlags, devices)
        | metadata.objective(ORIGIN, lens.objectiveName or "", index=lens.immersionRefractiveIndex)
        | metadata.stated(
            ORIGIN,
            na=lens.objectiveNumericalAperture,
            magnification=lens.objectiveMagnification,
            physical_pinhole_um=lens.pinholeDiameterUm or (pinhole and pinhole[1]),
            emission_nm=light.emissionLambdaNm,
            # A scanner has lasers of its own, which are not among the devices.
            excitation_nm=_excitation(light, "" if is_scanned else devices),
        )
    )
    return metadata.channel(light.name, known, bool(_TRANSMITTED & set(lens.modalityFlags)))


def _modality(flags: list[str], devices: str) -> Metadata:
    """The kind of microscope. A spinning disk may be flagged as a camera, so its state is read."""
    flagged = metadata.modality(ORIGIN, flags)
    name = flagged["microscope.name"].value if flagged else "widefield"
    if name not in ("widefield", "spinning-disk") or not _DISK_UNIT.search(devices):
        return flagged
    modes, positions = _DISK_MODE.findall(devices), _DISK_POSITION.findall(devices)
    is_out = {bool(_NO_DISK.search(state)) for state in modes or positions}
    if is_out == {True} and name == "widefield":
        return flagged
    if any(_NO_DISK.search(state) for state in modes + positions):
        why = f"By {ORIGIN}, the spinning disk was both in the light path and out of it."
    elif is_out or name == "spinning-disk":
        return metadata.modality(ORIGIN, ["spinning disk", *modes, *positions])
    else:
        why = f"By {ORIGIN}, the image is widefield, but the microscope has a spinning disk."
    return metadata.undetermined("microscope.name", why)


def _excitation(light: Any, devices: str) -> float | None:
    """The excitation, checked against the lasers that were on, as a filter may list others."""
    lines = [(float(nm), float(power), state) for nm, power, state in _LINE.findall(devices)]
    lit = [nm for nm, power, state in lines if power and state == "On"]
    stated: float | None = light.excitationLambdaNm
    if stated in lit:
        return stated
    exciting = [nm for nm in lit if nm < (light.emissionLambdaNm or math.inf)]
    if len(exciting) == 1 or (exciting and light.emissionLambdaNm):
        return max(exciting)
    return None if exciting or any(nm == stated for nm, _, _ in lines) else stated
