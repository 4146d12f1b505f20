"""The one way to pick a sample of the data: the brightest window of the reference frame."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from refocal.arrays.device import Device
from refocal.estimation.settling import once_settled
from refocal.model.geometry import Acquisition, Floats, Window
from refocal.model.measurement import Measurement
from refocal.model.operator import Operator
from refocal.model.problem import Problem
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.tiles import within
from refocal.recipe.sections import EM, Recipe

SAMPLE_PIXELS = 1 << 17
"""The size of a sample: enough pixels for the fitter to tell values apart."""
SAMPLE_PLANES = 64
"""A solver's sample of a stack that is at least half as tall again has only this many."""


def sample(setup: Setup, channel: ChannelSetup, shape: tuple[int, int] | None = None) -> Setup:
    """The setup of a channel's brightest window: of this shape, or else of the fitter's."""
    setup, channel = once_settled(setup, channel)
    period = setup.tiling.period if setup.tiling else (1, 1)
    window = brightest_window(brightness(channel), shape or fitting_shape(setup), period)
    y, x = ((span.start, span.stop) for span in within(setup.window, window))
    crop = setup.crop.but(t=(channel.reference_time, channel.reference_time + 1), y=y, x=x)
    return replace(setup, channels=(channel,), copied=(), crop=crop)


def fitting_planes(setup: Setup) -> int:
    planes = setup.prepared.shape[0]
    can_be_cut = setup.tiling and setup.preprocessor.is_identity
    return SAMPLE_PLANES if can_be_cut and planes >= 1.5 * SAMPLE_PLANES else planes


def clearest_planes(part: Setup, count: int) -> Setup:
    """A sample's run of so many planes that has the most contrast."""
    if count >= part.prepared.shape[0]:
        return part
    region = part.planes, *part.window
    frame = part.recording.read(part.times.start, part.channels[0].index, region)
    contrast = np.nan_to_num(frame).std(axis=(1, 2), dtype=np.float32)
    first = part.planes.start + int(np.convolve(contrast, np.hanning(count), "valid").argmax())
    return replace(part, crop=part.crop.but(z=(first, first + count)))


def fitting_shape(setup: Setup) -> tuple[int, int]:
    """The whole field, unless the operator can be cut and a window is at most half of it."""
    planes, (_, height, width) = fitting_planes(setup), setup.prepared.shape
    if (tiling := setup.tiling) is None:
        return height, width
    side = max(math.sqrt(SAMPLE_PIXELS / planes), SAMPLE_PIXELS / planes / min(height, width))
    rows, columns = (
        min(period * math.ceil(max(side, overlap) / period), size)
        for size, overlap, period in zip(
            (height, width), tiling.overlap, tiling.period, strict=True
        )
    )
    return (rows, columns) if 2 * rows * columns <= height * width else (height, width)


def trial_problem(
    operator: Operator[Any],
    psf: PsfModel,
    acquisition: Acquisition,
    measurement: Measurement,
    device: Device,
) -> Problem:
    """A sample's problem under one candidate model."""
    grid = operator.grid(psf, acquisition)
    return Problem.of(operator.imaging(psf, acquisition, grid, device), measurement)


def trial_solver() -> Solver:
    """The solver by which models are compared, whichever one restores."""
    return Recipe.model_validate({"solver": EM}).build_solver()


def brightness(channel: ChannelSetup) -> Floats:
    """The highest count along z at each restored pixel of the reference frame."""
    assert channel.reference
    return np.where(np.isfinite(channel.reference.xy), channel.reference.xy, 0)


def brightest_window(
    light: Floats, shape: tuple[int, int], period: tuple[int, int] = (1, 1)
) -> Window:
    """The window of this shape that starts at a whole period and holds the most light."""
    (rows, columns), (down, across) = shape, period
    best, total = (-np.inf, 0, 0), np.zeros(light.shape[1] + 1)
    band = light[: rows - 1].sum(axis=0, dtype=np.float64)
    for top in range(len(light) - rows + 1):  # Row by row, so that it all stays in the cache.
        band += light[top + rows - 1]
        if top % down == 0:
            band.cumsum(out=total[1:])
            sums = total[columns::across] - total[:-columns:across]
            if sums[left := int(sums.argmax())] > best[0]:
                best = sums[left], top, left * across
        band -= light[top]
    _, top, left = best
    return slice(top, top + rows), slice(left, left + columns)
