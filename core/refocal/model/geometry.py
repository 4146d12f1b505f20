"""Where the pixels of a recording and the voxels of a specimen lie."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from refocal.components.component import Settings
from refocal.errors import RefocalError

Floats = NDArray[np.floating]
Shape = tuple[int, int, int]
Window = tuple[slice, slice]
"""Rows and columns."""
Region = tuple[slice, ...]
ZDirection = Literal["into-sample", "toward-coverslip"]

FLATTEST_DEG = 5
"""A flatter scan hardly moves through focus. No angle in radians reaches this."""


class Skew(Settings):
    """A scan at an angle to the focal plane, as in stage-scanned and oblique-plane microscopes."""

    angle_deg: float = Field(
        description="From the focal plane to the scan. Each step moves the view by step sin(angle) "
        "along z and by step cos(angle) across. Over 90, it moves the other way across."
    )
    along: Literal["x", "y"] = Field(description="The axis of the image along which it moves.")

    @field_validator("angle_deg")
    @classmethod
    def _moves_through_focus(cls, angle: float) -> float:
        if not FLATTEST_DEG <= abs(angle) <= 180 - FLATTEST_DEG:
            slip = " Is it in radians?" if 0 < abs(angle) < math.pi else ""
            raise RefocalError(
                f"{angle:g} is not the angle of a scan through focus.{slip} Give degrees from the "
                f"focal plane, {FLATTEST_DEG} to {180 - FLATTEST_DEG}, such as 31.5. For a scan "
                "along the optical axis, leave skew out."
            )
        return angle

    @property
    def axial_share(self) -> float:
        """How far the view moves along z, for each micrometre of the scan."""
        return abs(math.sin(math.radians(self.angle_deg)))

    @property
    def lateral_shares(self) -> tuple[float, float]:
        """The same along y and x, with their signs."""
        across = round(math.cos(math.radians(self.angle_deg)), 15)
        return (across, 0.0) if self.along == "y" else (0.0, across)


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
    skew: Skew | None = None
    """With one, `voxel_um` and `travel_um` are along the scan, and a focus is a true depth."""

    @property
    def spacing_um(self) -> tuple[float, float, float]:
        """The spacing along z, y and x, for an operator that cannot do without it."""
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
        return step * self._axial_share, height, width

    @property
    def z_sign(self) -> int:
        """1 where the planes run into the sample, else -1."""
        return -1 if self.z_direction == "toward-coverslip" else 1

    @property
    def focus_um(self) -> Floats:
        """Each plane's focus. `Operator.unknowns` says whether a missing key may count as 0."""
        return np.asarray((self.first_focus_um or 0.0) + self.z_sign * self._axial_um, float)

    @property
    def shifts_um(self) -> Floats:
        """How far each plane's view lies from the first one's, with axes (plane, y and x)."""
        if not self.skew:
            return np.zeros((self.shape[0], 2))
        return np.outer(self._axial_um / self._axial_share, self.skew.lateral_shares)

    @property
    def _axial_share(self) -> float:
        return self.skew.axial_share if self.skew else 1

    @property
    def _axial_um(self) -> Floats:
        if self.travel_um:
            return np.multiply(self.travel_um, self._axial_share)
        return np.arange(self.shape[0]) * self.spacing_um[0]

    def skewed(self, skew: Skew) -> Acquisition:
        """The sampling of such a scan. Its first pixel lies at depth 0, unless another is known."""
        if skew.angle_deg < 0 and self.z_direction == "into-sample":
            raise RefocalError(
                "input.z_direction: is into-sample, but with a negative input.skew.angle_deg the "
                "planes run toward the coverslip. Leave it out, or make the angle positive."
            )
        usual: ZDirection = "into-sample" if skew.angle_deg > 0 else "toward-coverslip"
        first, direction = self.first_focus_um or 0.0, self.z_direction or usual
        return replace(self, skew=skew, first_focus_um=first, z_direction=direction)

    def along_axis(self, best_focus_um: Callable[[Floats], Floats]) -> Acquisition:
        """The focal stack that has the same depths in focus as a skewed scan."""
        if not self.skew:
            return self
        (step, *pixel), focus = self.spacing_um, best_focus_um(self.focus_um)
        travel = np.abs(focus - focus[0])
        if not np.allclose(travel, self._axial_um):
            step = float(travel[-1]) / (len(travel) - 1)
        is_even = np.allclose(travel, step * np.arange(len(travel)))
        return replace(
            self,
            voxel_um=(step, pixel[0], pixel[1]),
            first_focus_um=float(focus[0]),
            travel_um=None if is_even else tuple(travel.tolist()),
            skew=None,
        )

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
    shear_px: tuple[float, float] = (0.0, 0.0)
    """How far the written part moves along y and x from one plane to the next. The planes wrap
    around, so that they need be no wider for it, and voxels with one index share their y and x."""

    @property
    def shape(self) -> Shape:
        return (len(self.depths_um), *self.plane_shape)

    @property
    def crop(self) -> tuple[slice, ...]:
        """The written part, as slices along z, y and x. Under a shear, that of its first plane."""
        spans = zip(self.crop_start, self.crop_shape, strict=True)
        return tuple(slice(start, start + size) for start, size in spans)

    @property
    def is_sheared(self) -> bool:
        return any(self.shear_px)

    @property
    def starts_px(self) -> NDArray[np.intp]:
        """How many whole voxels each plane's written part has moved, as (plane, y and x)."""
        planes = np.clip(np.arange(self.shape[0]) - self.crop_start[0], 0, self.crop_shape[0] - 1)
        return np.rint(np.outer(planes, self.shear_px)).astype(np.intp)

    def written_regions(self) -> Iterator[tuple[Region, Region]]:
        """Pieces that make up the written part: where each lies in the grid, and in that part."""
        if not self.is_sheared:
            yield self.crop, (slice(None),) * 3
            return
        first, starts = self.crop_start[0], self.starts_px + self.crop_start[1:]
        for z, start in enumerate(starts[self.crop[0]].tolist()):
            along_z = slice(first + z, first + z + 1), slice(z, z + 1)
            across = map(_wrapped, start, self.crop_shape[1:], self.plane_shape, strict=True)
            for spans in product([along_z], *across):
                own, written = zip(*spans, strict=True)
                yield own, written

    @property
    def bounding_box(self) -> Grid:
        """The grid without a shear that holds all of this one."""
        if not self.is_sheared:
            return self
        rows, columns = np.ptp(self.starts_px, axis=0).tolist()
        top, left = (self.corner_um + self.starts_px.min(axis=0) * self.pixel_um).tolist()
        (height, width), (planes, *written) = self.plane_shape, self.crop_shape
        return replace(
            self,
            plane_shape=(height + rows, width + columns),
            crop_shape=(planes, written[0] + rows, written[1] + columns),
            corner_um=(top, left),
            shear_px=(0.0, 0.0),
        )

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


def _wrapped(start: int, count: int, period: int) -> list[tuple[slice, slice]]:
    """The one or two runs that `count` indices take in a period, each with its place among them."""
    start %= period
    before = min(count, period - start)
    runs = [(slice(start, start + before), slice(0, before))]
    return runs + [(slice(0, count - before), slice(before, count))] * (count > before)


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
