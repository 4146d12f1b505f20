"""`strata` and `convolution`: the same machinery, with the matrices filled in two ways."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from refocal import (
    Acquisition,
    Device,
    Floats,
    Grid,
    Imaging,
    Operator,
    Postprocessor,
    RadialPsf,
    RefocalError,
    SampledPsf,
    StackPsf,
    Tiling,
)
from refocal_operators.stack.banded import BandedImaging
from refocal_operators.stack.footprint import held_values
from refocal_operators.stack.layout import FocusLine, cut_radius_um, margin_um, stack_grid
from refocal_operators.stack.levels import Indices, is_tall
from refocal_operators.stack.light_loss import plane_gains
from refocal_operators.stack.radial import RadialImaging, RingImaging
from refocal_operators.stack.sampled import SampledImaging, sampled_bytes
from refocal_operators.stack.scratch import remembered
from refocal_operators.stack.skew.coverslip import CoverslipFrame
from refocal_operators.stack.skew.geometry import margins_px, sheared_grid, shift_factors
from refocal_operators.stack.slabs import Blur

OVERLAP_MARGINS = 1.5
REACH_MARGINS = 4
"""How far from a tile's edge a hazy specimen's result still depends on where it was cut."""


class StackOperator(Operator[StackPsf]):
    accepts: ClassVar[Any] = (RadialPsf, SampledPsf)
    takes_skew = True

    free_planes: bool = Field(
        True,
        description="Whether haze may come from beyond the recorded planes, and is removed. False "
        "is for a flat specimen, as in TIRF: one plane is then deconvolved in 2-D.",
    )
    even_rings: bool = Field(
        False,
        description="For a round PSF, gives all rings of frequencies one width. Records of earlier "
        "versions mean that. It is less exact in haze.",
    )
    result_frame: Literal["objective", "coverslip"] = Field(
        "objective",
        description="For a skewed scan: whether the result's z is the objective's axis, or is "
        "turned to stand upright on the coverslip.",
    )

    @abstractmethod
    def profiles(
        self,
        psf: RadialPsf,
        acquisition: Acquisition,
        focus: Floats,
        depths_um: Floats,
        radii_um: Floats,
    ) -> Floats:
        """The light that each plane sends to each, with axes (term, focus, depth, radius)."""

    def psf_depth_um(self, psf: StackPsf, acquisition: Acquisition) -> float | None:
        """The depth whose PSF every plane has, if they share one."""
        return None

    def needs_coverslip(self, psf: StackPsf) -> bool:
        return psf.varies_with_depth

    def unknowns(self, psf: StackPsf, acquisition: Acquisition) -> tuple[str, ...]:
        matters = {
            "first_focus_um": self.needs_coverslip(psf),
            "z_direction": acquisition.shape[0] > 1 and psf.needs_z_direction,
        }
        return tuple(key for key in matters if matters[key] and getattr(acquisition, key) is None)

    def grid(self, psf: StackPsf, acquisition: Acquisition) -> Grid:
        is_section = acquisition.shape[0] == 1 and not psf.has_haze
        lay_out = sheared_grid if acquisition.skew else stack_grid
        return lay_out(psf, acquisition, self.free_planes and not is_section)

    def postprocessor(self, psf: StackPsf, acquisition: Acquisition, grid: Grid) -> Postprocessor:
        if self.result_frame == "objective":
            return Postprocessor(grid)
        if not grid.is_sheared:
            raise RefocalError(
                "operator.result_frame: is coverslip, but only a skewed scan of several planes "
                "shows how that lies. Give input.skew, or leave this key out."
            )
        return CoverslipFrame(grid)

    def build(self, psf: StackPsf, acquisition: Acquisition, grid: Grid, device: Device) -> Imaging:
        imaging = self._imaging(psf, self._along_axis(psf, acquisition), grid, device)
        if acquisition.skew:
            imaging.shifts = device.array(shift_factors(psf, acquisition, grid), "complex64")
        return imaging

    def _along_axis(self, psf: StackPsf, acquisition: Acquisition) -> Acquisition:
        """The focal stack that has a skewed scan's K. One PSF for all planes needs even steps."""
        stack = acquisition.along_axis(psf.best_focus_um)
        if not acquisition.skew or self.psf_depth_um(psf, stack) is None:
            return stack
        return acquisition.along_axis(FocusLine.over(psf, stack).focus_um)

    def _imaging(
        self, psf: StackPsf, acquisition: Acquisition, grid: Grid, device: Device
    ) -> RingImaging | SampledImaging:
        if isinstance(psf, SampledPsf):
            depth = self.psf_depth_um(psf, acquisition)
            return SampledImaging(psf, depth, acquisition, grid, device)
        assert isinstance(psf, RadialPsf)
        blur = self._blur(psf, acquisition, grid)
        if is_tall(grid) or not psf.is_round:
            return BandedImaging(blur, acquisition.shape, device)

        def profiles(radii_um: Floats) -> Floats:
            return np.asarray(blur.harmonics(slice(None), np.arange(grid.shape[0]), radii_um)[0])

        where = blur.band_limit, blur.haze_um, grid, acquisition.shape, device
        return RadialImaging(profiles, *where, self.even_rings)

    def _blur(self, psf: RadialPsf, acquisition: Acquisition, grid: Grid) -> Blur:
        haze, focus = cut_radius_um(psf, acquisition), acquisition.focus_um
        depths, gains = np.array(grid.depths_um), None
        if psf.varies_with_depth and not acquisition.correct_light_loss:
            depth = self.psf_depth_um(psf, acquisition)
            gains = remembered(
                ("gains", self._along_z(psf, acquisition, grid)),
                lambda: plane_gains(psf, depth, acquisition, grid, haze),
            )

        def harmonics(rows: slice, columns: Indices, radii_um: Floats) -> Floats:
            light = self.profiles(psf, acquisition, focus[rows], depths[columns], radii_um)
            return light if gains is None else light * gains[columns, None]

        sharp = psf.best_focus_um(depths)
        order = np.argsort(sharp)
        sharpest = np.interp(focus, sharp[order], order).round().astype(np.intp)
        has_one_psf = self.psf_depth_um(psf, acquisition) is not None or not psf.varies_with_depth
        is_invariant = has_one_psf and acquisition.travel_um is None
        return Blur(
            harmonics, _terms(psf), sharpest, is_invariant, psf.band_limit_per_um, haze, grid
        )

    def tiling(self, psf: StackPsf, acquisition: Acquisition) -> Tiling:
        _, dy, dx = acquisition.spacing_um
        margin = margin_um(psf, acquisition)
        overlap, reach = (
            margins_px(psf, acquisition, count)
            if acquisition.skew
            else (round(count * margin / dy), round(count * margin / dx))
            for count in (OVERLAP_MARGINS, REACH_MARGINS)
        )
        return Tiling(overlap, reach=reach if psf.has_haze else (0, 0))

    def memory_bytes(self, psf: StackPsf, acquisition: Acquisition, grid: Grid, frames: int) -> int:
        acquisition = self._along_axis(psf, acquisition)
        if isinstance(psf, SampledPsf):
            return sampled_bytes(psf, acquisition, grid, frames)
        assert isinstance(psf, RadialPsf)
        blur = self._blur(psf, replace(acquisition, correct_light_loss=True), grid)
        return int(4 * held_values(blur, self._along_z(psf, acquisition, grid), frames))

    def _along_z(self, psf: RadialPsf, acquisition: Acquisition, grid: Grid) -> object:
        """A key that a stack shares with its windows and tiles, and with others like it."""
        return self, psf, acquisition.focus_um.tolist(), acquisition.voxel_um, grid.depths_um


