"""Nikon ND2."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from refocal.files import facts
from refocal.files.extras import library
from refocal.files.facts import Channel, Facts
from refocal.files.recording import Pixels, Region
from refocal.files.stored import Stored, by_plane

ORIGIN = "the ND2 metadata"
_TRANSMITTED = {"brightfield", "diContrast", "phaseContrast", "transmitDetector"}


def images(path: Path, handles: ExitStack) -> list[Stored]:
    with library("nd2", "nd2", path).ND2File(path) as file:
        axes, shape = "".join(file.sizes), file.shape
        loops = {loop.type: loop.parameters for loop in file.experiment}
        channels = getattr(file.metadata, "channels", None) or []
        known = _sampling(channels, loops)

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
    image = Stored(
        axes.replace("U", "Q"),
        shape,
        file.dtype,
        fetch,
        facts=known,
        channels=[_channel(channel) for channel in channels],
        position_names=[point.name for point in points if point.name],
    )
    return [image]


def _sampling(channels: list[Any], loops: dict[str, Any]) -> Facts:
    if not channels:
        return {}
    volume = channels[0].volume
    sizes = zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
    voxel = [size if calibrated else None for size, calibrated in sizes][::-1]
    timing = loops.get("TimeLoop")
    period_ms = timing and (timing.periodDiff.avg or timing.periodMs)
    interval = facts.seconds(period_ms, "ms")
    return facts.sampling(ORIGIN, voxel) | facts.stated(ORIGIN, time_step_s=interval)


def _channel(channel: Any) -> Channel:
    """The modality is in the flags. The file's text calls a confocal widefield too."""
    lens, light = channel.microscope, channel.channel
    known = facts.modality(ORIGIN, lens.modalityFlags) | facts.stated(
        ORIGIN,
        na=lens.objectiveNumericalAperture,
        immersion_index=lens.immersionRefractiveIndex,
        magnification=lens.objectiveMagnification,
        physical_pinhole_um=lens.pinholeDiameterUm,
        emission_nm=light.emissionLambdaNm,
        excitation_nm=light.excitationLambdaNm,
    )
    return facts.channel(light.name, known, bool(_TRANSMITTED & set(lens.modalityFlags)))
