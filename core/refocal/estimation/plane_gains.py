"""Lamp flicker and bleaching: one gain for each plane of a widefield stack.

Defocus moves light but loses none, so the planes' sums show their gains. In a cropped field they
also show the light that crosses its edges, which the predicted image tells apart.
"""

from dataclasses import replace

import numpy as np

from refocal.arrays.device import Device
from refocal.errors import RefocalError
from refocal.estimation.samples import sample, trial_problem, trial_solver
from refocal.model.geometry import Acquisition, Floats
from refocal.model.imaging import Imaging
from refocal.model.measurement import Measurement
from refocal.model.psf import StackPsf
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.solving.fitter import trial_estimate

SIDE = 256
ITERATIONS = 30
"""The length of the one trial. After a second, the specimen would take up what trend is left."""
DEFOCUS_SPACINGS = 6
"""The defocus at which a microscope is tested for being widefield, in Nyquist spacings."""
KEPT_LIGHT = 0.6
"""A widefield image of a uniform plane keeps this share, at that defocus."""


def with_plane_gains(setup: Setup, channel: ChannelSetup, device: Device) -> ChannelSetup:
    """The channel with gains whose mean is 1, for all planes of the file, if they are `auto`."""
    if channel.camera.plane_gains != "auto":
        return channel
    if not isinstance(psf := channel.psf, StackPsf):
        raise _not_widefield()
    rows, columns = (min(SIDE, size) for size in setup.prepared.shape[1:])
    part = sample(setup, channel, (rows, columns))
    part = replace(part, crop=part.crop.but(z=None))
    seen, _ = part.measure(channel)

    def relative_to(image: Floats) -> Floats:
        light, expected = (
            (seen.weights * part).sum(axis=(0, 2, 3), dtype=float)
            for part in (seen.data - seen.background, image)
        )
        lit = np.flatnonzero((light > 0) & (expected > 0))
        if not len(lit):
            return np.ones(len(light))
        gains = np.interp(np.arange(len(light)), lit, light[lit] / expected[lit])
        return np.asarray(gains / gains.mean())

    rough = relative_to(np.ones_like(seen.data)).reshape(1, -1, 1, 1)
    levelled = Measurement(seen.data / rough, seen.background / rough, seen.weights * rough)
    problem = trial_problem(part.operator, psf, part.prepared, levelled, device)
    if not _keeps_defocused_light(problem.imaging, psf, part.prepared):
        raise _not_widefield()
    image = problem.imaging.project(trial_estimate(problem, trial_solver(), ITERATIONS))
    gains = tuple(float(f"{gain:.4g}") for gain in relative_to(device.host(image)))
    return channel.estimated("camera.plane_gains", camera=channel.camera.but(plane_gains=gains))


def _keeps_defocused_light(imaging: Imaging, psf: StackPsf, acquisition: Acquisition) -> bool:
    step = acquisition.spacing_um[0]
    axial, _ = psf.nyquist_um() or (step, step)
    middle, away = acquisition.shape[0] // 2, max(round(DEFOCUS_SPACINGS * axial / step), 1)
    uniform = np.zeros((1, *imaging.grid.shape), np.float32)
    uniform[0, imaging.grid.crop_start[0] + middle] = 1
    light = imaging.device.host(imaging.project(imaging.device.array(uniform))).sum(axis=(0, 2, 3))
    return bool(light[max(middle - away, 0)] > KEPT_LIGHT * light.max())


def _not_widefield() -> RefocalError:
    return RefocalError(
        "camera.plane_gains: auto needs a widefield stack. With this microscope a plane's light "
        "follows the specimen, not the lamp. Leave the key out, or list the gains."
    )
