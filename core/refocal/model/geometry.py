"""Where the pixels of a recording and the voxels of a specimen lie."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from refocal.errors import RefocalError

Floats = NDArray[np.floating]
Shape = tuple[int, int, int]
Window = tuple[slice, slice]
"""Rows and columns."""
ZDirection = Literal["into-sample", "toward-coverslip"]


@dataclass(frozen=True)
class Acquisition:
    """The sampling of one recorded frame: a focal stack, or a single plane. None is unknown."""

    shape: Shape
    voxel_um: tuple[float | None, float | None, float | None] = (None, None, None)
    """Focus step and pixel size, in the specimen."""
    first_focus_um: float | None = None
    z_direction: ZDirection | None = None
    travel_um: tuple[float, ...] | None = None
    """Each plane's distance from the first, where the steps are uneven."""
    corner_px: tuple[int, int] = (0, 0)
    """The row and column of the first pixel in the whole frame, for a crop or a tile."""
    correct_light_loss: bool = True
    """If False, a map gives every depth the light that it gives the coverslip."""

    @property
    def spacing_um(self) -> tuple[float, float, float]:
        """`voxel_um`, for an operator that cannot do without it."""
        step, height, width = self.voxel_um
        if self.shape[0] == 1:
            step = step or width
        if self.shape[1] == 1:
            height = height or width
        if step is None and height and width:
            raise RefocalError(
                f"input.voxel_um: the focus step of the {self.shape[0]} planes is not known. Give "
                "it as [focus step, y, x] in micrometres. If they are a movie, set input.axes to "
                "TYX, or give an array as movie[:, None, None]."
            )
        if step is None or height is None or width is None:
            raise RefocalError(
                "input.voxel_um: the voxel size is not known. "
                "Give it as [focus step, y, x] in micrometres."
            )
        return step, height, width

    @property
    def z_sign(self) -> int:
        """1 where the planes run into the sample, else -1."""
        return -1 if self.z_direction == "toward-coverslip" else 1

    @property
    def focus_um(self) -> Floats:
        """Each plane's focus. `Operator.unknowns` says whether a missing key may count as 0."""
        travel = self.travel_um or np.arange(self.shape[0]) * self.spacing_um[0]
        return np.asarray((self.first_focus_um or 0.0) + self.z_sign * np.asarray(travel), float)

    def cut(self, planes: slice, window: Window = (slice(None), slice(None))) -> Acquisition:
        """The sampling of some planes, rows and columns."""
        z, y, x = (range(n)[span] for n, span in zip(self.shape, (planes, *window), strict=True))
        corner = self.corner_px[0] + y.start, self.corner_px[1] + x.start
        part = replace(self, shape=(len(z), len(y), len(x)), corner_px=corner)
        if len(z) == self.shape[0]:
            return part
        travel = self.travel_um and tuple(
            at - self.travel_um[z[0]] for at in self.travel_um[planes]
        )
        return replace(part, first_focus_um=float(self.focus_um[z[0]]), travel_um=travel)


@dataclass(frozen=True)
class Grid:
    """The voxels that are estimated, free margins included, and the part that is written."""

    depths_um: tuple[float, ...]
    """Each plane's depth. Those inside the crop are evenly spaced, unless the user listed them."""
    thickness_um: tuple[float, ...]
    pixel_um: tuple[float, float]
    plane_shape: tuple[int, int]
    crop_start: Shape
    crop_shape: Shape
    corner_um: tuple[float, float] = (0.0, 0.0)
    """y and x of the first written voxel, from the centre of the data's pixel (0, 0)."""

    @property
    def shape(self) -> Shape:
        return (len(self.depths_um), *self.plane_shape)

    @property
    def crop(self) -> tuple[slice, ...]:
        """The written part, as slices along z, y and x."""
        spans = zip(self.crop_start, self.crop_shape, strict=True)
        return tuple(slice(start, start + size) for start, size in spans)

    @property
    def origin_um(self) -> tuple[float, float, float]:
        """The centre of the first written voxel."""
        return (self.depths_um[self.crop_start[0]], *self.corner_um)

    @property
    def voxel_um(self) -> tuple[float, float, float]:
        """The size of a written voxel; z is negative where the planes get shallower."""
        depths = self.depths_um[self.crop[0]]
        if len(depths) == 1:
            return (self.thickness_um[self.crop_start[0]], *self.pixel_um)
        return ((depths[-1] - depths[0]) / (len(depths) - 1), *self.pixel_um)

    @classmethod
    def like(cls, acquisition: Acquisition) -> Grid:
        """One voxel for each pixel, with no margins and no correction of depth."""
        step, *pixel = acquisition.spacing_um
        return cls(
            depths_um=tuple(acquisition.focus_um.tolist()),
            thickness_um=(step,) * acquisition.shape[0],
            pixel_um=(pixel[0], pixel[1]),
            plane_shape=acquisition.shape[1:],
            crop_start=(0, 0, 0),
            crop_shape=acquisition.shape,
        )


@dataclass(frozen=True)
class Tiling:
    """How an operator's data may be cut in y and x, in pixels of the prepared data."""

    overlap: tuple[int, int]
    """How far a tile has to extend past the part of it that is kept."""
    period: tuple[int, int] = (1, 1)
    """Tiles start at multiples of this, and measure multiples of it."""
    voxels_per_period: tuple[int, int] = (1, 1)
    is_shift_invariant: bool = True
    """Whether all tiles share one map. If not, each is built for its `Acquisition.corner_px`."""
    reach: tuple[int, int] = (0, 0)
    """A wider overlap that is more accurate, and is used as far as its work is affordable."""
