"""A user's own volume as a specimen."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from refocal.components.component import RecipePath
from refocal.errors import RefocalError
from refocal.model.canvas import Axis, Canvas
from refocal.model.geometry import Floats
from refocal.model.specimen import Length, Position, Specimen, View


class Volume(Specimen):
    """A file in which each voxel holds the dye inside it, on any grid."""

    name = "volume"
    path: RecipePath = Field(description="A single-channel stack.")
    voxel_um: tuple[Position, Length, Length] | None = Field(
        None,
        description="Its true z, y and x spacing; z is negative where the planes get shallower. "
        "Default: from the file, with the planes getting deeper.",
    )
    origin_um: tuple[Position, Position, Position] | None = Field(
        None,
        description="The centre of its first voxel, as a run record gives it. "
        "By default a specimen lies in the middle of the view, and a truth overlays the result.",
    )

    @model_validator(mode="after")
    def _has_thickness(self) -> Self:
        if self.voxel_um and self.voxel_um[0] == 0:
            raise ValueError("The z spacing in voxel_um cannot be 0.")
        return self

    def read(self) -> tuple[Floats, tuple[float | None, ...]]:
        """The file's values and voxel size. An unknown size is None."""
        from refocal.io import read_volume

        dye, voxel_um = read_volume(self.path)
        if not np.isfinite(dye).all() or dye.max() <= 0:
            raise RefocalError(
                f"{self.path} is empty or holds values that are not finite, so it is no specimen. "
                "Give a volume of the dye's concentration."
            )
        return np.maximum(dye, 0), self.voxel_um or voxel_um

    def axes(
        self, dye: Floats, voxel_um: tuple[float | None, ...], origin_um: Sequence[float]
    ) -> list[Axis]:
        """The voxels' positions along z, y and x, for the values that `read` returned."""
        dz, dy, dx = voxel_um
        dz = dz or (dx if len(dye) == 1 else None)
        if dz is None or dy is None or dx is None:
            raise RefocalError(
                f"{self.path} gives no voxel size. Add voxel_um: [z, y, x] beside its path."
            )
        return [Axis.even(*axis) for axis in zip(origin_um, (dz, dy, dx), dye.shape, strict=True)]

    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        dye, voxel_um = self.read()
        halves = [axis.centres[-1] / 2 for axis in self.axes(dye, voxel_um, (0, 0, 0))]
        centred = ((view.low_um + view.high_um) / 2 - halves).tolist()
        canvas.add_cells(dye, self.axes(dye, voxel_um, self.origin_um or centred))
