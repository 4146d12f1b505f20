"""A recipe applied to one recording: the optics, sampling and extent of what is restored."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.camera.sensor import EVERYWHERE, Background, LeftOut, Sensor
from refocal.camera.settings import Camera
from refocal.components.component import Auto
from refocal.errors import RefocalError
from refocal.io import Recording, open_positions
from refocal.io.picture import Projections
from refocal.model.geometry import Acquisition, Grid, Shape, Tiling
from refocal.model.operator import Measurement, Operator
from refocal.model.psf import PsfModel, StackPsf
from refocal.model.solver import Solver
from refocal.pipeline.source import Source
from refocal.pipeline.tiles import Window, within
from refocal.recipe.sections import Recipe


@dataclass(frozen=True)
class ChannelSetup:
    """One of the file's channels, to be restored."""

    index: int
    psf: PsfModel
    solver: Solver
    camera: Camera
    background: Background | Auto
    origins: Mapping[str, str]
    """Where each value came from, in words, by its dotted key."""
    before: Projections | None = None
    """Of the first frame."""
    reference_time: int = 0
    """The frame on which the geometry and the solver's automatic keys are chosen."""
    clearest: Projections | None = None
    brightest: float = -math.inf
    """The highest count in that frame."""

    def sensor(self, shape: Shape) -> Sensor:
        assert not isinstance(self.background, str), "The background is settled first."
        return replace(Sensor.of(self.camera, self.background, shape), brightest=self.brightest)


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    """As it was given."""
    source: Source
    channels: tuple[ChannelSetup, ...]
    copied: tuple[int, ...]
    """The channels that pass through."""
    operator: Operator[Any]
    acquisition: Acquisition
    """Of a whole recorded frame."""
    times: range
    planes: slice
    window: Window
    """The part of the prepared frame that is restored."""
    origins: Mapping[str, str]
    warnings: tuple[str, ...] = ()
    """What had to be assumed about the files."""
    findings: tuple[str, ...] = ()
    """What the pixels showed."""
    _sensors: dict[int, Sensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def recording(self) -> Recording:
        return as_recorded_by(self.channels[0].psf, self.source.recording)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.warnings, *self.findings)

    @cached_property
    def background_bytes(self) -> int:
        """Of the largest background image, as float32. It may have all the planes of a frame."""
        sizes = [0]
        for background in (channel.background for channel in self.channels):
            if isinstance(background, np.ndarray):
                sizes.append(background.size)
            elif isinstance(background, Path):
                with suppress(RefocalError):  # Reading it says what is wrong, and under which key.
                    sizes.append(math.prod(open_positions(background)[0].shape))
        return 4 * max(sizes)

    @property
    def written(self) -> list[int]:
        """The file's channels that the result has, in order."""
        return sorted([*self.copied, *(channel.index for channel in self.channels)])

    @cached_property
    def recorded(self) -> Acquisition:
        """Of the planes that are restored."""
        whole, first = self.acquisition, self.planes.start
        count = self.planes.stop - first
        if count == whole.shape[0]:
            return whole
        travel = whole.travel_um
        return replace(
            whole,
            shape=(count, *whole.shape[1:]),
            first_focus_um=float(whole.focus_um[first]),
            travel_um=travel and tuple(at - travel[first] for at in travel[self.planes]),
        )

    @cached_property
    def prepared(self) -> Acquisition:
        """Of all that is fitted in one frame."""
        whole = self.operator.prepared(self.channels[0].psf, self.recorded)
        rows, columns = (span.stop - span.start for span in self.window)
        return replace(whole, shape=(whole.shape[0], rows, columns))

    @cached_property
    def leading_psf(self) -> PsfModel:
        """The one that lays out the grid of all channels: that which needs the widest margins."""
        psfs = (channel.psf for channel in self.channels)
        return max(psfs, key=lambda psf: math.prod(self.operator.grid(psf, self.prepared).shape))

    @cached_property
    def tiling(self) -> Tiling | None:
        return self.operator.tiling(self.leading_psf, self.prepared)

    @cached_property
    def grid(self) -> Grid:
        """Of the whole result, placed by the crop."""
        grid = self.operator.grid(self.leading_psf, self.prepared)
        shares = np.divide([span.start for span in self.window], self.prepared.shape[1:])
        top, left = grid.corner_um + shares * grid.crop_shape[1:] * grid.pixel_um
        return replace(grid, corner_um=(float(top), float(left)))

    def measure(
        self,
        channel: ChannelSetup,
        times: range | None = None,
        tile: Window | None = None,
        owned: Window | None = None,
    ) -> tuple[Measurement, LeftOut]:
        """What is fitted, by default in the first frame, and the pixels in `owned` that are not."""
        times = times or self.times[:1]
        window = within(self.window, tile) if tile else self.window
        if channel.index not in self._sensors:
            self._sensors.clear()  # Jobs come channel by channel, and a background may be large.
            self._sensors[channel.index] = channel.sensor(self.acquisition.shape)
        sensor = self._sensors[channel.index]
        if not overrides(self.operator, "prepare"):
            raw = self._read(channel, times, (self.planes, *window))
            origin = (self.planes.start, window[0].start, window[1].start)
            return sensor.measure(raw, origin, owned or EVERYWHERE, times)
        # Preparing may move pixels, so it takes whole frames, and the first tile counts for all.
        raw = self._read(channel, times, (self.planes,))
        recorded, left_out = sensor.measure(raw, (self.planes.start, 0, 0), times=times)
        prepared = self.operator.prepare(channel.psf, self.recorded, recorded)
        parts = (_cut(part, window) for part in vars(prepared).values())
        is_first = not tile or tile[0].start == tile[1].start == 0
        return Measurement(*parts), left_out if is_first else LeftOut()

    def _read(self, channel: ChannelSetup, times: range, region: tuple[slice, ...]) -> NDArray[Any]:
        frames = [self.recording.read(time, channel.index, region) for time in times]
        return frames[0][None] if len(frames) == 1 else np.stack(frames)


def as_recorded_by(psf: PsfModel, recording: Recording) -> Recording:
    """Only a focal stack has planes. For another microscope, they are time points."""
    if not isinstance(psf, StackPsf):
        return recording.as_series()
    if recording.question:
        raise RefocalError(f"{recording.path}: {recording.question}")
    return recording


def overrides(operator: Operator[Any], method: str) -> bool:
    """Whether an operator has its own version of a method that needs whole frames."""
    return getattr(type(operator), method) is not getattr(Operator, method)


def _cut(array: Any, window: Window) -> Any:
    if not np.ndim(array):
        return array
    sizes = zip(window, array.shape[2:], strict=True)
    rows, columns = (span if size > 1 else slice(None) for span, size in sizes)
    return np.ascontiguousarray(array[:, :, rows, columns])
