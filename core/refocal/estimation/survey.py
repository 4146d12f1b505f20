"""What whole frames show without a restoration: the preprocessor's keys, and the camera."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from refocal.camera.estimate import estimate_camera, with_hot_pixels
from refocal.camera.flyback import PLANES, is_flyback
from refocal.camera.noise import Raw
from refocal.camera.sensor import EVERYWHERE
from refocal.camera.series import Series
from refocal.estimation.reference_frame import reference_time, sampled
from refocal.io.picture import Projections
from refocal.pipeline.memory import survey_stride
from refocal.pipeline.setup import FROM_DATA, ChannelSetup, Setup


def calibrate(setup: Setup) -> Setup:
    """The setup with the operator's keys that its preprocessor finds, such as a lenslet grid."""
    if setup.preprocessor.is_identity:
        return setup
    recording, index = setup.recording, setup.channels[0].index
    frame = recording.read(reference_time(recording, index, setup.times), index)
    keys = setup.preprocessor.calibrate(frame.astype(np.float32))
    return replace(setup, operator=setup.operator.but(**keys))


def refine(setup: Setup) -> Setup:
    """The setup with the keys that its preprocessor finds once the camera is known."""
    if setup.preprocessor.is_identity or "auto" not in dict(setup.operator).values():
        return setup
    channel, whole = setup.channels[0], replace(setup, crop=setup.crop.but(y=None, x=None))
    prepared, _ = whole.measure(channel, range(channel.reference_time, channel.reference_time + 1))
    return replace(setup, operator=setup.operator.but(**setup.preprocessor.refine(prepared)))


def with_camera(setup: Setup, channel: ChannelSetup) -> ChannelSetup:
    """The channel with its reference frame, its camera and its background."""
    recording, times, acquisition = setup.recording, setup.times, setup.acquisition
    time = reference_time(recording, channel.index, times)
    frame, first = _survey(setup, channel, times.start)
    # Hot pixels show best where there is little light, so not in the reference frame.
    camera = with_hot_pixels(channel.camera, frame, acquisition.shape, channel.psf, acquisition)
    if camera.stray_planes == "auto":
        camera = camera.but(stray_planes=_stray_planes(setup, channel, time))
    reference = first
    if time != times.start:
        del frame
        frame, reference = _survey(setup, channel, time)
    series = Series(times, time, partial(sampled, recording, channel.index))
    preprocessor = setup.operator.preprocessor(channel.psf, acquisition)
    camera, background = estimate_camera(
        camera,
        channel.background,
        frame,
        shape=acquisition.shape,
        psf=channel.psf,
        series=series if len(times) > 1 else None,
        own_estimate=None if preprocessor.is_identity else preprocessor.background,
    )
    origins = {"input.background": FROM_DATA, **channel.origins}
    channel = replace(channel, origins=origins).estimated(
        *(f"camera.{key}" for key, value in camera if value != getattr(channel.camera, key)),
        camera=camera,
        background=background,
        highest_count=float(np.fmax.reduce(frame, axis=None)) if len(times) > 1 else -math.inf,
    )
    del frame
    if not preprocessor.is_identity:
        first = _prepared_projections(setup, channel, times.start)
        reference = first if time == times.start else _prepared_projections(setup, channel, time)
    return replace(channel, first_frame=first, reference_time=time, reference=reference)


def _stray_planes(setup: Setup, channel: ChannelSetup, time: int) -> tuple[int, ...]:
    """A series may show its flyback only from the second scan on, so the last is looked at too."""
    if not setup.acquisition.skew:
        return ()
    region = (slice(0, min(PLANES, setup.acquisition.shape[0])),)
    starts = (setup.recording.read(at, channel.index, region) for at in {time, setup.times[-1]})
    return (0,) * any(map(is_flyback, starts))


def _prepared_projections(setup: Setup, channel: ChannelSetup, time: int) -> Projections:
    measurement, _ = replace(setup).measure(channel, range(time, time + 1))  # Keeps no sensor.
    return Projections.of(measurement.data[0])


def _survey(setup: Setup, channel: ChannelSetup, time: int) -> tuple[Raw, Projections]:
    """A frame and its projections. Of a large one, the brightest of every few planes is kept."""
    recording, shape = setup.recording, setup.acquisition.shape
    window = setup.window if setup.preprocessor.is_identity else EVERYWHERE
    if (stride := survey_stride(shape)) == 1:
        frame = recording.read(time, channel.index)
        return frame, Projections.of(frame[setup.planes, *window])
    frame = np.empty((math.ceil(shape[0] / stride), *shape[1:]), recording.dtype)
    projections, brightest = Projections(frame[0][window].shape), 0.0
    for z in range(shape[0]):
        (plane,) = recording.read(time, channel.index, (slice(z, z + 1),))
        peak = float(np.fmax.reduce(plane, axis=None))
        if z % stride == 0 or not peak <= brightest:
            frame[z // stride], brightest = plane, peak
        if setup.planes.start <= z < setup.planes.stop:
            projections.add(plane[window])
    return frame, projections
