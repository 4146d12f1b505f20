"""What `restore` gives besides a volume: the predicted image, and the history."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array
from refocal.errors import callers_code
from refocal.model.geometry import Floats
from refocal.model.problem import Problem
from refocal.pipeline.plan import Job
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.setup import Setup
from refocal.solving.loop import Callback
from refocal.solving.stopping import Progress

HISTORY_PIXELS = 1 << 15
"""About this many pixels of a frame give the deviance in a history."""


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
