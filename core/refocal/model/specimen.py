"""What a specimen is: dye as a function of true position."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from refocal.components.component import Component
from refocal.model.canvas import Canvas
from refocal.model.geometry import Floats, Grid

Length = Annotated[float, Field(gt=0, le=1e4)]
Position = Annotated[float, Field(ge=-1e5, le=1e5)]


@dataclass(frozen=True)
class View:
    """The part of the sample that a microscope sees, in a canvas's coordinates (z, y, x)."""

    low_um: Floats
    high_um: Floats
    axis_um: Floats
    """Depth 0 under the middle voxel. A specimen's own positions count from here."""
    pixel_um: float
    shallowest_um: float
    """Where the sample ends: 0 under a coverslip."""

    @classmethod
    def of(cls, grid: Grid, shallowest_um: float) -> View:
        """The written part of a grid."""
        first, step, shape = map(np.array, (grid.origin_um, grid.voxel_um, grid.crop_shape))
        ends = np.sort([first, first + step * (shape - 1)], axis=0)
        low, high = ends[0] - abs(step) / 2, ends[1] + abs(step) / 2
        low[0], high[0] = np.maximum([low[0], high[0]], shallowest_um)
        axis = (first + step * (shape // 2)) * (0, 1, 1)
        return cls(low, high, axis, min(grid.pixel_um), shallowest_um)

    @property
    def size_um(self) -> Floats:
        return self.high_um - self.low_um

    @property
    def middle_depth_um(self) -> float:
        return float(self.low_um[0] + self.high_um[0]) / 2


class Specimen(Component):
    """Dye in the sample. Its fields are the recipe's `input.simulate.specimen` keys."""

    plugin_hook = "specimen", "refocal_specimens"

    @abstractmethod
    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        """Adds the dye, in any unit. What is drawn must not depend on the canvas's voxels."""
