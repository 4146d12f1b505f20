"""What the microscopes that are computed from a pupil have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from refocal import AberratedPsf, Acquisition, Floats, Pupil
from refocal_psf.slips import refuse_odd_focus, refuse_odd_pixels

STRETCH_KNOTS = np.linspace(0.25, 7, 28)
"""The depths at which two pupils' foci are compared, as asinh(depth / axial period)."""


class ComputedPsf(AberratedPsf):
    """A radial PSF whose focus, symmetry and sampling follow from one pupil."""

    passes: ClassVar[int] = 1
    """How many times the pupil's intensity enters the PSF as a factor."""

    @property
    @abstractmethod
    def leading_nm(self) -> float:
        """The wavelength that sets the resolution."""

    @property
    def stated_pupil(self) -> Pupil:
        """The pupil at `leading_nm` without the aberrations. It alone sets the grid."""
        return self.pupil(self.leading_nm)

    @property
    def leading_pupil(self) -> Pupil:
        """The pupil at `leading_nm`, with the aberrations. Its depths are `pupil_depth_um`."""
        given, wave_um = self.given_aberrations, self.wavefront_nm / 1000
        return replace(
            self.stated_pupil,
            na=self.na * given.pupil_scale,
            sample_index=self.blurring_index,
            zernike_um=tuple((j, rms * wave_um) for j, rms in given.zernike.items() if j and rms),
            rim_transmission=given.rim_transmission,
        )

    def pupil_depth_um(self, depth_um: Floats) -> Floats:
        """The depths at which `leading_pupil` has the best foci that the stated one has at these.

        So another index or NA changes the blur, and leaves the specimen where it was.
        """
        stated, real = self.stated_pupil, replace(self.leading_pupil, zernike_um=())
        if real == stated:
            return depth_um
        period = stated.axial_period_um
        knots = period * np.sinh(STRETCH_KNOTS)
        wide = np.concatenate([[0], knots, 8 * knots[-1:]])
        wanted, reached = (
            pupil.best_focus_um(depths) - pupil.best_focus_um(np.zeros(1))
            for pupil, depths in [(stated, knots), (real, wide)]
        )
        stretches = np.interp(wanted, reached, wide) / knots
        # Smoothed, as best focus wavers from lobe to lobe, and that would distort the specimen.
        near = np.exp(-((STRETCH_KNOTS[:, None] - STRETCH_KNOTS) ** 2) / 2)
        stretch = np.interp(depth_um, knots, near @ stretches / near.sum(axis=1))
        return np.where(depth_um > 0, depth_um * stretch, depth_um)

    @property
    def is_round(self) -> bool:
        return self.leading_pupil.is_round

    @property
    def varies_with_depth(self) -> bool:
        return {self.sample_index, self.leading_pupil.sample_index} != {self.immersion_index}

    @property
    def is_axially_symmetric(self) -> bool:
        pupil = self.leading_pupil
        return self.stated_pupil.is_matched and pupil.is_matched and not pupil.zernike_um

    @property
    def band_limit_per_um(self) -> float:
        return self.passes * 2 * self.na / self.leading_pupil.wavelength_um

    def settle(self, acquisition: Acquisition) -> Self:
        pixels = acquisition.voxel_um[1 if acquisition.shape[1] > 1 else 2 :]
        refuse_odd_pixels(pixels, self.leading_pupil.wavelength_um / self.na)
        refuse_odd_focus(acquisition, self)
        return self

    def best_focus_um(self, depth_um: Floats) -> Floats:
        return self.stated_pupil.best_focus_um(depth_um)

    def nyquist_um(self) -> tuple[float, float]:
        return self.stated_pupil.axial_period_um / (2 * self.passes), 0.5 / self.band_limit_per_um

    def describe(self) -> dict[str, str]:
        causes = []
        if self.varies_with_depth:
            top, deep = self.best_focus_um(np.array([0.0, 10.0]))
            causes.append(f"grows with depth; 10 um of depth take {deep - top:.1f} um of focus")
        if self.leading_pupil.layers:
            causes.append("the coverslip or the immersion is not that of the design")
        if terms := self.given_aberrations.zernike:
            causes.append(f"Zernike terms of {np.hypot.reduce([0, *terms.values()]):.3f} waves RMS")
        return {
            "PSF model": f"Gibson-Lanni, {'vectorial' if self.vectorial else 'scalar'}",
            "Aberration": "; ".join(causes) or "none",
        }
