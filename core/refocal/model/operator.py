"""Operators: what turns a PSF into a linear map."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

from refocal.arrays.device import Device
from refocal.components.component import Component
from refocal.errors import RefocalError
from refocal.model.geometry import Acquisition, Grid, Tiling
from refocal.model.imaging import Imaging, LinearOperator, PylopsImaging
from refocal.model.measurement import Measurement, Preprocessor
from refocal.model.parameter import Parameter, declared_parameters
from refocal.model.postprocessor import Postprocessor
from refocal.model.psf import PsfModel, PsfView


class Operator[Psf: PsfModel](Component):
    """A model of image formation. Its fields are the recipe's `operator` keys.

    Only `build` is required. `preprocessor` takes the acquisition as it was recorded; every other
    method takes the prepared one, or a tile of it.
    """

    plugin_hook = "operator", "refocal_operators"
    accepts: ClassVar[tuple[type[PsfModel], ...]] = (PsfModel,)
    """The kinds of PSF that this operator can use."""
    takes_skew: ClassVar[bool] = False
    """Whether its map follows `Acquisition.skew`. If not, a skewed input is refused."""

    def __init_subclass__(cls, **keys: Any) -> None:
        super().__init_subclass__(**keys)
        # Such a method would never be called, and the wrong data would be fitted.
        for method in {"settle", "prepare", "prepared"} & vars(cls).keys():
            raise TypeError(f"{cls.__name__}.{method} belongs in a refocal.Preprocessor")

    def preprocessor(self, psf: Psf, acquisition: Acquisition) -> Preprocessor:
        """What turns the camera's frames into the images that the map predicts."""
        return Preprocessor(acquisition)

    def postprocessor(self, psf: Psf, acquisition: Acquisition, grid: Grid) -> Postprocessor:
        """What turns the whole field's solved voxels into the result."""
        return Postprocessor(grid)

    def parameters(self, psf: Psf, measurement: Measurement) -> list[Parameter]:
        """The keys that are to be fitted, given the reference frame. Asked if one is `auto`."""
        return declared_parameters(self)

    def unknowns(self, psf: Psf, acquisition: Acquisition) -> tuple[str, ...]:
        """Which of `first_focus_um` and `z_direction` are missing, and change the result."""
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
        if isinstance(built, Imaging):
            return built
        return PylopsImaging(built, grid, acquisition.shape, device)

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
        """Derived values for `refocal check`, by label."""
        return {}

    def psf_views(self, psf: Psf, acquisition: Acquisition | None, device: Device) -> list[PsfView]:
        """What `refocal psf` writes for a PSF that is no focal stack. There may be no recording."""
        return []


def refuse_unmodelled_skew(operator: Operator[Any], acquisition: Acquisition) -> None:
    if acquisition.skew and not operator.takes_skew:
        raise RefocalError(
            f"input.skew: the operator {operator.name} has no model of a skewed scan. "
            "Set input.skew to none, or for a stack choose strata."
        )
