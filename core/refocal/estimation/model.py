"""Settling what the pixels decide: camera, background and geometry."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Device
from refocal.camera.estimate import estimate_camera, with_hot_pixels
from refocal.camera.sensor import Sensor
from refocal.camera.series import Series
from refocal.estimation.reference_frame import reference_time, sampled
from refocal.io.picture import Projections
from refocal.model.geometry import Shape
from refocal.pipeline.setup import ChannelSetup, Setup, overrides
from refocal.pipeline.tiles import within
from refocal.solving.sample import brightest_window

FROM_DATA = "the data"
SURVEY_PIXELS = 1 << 25
"""Of a larger frame, only so many are held at once. No limit on memory changes what is found."""
TRIAL_SIDE = 512
"""Trial solves choose their crops within the brightest window of this size."""


def settle(setup: Setup, device: Device) -> Setup:
    setup = replace(setup, channels=tuple(_surveyed(setup, each) for each in setup.channels))
    setup = _placed(setup, device)
    return replace(setup, channels=tuple(_gained(setup, each, device) for each in setup.channels))


def survey_bytes(setup: Setup) -> float:
    """What settling holds at most: the survey, the slab that is being read, and masks."""
    planes, rows, columns = setup.acquisition.shape
    kept = math.ceil(planes / _stride(setup.acquisition.shape))
    return (2 * kept * setup.recording.dtype.itemsize + 16) * rows * columns


def _stride(shape: Shape) -> int:
    return min(math.ceil(math.prod(shape) / SURVEY_PIXELS), shape[0])


def _surveyed(setup: Setup, channel: ChannelSetup) -> ChannelSetup:
    recording, index, times = setup.recording, channel.index, setup.times
    time = reference_time(recording, index, times)
    frame, before = _survey(setup, channel, times.start)
    # Hot pixels show best where there is little light, so not in the clearest frame.
    geometry = setup.acquisition.shape, channel.psf, setup.acquisition
    camera, clearest = with_hot_pixels(channel.camera, frame, *geometry), before
    if time != times.start:
        del frame
        frame, clearest = _survey(setup, channel, time)
    own_estimate = partial(setup.operator.background, channel.psf, setup.acquisition)
    camera, background = estimate_camera(
        camera,
        channel.background,
        frame,
        shape=setup.acquisition.shape,
        psf=channel.psf,
        acquisition=setup.acquisition,
        series=Series(times, time, partial(sampled, recording, index)) if len(times) > 1 else None,
        own_estimate=own_estimate if overrides(setup.operator, "background") else None,
    )
    found = [f"camera.{key}" for key, value in camera if value != getattr(channel.camera, key)]
    origins = {"input.background": FROM_DATA, **channel.origins, **dict.fromkeys(found, FROM_DATA)}
    channel = replace(channel, camera=camera, background=background, origins=origins)
    if len(times) > 1:
        channel = replace(channel, brightest=float(np.fmax.reduce(frame, axis=None)))
    del frame
    if overrides(setup.operator, "prepare"):
        before = _projections(setup, channel, times.start)
        clearest = before if time == times.start else _projections(setup, channel, time)
    return replace(channel, before=before, reference_time=time, clearest=clearest)


def _projections(setup: Setup, channel: ChannelSetup, time: int) -> Projections:
    """Of the prepared frame, whose pixels the window then counts."""
    one = replace(setup, times=range(time, time + 1))  # A copy, as a setup keeps its sensors.
    return Projections.of(one.measure(channel)[0].data[0])


def _survey(setup: Setup, channel: ChannelSetup, time: int) -> tuple[NDArray[Any], Projections]:
    """A frame, or from each run of its planes the brightest, where clipping would show."""
    recording, shape = setup.recording, setup.acquisition.shape
    stride = _stride(shape)
    if stride == 1:
        frame = recording.read(time, channel.index)
        return frame, Projections.of(frame[setup.planes, *setup.window])
    frame = np.empty((math.ceil(shape[0] / stride), *shape[1:]), recording.dtype)
    before, brightest = Projections(frame[0][setup.window].shape), 0.0
    for z in range(shape[0]):
        (plane,) = recording.read(time, channel.index, (slice(z, z + 1),))
        peak = float(np.fmax.reduce(plane, axis=None))
        if z % stride == 0 or not peak <= brightest:
            frame[z // stride], brightest = plane, peak
        if setup.planes.start <= z < setup.planes.stop:
            before.add(plane[setup.window])
    return frame, before


def _placed(setup: Setup, device: Device) -> Setup:
    """With the coverslip and the z direction, from the channel that shows the most."""
    acquisition, origins, notes = setup.acquisition, dict(setup.origins), setup.findings
    asking = [each for each in setup.channels if setup.operator.unknowns(each.psf, acquisition)]
    for channel in sorted(asking, key=_contrast, reverse=True):
        if unknowns := setup.operator.unknowns(channel.psf, acquisition):
            from refocal.estimation.geometry import find_geometry

            frame, sensor, origin = _trial(setup, channel)
            found = find_geometry(
                setup.operator, channel.psf, acquisition, frame, sensor, device, origin=origin
            )
            acquisition, notes = found.acquisition, (*notes, *filter(None, [found.note]))
            origins |= {f"input.{key}": FROM_DATA for key in unknowns}
    acquisition = replace(
        acquisition,
        first_focus_um=acquisition.first_focus_um or 0.0,
        z_direction=acquisition.z_direction or "into-sample",
    )
    return replace(setup, acquisition=acquisition, origins=origins, findings=notes)


def _gained(setup: Setup, channel: ChannelSetup, device: Device) -> ChannelSetup:
    if channel.camera.plane_gains != "auto":
        return channel
    from refocal.estimation.plane_gains import fit_plane_gains

    frame, sensor, origin = _trial(setup, channel)
    model = setup.operator, channel.psf, setup.acquisition
    gains = fit_plane_gains(*model, frame, sensor, channel.solver, device, origin=origin)
    origins = {**channel.origins, "camera.plane_gains": FROM_DATA}
    return replace(channel, camera=channel.camera.but(plane_gains=gains), origins=origins)


def _trial(setup: Setup, channel: ChannelSetup) -> tuple[NDArray[Any], Sensor, Shape]:
    """All planes of a bright window of the clearest frame, the sensor, and where it starts."""
    light = brightness(channel)
    height, width = (min(TRIAL_SIDE, size) for size in light.shape)
    bright = within(setup.window, brightest_window(light, (height, width)))
    rows, columns = map(_widened, bright, setup.acquisition.shape[1:])
    frame = setup.recording.read(
        channel.reference_time, channel.index, (slice(None), rows, columns)
    )
    return frame, channel.sensor(setup.acquisition.shape), (0, rows.start, columns.start)


def _widened(span: slice, size: int) -> slice:
    """A small crop has the geometry of its file, which more of the file shows better."""
    side = min(TRIAL_SIDE, size)
    start = min(max((span.start + span.stop - side) // 2, 0), size - side)
    return slice(start, start + side)


def brightness(channel: ChannelSetup) -> NDArray[np.float32]:
    """The brightest count along z at each pixel of the clearest frame."""
    assert channel.clearest
    return np.nan_to_num(channel.clearest.xy, posinf=0, neginf=0)


def _contrast(channel: ChannelSetup) -> float:
    return float(brightness(channel).std(dtype=np.float64))
