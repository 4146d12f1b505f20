"""The plan stage: cutting the work into independent jobs that fit in memory."""

import math
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from refocal.arrays.memory import GB, PROCESS_BYTES, budget_bytes
from refocal.arrays.select import select_device
from refocal.arrays.threads import thread_count, using_threads
from refocal.errors import RefocalError
from refocal.model.geometry import Acquisition, Grid
from refocal.optics.warp import warp_bytes
from refocal.pipeline.memory import compiler_bytes, job_bytes, survey_bytes, thread_bytes
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.tiles import Tile, Tiles

HEADROOM = 1.1
"""The factor on the predicted memory, for the error of the prediction."""
THREAD_SHARE = 0.25
"""The most memory that threads get where it is short, as smaller tiles would waste their work."""
BACKGROUND_COPIES = 3
"""The copies of a background image that are held while it is read and corrected."""
PREPARING_COPIES, PREPARED_COPIES = 6, 4
"""The copies that a preprocessor makes of each recorded frame, and those that it keeps."""
WRITING_PLANES = 6
"""The whole planes that are held while the result is joined, written and drawn."""
COMPILING_GB = 1.0
"""A process with no more memory than this does without the compiler, which takes an eighth."""
TILED_WORK = 2
"""Tiles overlap more than they must, while all together have so many times the whole's voxels."""


@dataclass(frozen=True)
class Job:
    """One independent solve: a tile of one channel, at some time points."""

    channel: int
    """The channel's index among those that are restored."""
    times: range
    tile: Tile