class Strata(StackOperator):
    """The depth-variant model, with one PSF for each plane or interpolated between a few."""

    name = "strata"

    spacing_um: float | None = Field(
        None,
        ge=0.001,
        description="Depth between PSFs, from the coverslip on. By default each plane has its own.",
    )

    def profiles(
        self,
        psf: RadialPsf,
        acquisition: Acquisition,
        focus: Floats,
        depths_um: Floats,
        radii_um: Floats,
    ) -> Floats:
        if self.spacing_um is None:
            return psf.harmonics(focus, depths_um, radii_um)
        slope = FocusLine.over(psf, acquisition).slope
        light = np.zeros((_terms(psf), len(focus), len(depths_um), len(radii_um)), np.float32)
        above = np.floor(depths_um / self.spacing_um)
        for boundary in np.union1d(above, above + 1) * self.spacing_um:
            shares = 1 - np.abs(depths_um - boundary) / self.spacing_um  # Eq. 4
            near = shares > 0
            if near.any():
                moved = focus[:, None] - slope * (depths_um[near] - boundary)
                light[:, :, near] += shares[near, None] * _one_psf(psf, moved, boundary, radii_um)
        return light


class Convolution(StackOperator):
    """One PSF at every depth."""

    name = "convolution"

    depth_um: float | None = Field(
        None,
        ge=0,
        le=10_000,
        description="Depth of the PSF below the coverslip. By default, the middle of the stack.",
    )

    def needs_coverslip(self, psf: StackPsf) -> bool:
        return psf.varies_with_depth and self.depth_um is None

    def psf_depth_um(self, psf: StackPsf, acquisition: Acquisition) -> float:
        if self.depth_um is not None:
            return self.depth_um
        return float(FocusLine.over(psf, acquisition).depth_um(acquisition.focus_um).mean())

    def profiles(
        self,
        psf: RadialPsf,
        acquisition: Acquisition,
        focus: Floats,
        depths_um: Floats,
        radii_um: Floats,
    ) -> Floats:
        line = FocusLine.over(psf, acquisition)
        depth = self.psf_depth_um(psf, acquisition)
        return _one_psf(psf, focus[:, None] - line.slope * (depths_um - depth), depth, radii_um)


def _one_psf(psf: RadialPsf, focus_um: Floats, depth_um: float, radii_um: Floats) -> Floats:
    """One depth's profiles for a table of foci, in which most values recur."""
    distinct, where = np.unique(focus_um.round(6), return_inverse=True)
    return np.take(psf.harmonics(distinct, np.array([depth_um]), radii_um)[:, :, 0], where, axis=1)


def _terms(psf: RadialPsf) -> int:
    """The number of the PSF's harmonics."""
    return 1 if psf.is_round else len(psf.harmonics(*np.zeros((3, 1))))
