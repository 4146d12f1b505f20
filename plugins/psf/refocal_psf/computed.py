"""What the microscopes that are computed from a pupil have in common."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np

from refocal import Acquisition, Floats, Objective, Pupil, RadialPsf
from refocal_psf.slips import refuse_odd_focus, refuse_odd_pixels


class ComputedPsf(Objective, RadialPsf):
    """A radial PSF whose focus, symmetry and sampling follow from one pupil."""

    passes: ClassVar[int] = 1
    """How many times the pupil's intensity enters the PSF as a factor."""

    @property
    @abstractmethod
    def leading_pupil(self) -> Pupil:
        """The pupil at the wavelength that sets the resolution."""

    @property
    def varies_with_depth(self) -> bool:
        return self.sample_index != self.immersion_index

    @property
    def is_axially_symmetric(self) -> bool:
        return self.leading_pupil.is_matched

    @property
    def band_limit_per_um(self) -> float:
        return self.passes * 2 * self.na / self.leading_pupil.wavelength_um

    def settle(self, acquisition: Acquisition) -> Self:
        pixels = acquisition.voxel_um[1 if acquisition.shape[1] > 1 else 2 :]
        refuse_odd_pixels(pixels, self.leading_pupil.wavelength_um / self.na)
        refuse_odd_focus(acquisition, self)
        return self

    def best_focus_um(self, depth_um: Floats) -> Floats:
        return self.leading_pupil.best_focus_um(depth_um)

    def nyquist_um(self) -> tuple[float, float]:
        return self.leading_pupil.axial_period_um / (2 * self.passes), 0.5 / self.band_limit_per_um

    def describe(self) -> dict[str, str]:
        causes = []
        if self.varies_with_depth:
            top, deep = self.best_focus_um(np.array([0.0, 10.0]))
            causes.append(f"grows with depth; 10 um of depth take {deep - top:.1f} um of focus")
        if self.leading_pupil.layers:
            causes.append("the coverslip or the immersion is not that of the design")
        return {
            "PSF model": f"Gibson-Lanni, {'vectorial' if self.vectorial else 'scalar'}",
            "Aberration": "; ".join(causes) or "none",
        }