@dataclass(frozen=True)
class Resources:
    """What each process that solves may use."""

    memory_gb: float | None = None
    """The limit that `processes` share. None is a safe share of what is free."""
    processes: int = 1
    threads: int | None = None
    reserved_bytes: float = 0
    """The memory that is set aside, as for the process that only directs the workers."""
    layout: tuple[int, int, int] | None = None
    """Tiles along y and x, and frames in a job (0 if unknown): used if they can be, and fit."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """An identifier of the run. Only its own jobs share a built operator, as files may change."""
    is_hurried: bool = False
    """Whether the first iteration is awaited, so that there is no time to compile."""

    @property
    def may_compile(self) -> bool:
        has_room = self.memory_gb is None or self.memory_gb > COMPILING_GB * self.processes
        return has_room and not self.is_hurried


@dataclass(frozen=True)
class Plan:
    """A setup cut into jobs, with their device and their memory."""

    setup: Setup
    tiles: Tiles
    frames: int
    """How many time points a job takes."""
    resources: Resources
    memory_gb: float
    """The limit in force, for all processes."""
    device: str

    @property
    def threads(self) -> int:
        """The threads of each process that solves."""
        return self.resources.threads or thread_count()

    @cached_property
    def acquisition(self) -> Acquisition:
        """The sampling of the first tile. All tiles have its shape."""
        prepared = self.setup.prepared
        return replace(prepared, shape=(prepared.shape[0], *self.tiles.shape))

    @cached_property
    def grid(self) -> Grid:
        """The grid of every tile."""
        return self.setup.operator.grid(self.setup.leading_psf, self.acquisition)

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        """The shape of the result: T, C, Z, Y, X."""
        return (len(self.setup.times), len(self.setup.written), *self.setup.grid.crop_shape)

    @property
    def batches(self) -> list[range]:
        times = self.setup.times
        return [times[first : first + self.frames] for first in range(0, len(times), self.frames)]

    @property
    def job_count(self) -> int:
        return len(self.setup.channels) * len(self.batches) * len(self.tiles)

    def jobs(self, channel: int) -> list[Job]:
        """A channel's jobs. The first, which finds the count, has the reference frame's light."""
        own, tiles = self.setup.channels[channel], list(self.tiles)
        if len(tiles) > 1 and (light := own.reference):
            brightest = max(tiles, key=lambda tile: np.nansum(light.xy[tile.window], dtype=float))
            tiles.sort(key=lambda tile: tile != brightest)
        batches = sorted(self.batches, key=lambda times: own.reference_time not in times)
        return [Job(channel, times, tile) for times in batches for tile in tiles]

    @cached_property
    def peak_bytes(self) -> float:
        """The predicted peak of the whole run."""
        setup = self.setup
        planes = WRITING_PLANES * 4 * math.prod(setup.grid.crop_shape[1:])
        survey = survey_bytes(setup.acquisition.shape, setup.recording.dtype.itemsize)
        reading = PROCESS_BYTES + max(survey, planes)
        reading += BACKGROUND_COPIES * setup.background_bytes
        with using_threads(self.threads):  # An operator may count scratch space of its own.
            each = max(reading, setup.background_bytes + max(map(self._job_bytes, setup.channels)))
        return self.resources.reserved_bytes + self.resources.processes * each + self.thread_bytes

    @property
    def thread_bytes(self) -> float:
        """The part of the peak that is due to having several threads in each process."""
        threads = self.threads if self.device == "cpu" else 1
        return self.resources.processes * thread_bytes(self.grid, self.frames, threads)

    def with_fewer_threads(self) -> Plan:
        return replace(self, resources=replace(self.resources, threads=2 * self.threads // 3))

    def _job_bytes(self, channel: ChannelSetup) -> float:
        operator, tile = self.setup.operator, (self.acquisition, self.grid)
        solving = job_bytes(operator, channel.solver, channel.psf, *tile, self.frames)
        if self.resources.may_compile and self.device == "cpu":
            solving += compiler_bytes(self.grid, self.frames)
        if channel.alignment:
            solving += warp_bytes(self.grid, self.frames)
        if self.setup.preprocessor.is_identity:
            return solving
        # Whole frames are prepared, however small the tile.
        frame = 4 * math.prod(self.setup.acquisition.shape)
        preparing = PREPARING_COPIES * (self.frames + 1) * frame
        built = PROCESS_BYTES + operator.memory_bytes(channel.psf, *tile, 1)
        return max(solving + PREPARED_COPIES * frame, built + preparing)

    @property
    def fits(self) -> bool:
        return HEADROOM * self.peak_bytes <= self.memory_gb * GB

    @property
    def voxels_per_frame(self) -> int:
        """The voxels that are solved for, margins and overlaps included."""
        return len(self.tiles) * math.prod(self.grid.shape)


def make_plan(setup: Setup, resources: Resources) -> Plan:
    """The fewest jobs that fit, or a refusal."""
    device = select_device(setup.recipe.device, resources.threads)
    limit = budget_bytes(resources.memory_gb, device, resources.processes) / GB
    tiles = Tiles.whole(setup.prepared.shape[1:], setup.tiling)
    frames = min(setup.operator.batch_frames(), len(setup.times))
    whole = Plan(setup, tiles, frames, resources, limit, device.name)
    return _in_given_layout(whole) or _fitting_in_memory(whole)


def _in_given_layout(whole: Plan) -> Plan | None:
    """The plan in the layout that was asked for, if that is possible and fits."""
    if whole.resources.layout is None:
        return None
    rows, columns, frames = whole.resources.layout
    tiles = whole.tiles.cut(rows, columns)
    if tiles is None or not 0 <= frames <= whole.frames:
        return None
    # The planner cuts tiles only for single frames.
    plan = _widened(replace(whole, tiles=tiles, frames=frames or 1))
    if not frames and len(tiles) == 1:
        plan = _with_frames_that_fit(whole)
    while not plan.fits and plan.threads > 1:
        plan = plan.with_fewer_threads()
    return plan if plan.fits else None


def _widened(plan: Plan) -> Plan:
    """The plan with the widest overlap that pays. Memory has no say, so that a record repeats."""
    tiling, most = plan.setup.tiling, TILED_WORK * math.prod(plan.setup.solved_grid.shape)
    if len(plan.tiles) == 1 or not tiling or plan.voxels_per_frame > most:
        return plan
    overlaps = np.linspace(tiling.reach, tiling.overlap, 15, endpoint=False)
    wider = (replace(plan, tiles=plan.tiles.widened(*overlap)) for overlap in overlaps)
    return next((each for each in wider if each.voxels_per_frame <= most), plan)


def _with_frames_that_fit(plan: Plan) -> Plan:
    while not plan.fits and plan.frames > 1:
        plan = replace(plan, frames=plan.frames // 2)
    return plan


def _fitting_in_memory(whole: Plan) -> Plan:
    """The plan with as many frames together as fit, or else with the least wasteful tiles."""
    plan = _with_frames_that_fit(whole)
    if plan.fits:
        return plan

    def fits(tiles: Tiles) -> bool:
        return _widened(replace(plan, tiles=tiles)).fits

    choices = (replace(plan, tiles=each) for each in plan.tiles.fitting(fits))
    best = _widened(min(choices, key=lambda each: (not fits(each.tiles), each.voxels_per_frame)))
    if plan.threads > 1 and (
        not best.fits or best.thread_bytes > THREAD_SHARE * best.memory_gb * GB
    ):
        return _fitting_in_memory(whole.with_fewer_threads())
    if not best.fits:
        raise RefocalError(_refusal(best))
    return best


def _refusal(least: Plan) -> str:
    given, setup = least.resources.memory_gb, least.setup
    is_own_limit = given is not None and math.isclose(given, least.memory_gb)
    limit = "memory_gb allows" if is_own_limit else "there is room for"
    cut = "even in the smallest tiles" if len(least.tiles) > 1 else "and cannot be cut into tiles"
    remedies = [
        "Raise memory_gb" if is_own_limit else "Free some memory",
        *["start fewer cluster.workers"] * (least.resources.processes > 1),
        "or restore a part with input.crop" if setup.tiling else "or ask for a smaller result",
    ]
    needed_gb = math.ceil(100 * HEADROOM * least.peak_bytes / GB) / 100
    return (
        f"memory_gb: {setup.source.path.name} needs {needed_gb} GB {cut}, "
        f"but {limit} {least.memory_gb:.3g} GB. {', '.join(remedies)}."
    )
