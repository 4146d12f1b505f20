"""Cutting the work into independent jobs that fit in memory."""

import math
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property

from refocal.arrays.memory import GB, PROCESS_BYTES, budget_bytes
from refocal.arrays.select import select_device
from refocal.arrays.threads import thread_count, using_threads
from refocal.errors import RefocalError, naming_failure
from refocal.estimation.model import brightness, settle, survey_bytes
from refocal.model.geometry import Acquisition, Grid
from refocal.pipeline.memory import job_bytes, thread_bytes
from refocal.pipeline.resolve import outline
from refocal.pipeline.setup import ChannelSetup, Setup, overrides
from refocal.pipeline.source import Source
from refocal.pipeline.tiles import Tiles, within
from refocal.recipe.sections import Recipe
from refocal.solving.sample import brightest_window

TRIAL_OVERLAPS = 4
"""The side of the crop on which a solver is settled."""
TRIAL_SHARE = 0.25
"""Of the field's work. Such a trial costs no more than running the field past its best."""
HEADROOM = 1.1
"""For the error of the prediction."""
THREAD_SHARE = 0.25
"""Of the memory. Where it is short, threads get no more, as smaller tiles waste their work."""
BACKGROUND_COPIES = 3
"""Held while an image of the background is read and corrected."""
PREPARING_COPIES, PREPARED_COPIES = 6, 4
"""Of a recorded frame: those made for each that an operator prepares, and those that it keeps."""
WRITING_PLANES = 6
"""Whole planes that are held while the result is joined, written and drawn."""


@dataclass(frozen=True)
class Job:
    channel: int
    """Its place among those that are restored."""
    times: range
    tile: int


@dataclass(frozen=True)
class Resources:
    """What each process that solves may use."""

    memory_gb: float | None = None
    """Shared by `processes`. None is a safe share of what is free."""
    processes: int = 1
    threads: int | None = None
    reserved_bytes: float = 0
    """For the process that only directs them."""
    layout: tuple[int, int, int] | None = None
    """Tiles along y and x, and frames in a job (0 if unknown): used if they can be, and fit."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Jobs of one run may share a built operator. Between runs, its files may have changed."""


