"""A recipe applied to one recording: the optics, sampling and extent of what is restored."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from refocal.camera.sensor import EVERYWHERE, Background, LeftOut, Sensor
from refocal.camera.settings import Camera
from refocal.components.component import Auto
from refocal.errors import RefocalError
from refocal.io import Recording, open_positions
from refocal.io.image_source import ArrayImage
from refocal.io.picture import Projections
from refocal.model.geometry import Acquisition, Floats, Grid, Shape, Tiling, Window
from refocal.model.measurement import Measurement, Preprocessor
from refocal.model.operator import Operator
from refocal.model.parameter import Parameter
from refocal.model.postprocessor import Postprocessor
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.optics.aberrations import SPECIMEN_TERMS, WavefrontFit
from refocal.optics.alignment import ChannelMap
from refocal.pipeline.source import Source
from refocal.pipeline.tiles import Tile, within
from refocal.recipe.job_keys import Crop
from refocal.recipe.sections import Recipe
from refocal.solving.stopping import StoppingCriterion

FROM_DATA = "the data"
"""The origin of a value that was estimated."""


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
    psf_parameters: tuple[Parameter, ...] = ()
    """The keys of `psf` that hold only a first guess, until they are fitted."""
    open_terms: tuple[str, ...] = SPECIMEN_TERMS
    """What `aberrations: auto` fits. A batch leaves only the mountant to each file."""
    wavefront_fit: WavefrontFit | None = None
    reference_time: int = 0
    """The time point on which everything is estimated."""
    reference: Projections | None = None
    first_frame: Projections | None = None
    highest_count: float = -math.inf
    """The highest count in the reference frame of a series."""
    trial_seconds: float = 0.0
    """The time that estimating the solver's keys took."""
    stop: StoppingCriterion | None = None
    """A criterion that Python gave in place of the solver's `iterations`."""
    start: Floats | None = None
    """A starting estimate (t, z, y, x) that Python gave, on the whole grid or its written part."""
    alignment: ChannelMap | None = None

    def sensor(self, shape: Shape) -> Sensor:
        assert not isinstance(self.background, str), "The background is estimated first."
        return replace(Sensor.of(self.camera, self.background, shape), brightest=self.highest_count)

    def estimated(self, *keys: str, **changes: Any) -> ChannelSetup:
        """A copy with these changes, in which the dotted keys came from the data."""
        return replace(self, origins={**self.origins, **dict.fromkeys(keys, FROM_DATA)}, **changes)


