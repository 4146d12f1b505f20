"""The widefield microscope."""

from pydantic import Field

from refocal import Floats, Optics, Wavelength
from refocal_psf.computed import ComputedPsf


class Widefield(ComputedPsf, Optics):
    """Even illumination and a camera: the Gibson-Lanni PSF, at every depth."""

    name = "widefield"

    excitation_nm: Wavelength | None = Field(
        None, description="The wavelength of the illumination. It does not change this PSF."
    )

    @property
    def leading_nm(self) -> float:
        return self.emission_nm

    @property
    def wavefront_nm(self) -> float:
        return self.emission_nm

    @property
    def has_haze(self) -> bool:
        return True

    def intensity(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        return self.leading_pupil.intensity(focus_um, self.pupil_depth_um(depth_um), radius_um)

    def harmonics(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        return self.leading_pupil.harmonics(focus_um, self.pupil_depth_um(depth_um), radius_um)