@dataclass(frozen=True)
class Plan:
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
        """Of each process that solves."""
        return self.resources.threads or thread_count()

    @cached_property
    def acquisition(self) -> Acquisition:
        """Of every job's tile."""
        prepared = self.setup.prepared
        return replace(prepared, shape=(prepared.shape[0], *self.tiles.shape))

    @cached_property
    def grid(self) -> Grid:
        """Of every job's tile."""
        return self.setup.operator.grid(self.setup.leading_psf, self.acquisition)

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        """Of the result: T, C, Z, Y, X."""
        return (len(self.setup.times), len(self.setup.written), *self.setup.grid.crop_shape)

    @property
    def batches(self) -> list[range]:
        times = self.setup.times
        return [times[first : first + self.frames] for first in range(0, len(times), self.frames)]

    @property
    def job_count(self) -> int:
        return len(self.setup.channels) * len(self.batches) * len(self.tiles)

    def jobs(self, channel: int) -> list[Job]:
        tiles = range(len(self.tiles))
        return [Job(channel, times, tile) for times in self.batches for tile in tiles]

    def trial(self, channel: int) -> "Plan | None":
        """A bright crop on which to settle a channel's solver, or None if its first job does so.

        A large field takes one even when it is not tiled, so that memory does not sway the choice.
        """
        setup, axes = self.setup, (self.tiles.y, self.tiles.x)
        rows, columns = (min(TRIAL_OVERLAPS * max(a.overlap, 1), a.size) * a.pixels for a in axes)
        light = brightness(setup.channels[channel])
        window = brightest_window(light, (rows, columns), (axes[0].pixels, axes[1].pixels))
        time = setup.channels[channel].reference_time
        crop = replace(setup, times=range(time, time + 1), window=within(setup.window, window))
        trial = replace(self, setup=crop, tiles=Tiles.whole((rows, columns)), frames=1)
        is_cheap = trial.voxels_per_frame <= TRIAL_SHARE * math.prod(setup.grid.shape)
        return trial if is_cheap or len(self.tiles) > 1 else None

    @cached_property
    def peak_bytes(self) -> float:
        """Predicted for the whole run."""
        setup = self.setup
        planes = WRITING_PLANES * 4 * math.prod(setup.grid.crop_shape[1:])
        reading = PROCESS_BYTES + max(survey_bytes(setup), planes)
        reading += BACKGROUND_COPIES * setup.background_bytes
        with using_threads(self.threads):  # An operator may count scratch space of its own.
            each = max(reading, setup.background_bytes + max(map(self._job_bytes, setup.channels)))
        return self.resources.reserved_bytes + self.resources.processes * each + self.thread_bytes

    @property
    def thread_bytes(self) -> float:
        """The part of the peak that is due to having several threads in each process."""
        threads = self.threads if self.device == "cpu" else 1
        return self.resources.processes * thread_bytes(self.grid, self.frames, threads)

    def with_fewer_threads(self) -> "Plan":
        return replace(self, resources=replace(self.resources, threads=2 * self.threads // 3))

    def _job_bytes(self, channel: ChannelSetup) -> float:
        operator, tile = self.setup.operator, (self.acquisition, self.grid)
        solving = job_bytes(operator, channel.solver, channel.psf, *tile, self.frames)
        if not overrides(operator, "prepare"):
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
        """Those solved for, margins and overlaps included."""
        return len(self.tiles) * math.prod(self.grid.shape)


def make_plan(recipe: Recipe, source: Source, resources: Resources) -> Plan:
    """Refuses what cannot fit before it spends any time on the pixels."""
    with using_threads(resources.threads):
        device = select_device(recipe.device)
        setup = outline(recipe, source)
    limit = budget_bytes(resources.memory_gb, device, resources.processes) / GB
    tiles = Tiles.whole(setup.prepared.shape[1:], setup.tiling)
    frames = min(setup.operator.batch_frames(), len(setup.times))
    whole = Plan(setup, tiles, frames, resources, limit, device.name)
    plan = _laid_out(whole) or _fitted(whole)
    finding = naming_failure("Finding the background and the geometry", device.name)
    with using_threads(plan.threads), finding:
        return replace(plan, setup=settle(setup, select_device(recipe.device)))


def _laid_out(whole: Plan) -> Plan | None:
    """In the resources's layout, if it has one that is possible and fits."""
    if whole.resources.layout is None:
        return None
    rows, columns, frames = whole.resources.layout
    tiles = whole.tiles.cut(rows, columns)
    if tiles is None or not 0 <= frames <= whole.frames:
        return None
    # The planner cuts tiles only for single frames.
    plan = replace(whole, tiles=tiles, frames=frames or 1)
    if not frames and len(tiles) == 1:
        plan = _with_frames_that_fit(whole)
    while not plan.fits and plan.threads > 1:
        plan = plan.with_fewer_threads()
    return plan if plan.fits else None


def _with_frames_that_fit(plan: Plan) -> Plan:
    while not plan.fits and plan.frames > 1:
        plan = replace(plan, frames=plan.frames // 2)
    return plan


def _fitted(whole: Plan) -> Plan:
    """With as many frames together as fit; failing that, with the tiles that waste the least."""
    plan = _with_frames_that_fit(whole)
    if plan.fits:
        return plan
    choices = plan.tiles.fitting(lambda tiles: replace(plan, tiles=tiles).fits)
    best = min((replace(plan, tiles=each) for each in choices), key=lambda p: p.voxels_per_frame)
    if plan.threads > 1 and (
        not best.fits or best.thread_bytes > THREAD_SHARE * best.memory_gb * GB
    ):
        return _fitted(whole.with_fewer_threads())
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
        "or restore a part with input.crop",
    ]
    needed_gb = math.ceil(100 * HEADROOM * least.peak_bytes / GB) / 100
    return (
        f"memory_gb: {setup.source.path.name} needs {needed_gb} GB {cut}, "
        f"but {limit} {least.memory_gb:.3g} GB. {', '.join(remedies)}."
    )
