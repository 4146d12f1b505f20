"""A run as a viewer shows it: its progress, its estimate so far, and its residual."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from refocal.apps.watching.scene import Scene, from_solved, scene_of
from refocal.arrays.device import Array
from refocal.errors import callers_code
from refocal.model.geometry import Floats, Shape, Window
from refocal.model.problem import Problem
from refocal.pipeline.fit import residual_of
from refocal.pipeline.plan import Job, Plan
from refocal.pipeline.reporter import Output, Reporter
from refocal.solving.loop import Solution
from refocal.solving.stopping import Progress

MOST_VOXELS = 1 << 24
"""The size of a snapshot. Of a larger volume, it has every second row and column, or fewer."""
LEAST_SECONDS, SNAPSHOT_SHARE = 0.25, 0.1
"""The least time between two snapshots, and the most that they may add to a run's time."""


@dataclass(frozen=True)
class Headway:
    """How far one position's jobs have come."""

    share: float
    """From 0 to 1. Under `iterations: auto` it rests on a guess, and never falls."""


@dataclass(frozen=True)
class Snapshot:
    """One channel of one time point as it stands. Tiles that have not begun are 0."""

    kind: Literal["estimate", "residual"]
    """A residual is the data less their prediction, in units of the noise."""
    channel: int
    time: int
    values: Floats
    """With axes z, y, x."""
    to_result: Floats
    """The affine map of its indices, like those of a `Scene`."""


Watch = Callable[[Scene | Headway | Snapshot | Output], object]


class _Mosaic:
    """A volume that is filled tile by tile, at a stride that keeps it small."""

    def __init__(self, shape: Shape) -> None:
        self.stride = math.ceil(math.sqrt(math.prod(shape) / MOST_VOXELS))
        rows, columns = (math.ceil(size / self.stride) for size in shape[1:])
        self.values = np.zeros((shape[0], rows, columns), np.float32)
        self.scaling = np.diag([1.0, self.stride, self.stride, 1.0])

    def kept(self, corner: tuple[int, int]) -> Window:
        """The rows and columns that it takes from a block with this corner."""
        rows, columns = (slice(-start % self.stride, None, self.stride) for start in corner)
        return rows, columns

    def paste(self, corner: tuple[int, int], kept: Floats) -> None:
        top, left = (math.ceil(start / self.stride) for start in corner)
        self.values[:, top : top + kept.shape[1], left : left + kept.shape[2]] = kept


class Watcher(Reporter):
    """Reports to a `watch`. It pictures each channel's reference frame, which is solved first."""

    def __init__(self, watch: Watch) -> None:
        self._watch: Watch = callers_code()(watch)

    def another(self) -> Watcher:
        return Watcher(self._watch)

    def solving(self, plan: Plan, resumed: int) -> None:
        self._plan, self._scene = plan, scene_of(plan.setup)
        self._channel, self._due, self._share = -1, 0.0, 0.0
        self._watch(self._scene)

    def advance(self, share: float) -> None:
        self._share = max(self._share, share)
        self._watch(Headway(self._share))

    def iterated(self, job: Job, progress: Progress) -> None:
        if (started := time.perf_counter()) >= self._due and self._is_pictured(job):
            self._show_estimate(job, progress.problem, progress.step.estimate)
            spent = time.perf_counter() - started
            self._due = started + max(LEAST_SECONDS, spent / SNAPSHOT_SHARE)

    def solved(self, job: Job, problem: Problem, solution: Solution) -> None:
        if not self._is_pictured(job):
            return
        self._show_estimate(job, problem, solution.estimate)
        # A residual is of a problem's first frame.
        image = problem.imaging.project(solution.estimate[:1, ...])
        residual, mosaic = residual_of(self._plan, job, problem, image), self._residual
        spans = zip(job.tile.window, job.tile.owned, strict=True)
        top, left = (window.start + owned.start for window, owned in spans)
        planes = (
            residual.section(slice(z, z + 1), job.tile.owned[0])[1, 0][mosaic.kept((top, left))]
            for z in range(len(mosaic.values))
        )
        mosaic.paste((top, left), np.nan_to_num(np.stack(list(planes))))
        index = self._plan.setup.channels[job.channel].index
        to_result = self._scene.from_fitted @ mosaic.scaling
        self._watch(Snapshot("residual", index, job.times.start, mosaic.values.copy(), to_result))

    def finished(self, output: Output) -> None:
        self._watch(output)

    def _is_pictured(self, job: Job) -> bool:
        return self._plan.setup.channels[job.channel].reference_time in job.times

    def _show_estimate(self, job: Job, problem: Problem, estimate: Array) -> None:
        setup = self._plan.setup
        if job.channel != self._channel:  # Jobs come channel by channel.
            self._channel = job.channel
            self._estimate = _Mosaic(setup.solved_grid.crop_shape)
            self._residual = _Mosaic(setup.prepared.shape)
        channel, mosaic = setup.channels[job.channel], self._estimate
        top, left = (span.start for span in job.tile.voxels)
        volume = problem.written(estimate)[job.times.index(channel.reference_time), ...]
        mosaic.paste((top, left), problem.device.host(volume[:, *mosaic.kept((top, left))]))
        if mosaic.stride == 1:
            values, to_result = setup.postprocessor.apply(mosaic.values.copy()), mosaic.scaling
        else:
            values, to_result = mosaic.values.copy(), from_solved(setup) @ mosaic.scaling
        self._watch(Snapshot("estimate", channel.index, channel.reference_time, values, to_result))
