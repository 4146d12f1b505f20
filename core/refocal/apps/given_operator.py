"""A `LinearOperator` that Python gives ready-made, as a microscope and an operator of a recipe."""

import math
from dataclasses import replace
from typing import Any, cast

from pydantic import Field

from refocal.arrays.device import Device
from refocal.errors import RefocalError
from refocal.model.geometry import Acquisition, Grid
from refocal.model.imaging import Imaging, LinearOperator
from refocal.model.linear_operator import ImagingOperator
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel


class GivenStack(PsfModel):
    """A microscope that is known only by its operator."""

    name = "given"


class GivenFrame(GivenStack):
    """A microscope that is known only by its operator, and records single frames."""

    frame_axes = "YX"
    needs_pixel_size = False


class GivenOperator(Operator[PsfModel]):
    """A linear map that is already built."""

    name = "given"

    linear: Any = Field(exclude=True)

    def grid(self, psf: PsfModel, acquisition: Acquisition) -> Grid:
        pixels, voxels = self.linear.shape
        image = [size for size in getattr(self.linear, "dimsd", ()) if size > 1]
        frame = [size for size in acquisition.shape if size > 1]
        if pixels != math.prod(frame) or (len(image) == len(frame) and image != frame):
            raise RefocalError(
                f"operator: it predicts {' x '.join(map(str, image or [pixels]))} pixels, but a "
                f"frame of the image has {' x '.join(map(str, acquisition.shape))}. Give the "
                "operator of one whole frame."
            )
        if isinstance(self.linear, ImagingOperator):
            return cast(Grid, self.linear.grid)
        dims = tuple(getattr(self.linear, "dims", ()))
        if len(dims) not in (2, 3):
            dims = acquisition.shape if voxels == pixels else (1, voxels)
        planes, rows, columns = map(int, (1, *dims)[-3:])
        z, y, x = (size or 1.0 for size in acquisition.voxel_um)
        return Grid.like(replace(acquisition, shape=(planes, rows, columns), voxel_um=(z, y, x)))

    def build(
        self, psf: PsfModel, acquisition: Acquisition, grid: Grid, device: Device
    ) -> LinearOperator | Imaging:
        import pylops

        is_ours = isinstance(self.linear, ImagingOperator)
        return self.linear.imaging if is_ours else pylops.aslinearoperator(self.linear)


def keys_for(linear: LinearOperator, image_shape: tuple[int, ...]) -> dict[str, Any]:
    """The recipe keys that restore an image of this shape with that operator."""
    is_frame = linear.shape[0] == math.prod(image_shape[-2:])
    is_ours = isinstance(linear, ImagingOperator)
    return {
        "microscope": GivenFrame() if is_frame else GivenStack(),
        "operator": GivenOperator(linear=linear),
        "device": linear.imaging.device.name if is_ours else "cpu",
    }
