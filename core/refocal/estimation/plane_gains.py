"""Lamp flicker and bleaching: one gain for each plane of a widefield stack.

Defocus moves light but loses none, so the planes' sums show their gains. In a cropped field they
also show the light that crosses its edges, which the predicted image tells apart.
"""

from collections import deque
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from refocal.arrays.device import Device
from refocal.camera.noise import Raw
from refocal.camera.sensor import Sensor
from refocal.errors import RefocalError
from refocal.model.geometry import Acquisition, Floats, Shape
from refocal.model.imaging import Imaging
from refocal.model.operator import Measurement, Operator
from refocal.model.problem import Problem
from refocal.model.psf import PsfModel, StackPsf
from refocal.model.solver import Solver

SIDE = 256
ITERATIONS = 30
"""A second round gains nothing: the specimen then takes up whatever trend is left."""
DEFOCUS_SPACINGS = 6
KEPT_LIGHT = 0.6
"""A widefield image of a sheet keeps more than this, that many Nyquist spacings out of focus."""


def fit_plane_gains(
    operator: Operator[Any],
    psf: PsfModel,
    acquisition: Acquisition,
    frame: Raw,
    sensor: Sensor,
    solver: Solver,
    device: Device,
    origin: Shape = (0, 0, 0),
) -> tuple[float, ...]:
    """Gains with a mean of 1, from the middle of a raw frame (z, y, x)."""
    if not isinstance(psf, StackPsf):
        raise _not_widefield()
    y, x = (max(size - SIDE, 0) // 2 for size in frame.shape[1:])
    raw = frame[None, :, y : y + SIDE, x : x + SIDE]
    seen, _ = sensor.measure(raw, (origin[0], origin[1] + y, origin[2] + x))
    window = replace(acquisition, shape=(len(frame), raw.shape[2], raw.shape[3]))
    imaging = operator.imaging(psf, window, operator.grid(psf, window), device)
    if not _keeps_defocused_light(imaging, psf, window):
        raise _not_widefield()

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
    problem = Problem.of(imaging, levelled)
    (last,) = deque(islice(solver.settle(problem).steps(problem), ITERATIONS), maxlen=1)
    gains = relative_to(device.host(imaging.project(last.estimate)))
    return tuple(float(f"{gain:.4g}") for gain in gains)


def _keeps_defocused_light(imaging: Imaging, psf: StackPsf, acquisition: Acquisition) -> bool:
    step = acquisition.spacing_um[0]
    axial, _ = psf.nyquist_um() or (step, step)
    middle, away = acquisition.shape[0] // 2, max(round(DEFOCUS_SPACINGS * axial / step), 1)
    sheet = np.zeros((1, *imaging.grid.shape), np.float32)
    sheet[0, imaging.grid.crop_start[0] + middle] = 1
    light = imaging.device.host(imaging.project(imaging.device.array(sheet))).sum(axis=(0, 2, 3))
    return bool(light[max(middle - away, 0)] > KEPT_LIGHT * light.max())


def _not_widefield() -> RefocalError:
    return RefocalError(
        "camera.plane_gains: auto needs a widefield stack. With this microscope a plane's light "
        "follows the specimen, not the lamp. Leave the key out, or list the gains."
    )
