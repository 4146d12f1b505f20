"""What a run gives besides a volume: the likely cause of a misfit, the prediction, the history."""

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.errors import callers_code
from refocal.model.geometry import Floats
from refocal.model.problem import Problem
from refocal.pipeline.execute import Totals
from refocal.pipeline.fit import joined
from refocal.pipeline.plan import Job
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.setup import Setup
from refocal.recipe.sections import Recipe
from refocal.solving.loop import Callback
from refocal.solving.residual import Misfit
from refocal.solving.stopping import Progress

HISTORY_PIXELS = 1 << 15
"""About this many pixels of a frame give the deviance in a history."""
LEAST_UNEXPLAINED = 0.05
"""The least misfit that matters, relative to the signal. In a bright image, any model has some."""
FEW_ITERATIONS, STILL_FALLING = 20, 0.65
"""A given count is too few below this, or if its second half cut the misfit to this share."""
DARK_SHARE, PLAIN_DARK_SHARE = 0.11, 0.3
"""The shares of the residual in the darkest parts that hint at the background, and settle it."""
FLAT_TOP = 0.25
"""The share of a plane's brighter pixels within 3% of its peak, above which it looks clipped."""


def warn_of_misfits(
    recipe: Recipe, setup: Setup, totals: Totals, repeats: dict[str, Any] | None = None
) -> list[str]:
    """Logs and returns a note for each channel whose residual is mostly not noise, and matters.

    `recipe` is as the user gave it, and `repeats` is the `record` section that it came with.
    """
    notes = []
    for number, misfit in enumerate([] if totals.is_cancelled else totals.misfits):
        if misfit.unexplained <= max(misfit.residual / 2, LEAST_UNEXPLAINED**2 * misfit.signal):
            continue
        which = f" of channel {setup.channels[number].index}" if len(setup.written) > 1 else ""
        finding = (
            f"The result does not explain the data{which}: the residual is {misfit.ratio:.1f} "
            "times the noise."
        )
        # A record gives every key a value, so only the first run knew which the user had chosen.
        earlier = (repeats or {}).get("notes") or ()
        note = next((each for each in earlier if str(each).startswith(finding)), None)
        notes.append(note or f"{finding} {_likely_cause(recipe, setup, totals, number)}")
        logging.getLogger("refocal").warning("%s: %s", setup.source.path.name, notes[-1])
    return notes


def _likely_cause(recipe: Recipe, setup: Setup, totals: Totals, number: int) -> str:
    channel, misfit, fits = setup.channels[number], totals.misfits[number], totals.fits[number]
    given, count = recipe.channel(channel.index).solver.build(), totals.iterations[number]
    halfway = sum((fit.halfway for fit in fits.values()), Misfit())
    is_falling = misfit.unexplained < STILL_FALLING * halfway.unexplained
    is_short = given.iterations != "auto" and (count < FEW_ITERATIONS or is_falling)
    dark_share = misfit.too_bright / misfit.pearson
    background = (
        "The darkest parts are darker than predicted, so the background is likely too high. "
        "Give a lower input.background, such as the camera's offset."
    )
    if dark_share > PLAIN_DARK_SHARE:
        return background
    if is_short or channel.stop or count == 1:
        return f"It likely needs more than its {count} iterations. Try solver.iterations: auto."
    if isinstance(weight := getattr(given, "weight", None), float) and weight > 0:
        return f"The weight of {weight:g} is likely too heavy. Try solver.weight: auto."
    if _looks_clipped(joined(setup, channel, fits)[0].xy):
        return "The brightest parts are flat, so likely saturated. Give camera.saturation."
    if dark_share > DARK_SHARE:
        return f"{background} If it is right, check the NA and the voxel size."
    return (
        "The likely cause is the optics or the geometry. Check the NA, the wavelength, the "
        "indices, the voxel size and the depths, and look at the residual in the picture. "
        "Thick tissue does the same, as it bends the rays. So does a flickering lamp, for which "
        "there is camera.plane_gains."
    )


def _looks_clipped(plane: Floats) -> bool:
    values = plane[np.isfinite(plane)]
    peak = values.max(initial=0)
    return bool(np.sum(values > 0.97 * peak) > max(FLAT_TOP * np.sum(values > peak / 2), 10))


def predicted_image(
    setup: Setup, images: dict[Job, Floats], copies: dict[int, Floats], dims: str
) -> NDArray[np.float32]:
    light = np.zeros((len(setup.times), len(setup.channels), *setup.prepared.shape), np.float32)
    for job, image in images.items():
        frames = slice(job.times.start - setup.times.start, job.times.stop - setup.times.start)
        light[frames, job.channel, :, *job.tile.window][..., *job.tile.owned] = image[
            ..., *job.tile.owned
        ]
    counts = {
        channel.index: [
            setup.expected_counts(channel, *pair) for pair in zip(setup.times, own, strict=True)
        ]
        for channel, own in zip(setup.channels, light.swapaxes(0, 1), strict=True)
    }
    counts |= {index: list(frames) for index, frames in copies.items()}
    predicted = np.stack([counts[index] for index in setup.written], axis=1, dtype=np.float32)
    if setup.channels[0].psf.frame_axes == "YX" and setup.source.recording.shape[2] > 1:
        predicted = predicted.swapaxes(0, 2)  # The input's planes were taken as time points.
    predicted = predicted[*(slice(None) if axis in dims else 0 for axis in "TCZYX")]
    return predicted.transpose([sorted(dims, key="TCZYX".index).index(axis) for axis in dims])


class History(Reporter):
    """Passes each iteration to a callback, and notes those of each channel's first job."""

    def __init__(self, setup: Setup, callback: Callback | None) -> None:
        self._channels = setup.channels
        self._callback, self._rows = callback, list[tuple[int, int, float, Array]]()
        self._first_jobs: dict[int, Job] = {}
        self._sample: Any = None

    def iterated(self, job: Job, progress: Progress) -> object:
        if self._first_jobs.setdefault(job.channel, job) == job:
            problem, prediction = progress.problem, progress.step.prediction
            channel = self._channels[job.channel]
            frame = job.times.index(channel.reference_time)
            stride = math.prod(problem.data.shape[1:]) // HISTORY_PIXELS | 1

            def rows(array: Array) -> Array:
                own = min(frame, array.shape[0] - 1)  # One background may serve all frames.
                return array[own : own + 1, :, ::stride, :]

            if progress.iteration == 1:
                parts = problem.data, problem.background, problem.weights
                self._sample = Problem(problem.imaging, *map(rows, parts))
            deviance = math.nan
            if prediction is not None:
                deviance = problem.device.host(self._sample.deviance(rows(prediction))).item()
            self._rows.append((channel.index, progress.iteration, progress.seconds, deviance))
        with callers_code():
            return self._callback and self._callback(progress)

    def columns(self) -> dict[str, NDArray[Any]]:
        columns = map(np.array, zip(*self._rows, strict=True))
        return dict(zip(("channel", "iteration", "seconds", "deviance"), columns, strict=True))
