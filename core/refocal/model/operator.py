"""Operators: what turns a PSF into a linear map."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Device
from refocal.components.component import Component
from refocal.model.geometry import Acquisition, Floats, Grid, Tiling
from refocal.model.imaging import Imaging, LinearOperator, PylopsImaging, Window
from refocal.model.psf import PsfModel, PsfView

Psf = TypeVar("Psf", bound=PsfModel)

WINDOW_PIXELS = 1 << 17
"""Enough for a solver to try its settings on."""


@dataclass(frozen=True)
class Measurement:
    """Frames to fit, as NumPy arrays with axes (frames, z, y, x).

    Background and weights have four axes too, and broadcast against the data. A pixel that is
    not to be fitted has weight 0 and a finite value.
    """

    data: Floats
    background: Floats
    weights: Floats
    offset: Floats | float = 0.0
    """The counts that were taken from the data and the background as they were recorded."""
    gaps: NDArray[np.bool_] | None = None
    """Where nothing was imaged, in the data's shape. The result is 0 there."""


class Operator(Component, Generic[Psf]):
    """A model of image formation. Its fields are the recipe's `operator` keys.

    Only `build` is required. A run calls `settle` once, then `prepared` and `grid`, and for each
    job `prepare` and `build`. The first three take the acquisition as it was recorded; every
    other method takes the prepared one, or a tile of it.
    """

    plugin_hook = "operator", "refocal_operators"

    accepts: ClassVar[tuple[type[PsfModel], ...]] = (PsfModel,)
    """The kinds of PSF that this operator can use."""

    def settle(self, psf: Psf, acquisition: Acquisition, frame: Floats) -> Self:
        """A copy with nothing left to find, given a recorded frame (z, y, x)."""
        return self

    def prepared(self, psf: Psf, acquisition: Acquisition) -> Acquisition:
        """The sampling of what `prepare` returns."""
        return acquisition

    def prepare(self, psf: Psf, acquisition: Acquisition, recorded: Measurement) -> Measurement:
        """Turns what the camera recorded into what the linear map predicts."""
        return recorded

    def background(self, psf: Psf, acquisition: Acquisition, frame: Floats) -> float | None:
        """What `background: auto` is in a recorded frame, where only the operator can tell.

        Padding is NaN.
        """
        return None

    def unknowns(self, psf: Psf, acquisition: Acquisition) -> tuple[str, ...]:
        """Those of `first_focus_um` and `z_direction` that are missing and change the result."""
        return ()

    def grid(self, psf: Psf, acquisition: Acquisition) -> Grid:
        """The grid to reconstruct on. It is cheap: planning asks for it at several sizes."""
        return Grid.like(acquisition)

    @abstractmethod
    def build(
        self, psf: Psf, acquisition: Acquisition, grid: Grid, device: Device
    ) -> LinearOperator | Imaging:
        """The map from `grid` to the prepared data, as a PyLops operator or as an `Imaging`.

        The grid may have been chosen with another channel's PSF.
        """

    def imaging(self, psf: Psf, acquisition: Acquisition, grid: Grid, device: Device) -> Imaging:
        """What `build` gives, in the form that solvers use."""
        built = self.build(psf, acquisition, grid, device)
        if not isinstance(built, Imaging):
            built = PylopsImaging(built, grid, acquisition.shape, device)
        built.window = partial(self._window, psf, acquisition, device)
        return built

    def _window(self, psf: Psf, acquisition: Acquisition, device: Device) -> Window | None:
        tiling, (planes, *whole) = self.tiling(psf, acquisition), acquisition.shape
        if tiling is None:
            return None
        side = max(math.sqrt(WINDOW_PIXELS / planes), WINDOW_PIXELS / planes / min(whole))
        rows, columns = (
            min(period * math.ceil(max(side, overlap) / period), size)
            for size, overlap, period in zip(whole, tiling.overlap, tiling.period, strict=True)
        )
        if 2 * rows * columns > math.prod(whole):
            return None
        small = replace(acquisition, shape=(planes, rows, columns))
        return self.imaging(psf, small, self.grid(psf, small), device), tiling.period

    def tiling(self, psf: Psf, acquisition: Acquisition) -> Tiling | None:
        """How the data may be cut when they do not fit in memory. None forbids it."""
        return None

    def memory_bytes(self, psf: Psf, acquisition: Acquisition, grid: Grid, frames: int) -> int:
        """What the built map holds and needs while it works, without its input and output."""
        return 4 * 4 * math.prod(grid.shape)

    def batch_frames(self) -> int:
        """How many frames of a series are worth solving together."""
        return 1

    def describe(self, psf: Psf, acquisition: Acquisition, grid: Grid) -> dict[str, str]:
        """Derived facts for `refocal check`, by label."""
        return {}

    def psf_views(self, psf: Psf, acquisition: Acquisition | None, device: Device) -> list[PsfView]:
        """What `refocal psf` writes for a PSF that is no focal stack. There may be no recording."""
        return []

    def record(self) -> dict[str, Any]:
        """Entries for the `record` section of the run record."""
        return {}