@dataclass(frozen=True)
class Setup:
    """A recipe applied to one recording. Resolve makes it, and estimate fills in the rest."""

    recipe: Recipe
    """The recipe as it was given."""
    source: Source
    channels: tuple[ChannelSetup, ...]
    copied: tuple[int, ...]
    """The channels that pass through."""
    operator: Operator[Any]
    acquisition: Acquisition
    """The sampling of a whole recorded frame."""
    crop: Crop
    origins: Mapping[str, str]
    warnings: tuple[str, ...] = ()
    """What had to be assumed about the files."""
    findings: tuple[str, ...] = ()
    """Notes on what was estimated from the data."""
    _sensors: dict[int, Sensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def recording(self) -> Recording:
        return as_recorded_by(self.channels[0].psf, self.source.recording)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.warnings, *self.findings)

    @property
    def written(self) -> list[int]:
        """The file's channels that the result has, in order."""
        return sorted([*self.copied, *(channel.index for channel in self.channels)])

    @cached_property
    def times(self) -> range:
        span = self.crop.span("t", self.recording.shape[0])
        return range(span.start, span.stop)

    @property
    def planes(self) -> slice:
        return self.crop.span("z", self.acquisition.shape[0])

    @cached_property
    def window(self) -> Window:
        """The part of the prepared frame that is restored."""
        whole = self.preprocessor.prepared
        is_cut = self.crop.y or self.crop.x
        tiling = self.operator.tiling(self.channels[0].psf, whole) if is_cut else None
        rows, columns = map(
            self.crop.span, "yx", whole.shape[1:], tiling.period if tiling else (1, 1), strict=True
        )
        return rows, columns

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The operator's preprocessor, for the planes that are restored."""
        return self.operator.preprocessor(self.channels[0].psf, self.acquisition.cut(self.planes))

    @cached_property
    def prepared(self) -> Acquisition:
        """The sampling of all that is fitted in one frame."""
        return self.preprocessor.prepared.cut(slice(None), self.window)

    @cached_property
    def leading_psf(self) -> PsfModel:
        """The PSF that lays out the grid of all channels, as it needs the widest margins."""
        psfs = (channel.psf for channel in self.channels)
        return max(psfs, key=lambda psf: math.prod(self.operator.grid(psf, self.prepared).shape))

    @cached_property
    def tiling(self) -> Tiling | None:
        tiling = self.operator.tiling(self.leading_psf, self.prepared)
        maps = [channel.alignment for channel in self.channels if channel.alignment]
        if not (tiling and maps):
            return tiling
        pixel = np.array(self.acquisition.spacing_um[1:])
        shifts = [each.largest_um(pixel * self.acquisition.shape[1:])[1:] / pixel for each in maps]
        rows, columns = np.ceil(np.max(shifts, axis=0) + tiling.overlap).astype(int).tolist()
        return replace(tiling, overlap=(rows, columns))

    @cached_property
    def solved_grid(self) -> Grid:
        """The grid on which the whole field is solved, placed by the crop."""
        grid = self.operator.grid(self.leading_psf, self.prepared)
        shares = np.divide(self.prepared.corner_px, self.prepared.shape[1:])
        corner = grid.corner_um + self.acquisition.shifts_um[self.planes.start]
        top, left = corner + shares * grid.crop_shape[1:] * grid.pixel_um
        return replace(grid, corner_um=(float(top), float(left)))

    @cached_property
    def postprocessor(self) -> Postprocessor:
        return self.operator.postprocessor(self.leading_psf, self.prepared, self.solved_grid)

    @property
    def grid(self) -> Grid:
        """The grid of the whole result."""
        return self.postprocessor.grid

    @property
    def keeps_voxels(self) -> bool:
        """Whether one voxel is solved for each pixel of the input, and no others are written."""
        is_plain = self.preprocessor.is_identity
        return is_plain and self.solved_grid.crop_shape == self.prepared.shape

    @property
    def voxel_um(self) -> tuple[float, float, float]:
        """The voxel size that the result states."""
        (z, y, x), frames = self.grid.voxel_um, self.preprocessor.recorded
        is_stack = "Z" in self.channels[0].psf.frame_axes and not frames.skew
        if self.recipe.output_z_step == "input" and is_stack and (step := frames.voxel_um[0]):
            z = math.copysign(step, z)
        return z, y, x

    @cached_property
    def background_bytes(self) -> int:
        """The size of the largest background image as float32. It may have all planes."""
        sizes = [0]
        for background in (channel.background for channel in self.channels):
            if isinstance(background, Path | ArrayImage):
                with suppress(RefocalError):  # Reading it says what is wrong, and under which key.
                    sizes.append(math.prod(open_positions(background)[0].shape))
        return 4 * max(sizes)

    def measure(
        self, channel: ChannelSetup, times: range | None = None, tile: Tile | None = None
    ) -> tuple[Measurement, LeftOut]:
        """What is fitted, by default in all of the first frame, and the pixels that are not."""
        window = within(self.window, tile.window) if tile else self.window
        owned = tile.owned if tile else EVERYWHERE
        recorded, left_out = self._recorded(channel, times or self.times[:1], window, owned)
        if self.preprocessor.is_identity:
            return recorded, left_out
        prepared = self._preprocessor_for(channel).apply(recorded)
        parts = (_cut(part, window) for part in vars(prepared).values())
        # Whole frames were read, so the first tile counts for all.
        return Measurement(*parts), LeftOut() if tile and tile.index else left_out

    def expected_counts(self, channel: ChannelSetup, time: int, prediction: Floats) -> Floats:
        """What the camera would record (z, y, x), given the operator's image of a specimen."""
        recorded, _ = self._recorded(channel, range(time, time + 1), self.window, EVERYWHERE)
        if not self.preprocessor.is_identity:
            prepared = self._preprocessor_for(channel).apply(recorded)
            light = np.zeros_like(prepared.data)
            light[..., *self.window] = prediction
            prediction = self.preprocessor.invert(light * prepared.gains)
        counts: Floats = (prediction + recorded.background) * recorded.gains + recorded.offset
        return counts.reshape(recorded.data.shape[1:])

    def _preprocessor_for(self, channel: ChannelSetup) -> Preprocessor:
        return self.operator.preprocessor(channel.psf, self.preprocessor.recorded)

    def _recorded(
        self, channel: ChannelSetup, times: range, window: Window, owned: Window
    ) -> tuple[Measurement, LeftOut]:
        """The camera's corrected frames. For a preprocessor they are whole."""
        if channel.index not in self._sensors:
            self._sensors.clear()  # Jobs come channel by channel, and a background may be large.
            self._sensors[channel.index] = channel.sensor(self.acquisition.shape)
        if not self.preprocessor.is_identity:
            window, owned = (slice(0, None), slice(0, None)), EVERYWHERE
        region = self.planes, *window
        frames = [self.recording.read(time, channel.index, region) for time in times]
        raw = frames[0][None] if len(frames) == 1 else np.stack(frames)
        del frames
        z, y, x = (span.start for span in region)
        return self._sensors[channel.index].measure(raw, (z, y, x), owned, times)


def as_recorded_by(psf: PsfModel, recording: Recording) -> Recording:
    """The recording with the axes that the microscope declares."""
    if psf.frame_axes == "YX":
        return recording.as_series()
    if recording.question:
        raise RefocalError(f"{recording.path}: {recording.question}")
    return recording


def _cut(array: Any, window: Window) -> Any:
    if not np.ndim(array):
        return array
    sizes = zip(window, array.shape[-2:], strict=True)
    rows, columns = (span if size > 1 else slice(None) for span, size in sizes)
    return np.ascontiguousarray(array[..., rows, columns])
