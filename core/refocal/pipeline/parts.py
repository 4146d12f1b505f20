"""What finished jobs leave behind, until it is joined into the result."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.io import atomic_write
from refocal.model.geometry import Floats
from refocal.pipeline.fit import Fit
from refocal.pipeline.plan import Job, Plan
from refocal.solving.loop import Solution
from refocal.solving.residual import Misfit

Volumes = NDArray[np.float32]


@dataclass(frozen=True)
class JobReport:
    """What a job reports. All but `fit` has the types that JSON has."""

    reached: dict[str, Any]
    """The solver's keys that its stopping criterion fixed, such as the count."""
    iterations: int
    left_out: dict[str, int]
    seconds: dict[str, float]
    peak_bytes: int
    fit: Fit | None = None
    """Only a job that holds the first frame has it."""


class Parts(ABC):
    """A store of the jobs' results."""

    @abstractmethod
    def keep(self, plan: Plan, job: Job, solution: Solution, report: JobReport) -> None: ...

    @abstractmethod
    def plane(self, plan: Plan, job: Job, frame: int, z: int) -> Volumes: ...

    def finished(self, plan: Plan, job: Job) -> JobReport | None:
        """The report of a job that an earlier run finished."""
        return None

    def planes(self, plan: Plan) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Each plane of the result in the order T, C, Z, after its time point and channel."""
        setup = plan.setup
        restored = {channel.index: number for number, channel in enumerate(setup.channels)}
        shares = {tile: plan.tiles.share(tile) for tile in plan.tiles}

        def solved(times: range, frame: int, index: int, z: int) -> NDArray[Any]:
            if index not in restored:
                own = slice(setup.planes.start + z, setup.planes.start + z + 1)
                (plane,) = setup.recording.read(times[frame], index, (own, *setup.window))
            elif len(shares) == 1:
                plane = self.plane(plan, Job(restored[index], times, *shares), frame, z)
            else:
                plane = np.zeros(setup.solved_grid.crop_shape[1:], np.float32)
                for tile, share in shares.items():
                    job = Job(restored[index], times, tile)
                    plane[tile.voxels] += share * self.plane(plan, job, frame, z)
            return np.asarray(plane)

        room = math.prod(plan.grid.shape)  # The solver's volumes are gone by now.
        for times in plan.batches:
            for frame, index in product(range(len(times)), setup.written):
                for plane in setup.postprocessor.planes(partial(solved, times, frame, index), room):
                    yield times[frame], index, plane

    def array(self, plan: Plan) -> Volumes:
        """The whole result, with axes TCZYX."""
        volume = np.empty(plan.shape, np.float32)
        for index, (*_, plane) in zip(np.ndindex(plan.shape[:3]), self.planes(plan), strict=True):
            volume[index] = plane
        return volume


class PartsInMemory(Parts):
    def __init__(self, with_images: bool = False) -> None:
        self._volumes: dict[Job, Volumes] = {}
        self._with_images = with_images
        self.images: dict[Job, Floats] = {}
        """Each job's predicted image. It needs the light from the margins, which a result lacks."""

    def keep(self, plan: Plan, job: Job, solution: Solution, report: JobReport) -> None:
        self._volumes[job], imaging = solution.volumes, solution.imaging
        if self._with_images:
            self.images[job] = imaging.device.host(imaging.project(solution.estimate))

    def plane(self, plan: Plan, job: Job, frame: int, z: int) -> Volumes:
        if job not in self._volumes:  # The run was cancelled before it.
            return np.zeros(plan.grid.crop_shape[1:], np.float32)
        plane: Volumes = self._volumes[job][frame, z]
        return plane


@dataclass(frozen=True)
class PartsOnDisk(Parts):
    """One atomically written file for each job: raw float32 planes, a line of JSON, and the fit."""

    folder: Path

    def keep(self, plan: Plan, job: Job, solution: Solution, report: JobReport) -> None:
        with atomic_write(self._path(plan, job)) as draft, draft.open("wb") as file:
            file.write(np.ascontiguousarray(solution.volumes, "<f4").data)
            file.write(json.dumps(asdict(replace(report, fit=None))).encode() + b"\n")
            if fit := report.fit:
                for array in [astuple(fit.misfit), astuple(fit.halfway)], fit.xy, fit.xz:
                    np.save(file, array)

    def plane(self, plan: Plan, job: Job, frame: int, z: int) -> Volumes:
        planes, rows, columns = plan.grid.crop_shape
        offset = 4 * (frame * planes + z) * rows * columns
        values = np.fromfile(self._path(plan, job), "<f4", rows * columns, offset=offset)
        return values.reshape(rows, columns)

    def finished(self, plan: Plan, job: Job) -> JobReport | None:
        faults = OSError, EOFError, ValueError, TypeError
        with suppress(*faults), self._path(plan, job).open("rb") as file:
            file.seek(4 * len(job.times) * int(np.prod(plan.grid.crop_shape)))
            report = JobReport(**json.loads(file.readline()))
            if job.times.start != plan.setup.times.start:
                return report
            (misfit, halfway), xy, xz = (np.load(file) for _ in range(3))
            fit = Fit(Misfit(*misfit.tolist()), Misfit(*halfway.tolist()), xy, xz)
            return replace(report, fit=fit)
        return None

    def _path(self, plan: Plan, job: Job) -> Path:
        layout = f"{plan.tiles.y.count}x{plan.tiles.x.count}x{plan.frames}"
        return self.folder / f"{layout}-c{job.channel}-t{job.times.start}-{job.tile.index}.part"
