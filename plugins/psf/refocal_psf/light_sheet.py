"""The light-sheet microscope with a Gaussian sheet."""

from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from refocal import Floats, RefocalError
from refocal_psf.widefield import Widefield

DARK = 1e-5
"""The share of the sheet's brightness below which a depth counts as unlit."""
FARTHEST_OFFSET = 1.5
"""The largest offset, in thicknesses. The focal plane then has 0.2% of the sheet's light."""
HAZY_PERIODS = 3
"""A sheet thicker than this many axial periods lights much that is out of focus."""
FOCUS_TABLE = np.sinh(np.linspace(-12, 12, 193))
"""The depths, in axial periods, between which a focus is turned into a depth."""


class LightSheet(Widefield):
    """A Gaussian sheet of light in the focal plane, and a camera."""

    name = "light-sheet"

    sheet_fwhm_um: float = Field(
        ge=0.2,
        le=100,
        description="The sheet's thickness: the full width at half of its greatest intensity.",
    )
    sheet_offset_um: float = Field(
        0.0, description="How far the sheet's middle lies beyond the focal plane, into the sample."
    )

    @model_validator(mode="after")
    def _lights_the_focal_plane(self) -> Self:
        if abs(self.sheet_offset_um) > FARTHEST_OFFSET * self.sheet_fwhm_um:
            raise RefocalError(
                f"sheet_offset_um is {self.sheet_offset_um:g}, so a sheet of "
                f"{self.sheet_fwhm_um:g} um leaves the focal plane dark. Give both in micrometres."
            )
        return self

    @property
    def has_haze(self) -> bool:
        return self.sheet_fwhm_um > HAZY_PERIODS * self.stated_pupil.axial_period_um

    @property
    def is_axially_symmetric(self) -> bool:
        return super().is_axially_symmetric and not self.sheet_offset_um

    def nyquist_um(self) -> tuple[float, float]:
        axial, lateral = super().nyquist_um()
        # The sheet widens the band by 1 / its thickness, where its own transfer is down to 3%.
        return 0.5 / (0.5 / axial + 1 / self.sheet_fwhm_um), lateral

    def intensity(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        return self._lit(super().intensity, focus_um, depth_um, radius_um)

    def harmonics(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        return self._lit(super().harmonics, focus_um, depth_um, radius_um)

    def _lit(
        self, detected: Callable[..., Floats], focus_um: Floats, depth_um: Floats, radius_um: Floats
    ) -> Floats:
        """What is detected, times the sheet. Most depths of a tall stack are dark, and skipped."""
        table = self.stated_pupil.axial_period_um * FOCUS_TABLE
        in_focus = np.interp(focus_um, self.best_focus_um(table), table)
        sheet = self._sheet(depth_um - in_focus[:, None])
        is_lit = (sheet > DARK).any(axis=0)
        if is_lit.any():
            light = detected(focus_um, depth_um[is_lit], radius_um)
        else:  # Only the number of harmonics is wanted.
            light = detected(np.zeros(1), np.zeros(1), radius_um)[..., :0, :]
        shares = np.where(sheet > DARK, sheet / self._sheet(np.zeros(1)), 0).astype(np.float32)
        whole = np.zeros((*light.shape[:-3], *sheet.shape, len(radius_um)), np.float32)
        whole[..., is_lit, :] = light * shares[:, is_lit, None]
        return whole

    def _sheet(self, beyond_um: Floats) -> Floats:
        """The sheet's intensity at these distances beyond the focal plane."""
        widths = (beyond_um - self.sheet_offset_um) / self.sheet_fwhm_um
        return np.asarray(np.exp2(-4 * widths**2))
