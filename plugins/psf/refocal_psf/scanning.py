"""Microscopes that scan a focused laser: confocal, spinning disk and two-photon.

The laser fills the pupil and is circularly polarised. By reciprocity its focus is then the pupil's
own intensity at the excitation wavelength, with the same aberration at each depth.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from refocal import Floats, Optics, Pupil, RefocalError, Wavelength, harmonic_product
from refocal_psf.computed import ComputedPsf
from refocal_psf.pinholes import Pinholes, radial_quadrature

AIRY_DIAMETER = 1.22
"""The diameter of the Airy disc, in units of wavelength / NA."""
FOCAL_PLANE_PERIODS = 200
"""The radius that holds the light of a focused spot, in periods of the band limit."""
WIDEST_SECTIONING_AU = 2
"""The widest pinhole that still gives an optical section."""
SHORTEST_TWO_PHOTON_NM = 500


class ScanningPsf(ComputedPsf):
    """A product of two intensities, scaled so that an unaberrated focal plane integrates to 1."""

    passes = 2

    excitation_nm: Wavelength = Field(description="The laser's wavelength.")

    @property
    def leading_nm(self) -> float:
        return self.excitation_nm

    def intensity(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        return np.asarray(self.harmonics(focus_um, depth_um, radius_um)[0])

    def harmonics(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        signal = self._signal(
            self.leading_pupil, focus_um, self.pupil_depth_um(depth_um), radius_um
        )
        signal /= _ideal_signal(self)
        return signal

    @abstractmethod
    def _signal(self, laser: Pupil, focus: Floats, depth: Floats, radius: Floats) -> Floats:
        """The harmonics, to within a factor."""


@lru_cache(maxsize=32)
def _ideal_signal(psf: ScanningPsf) -> float:
    """What the focal plane integrates to without any aberration."""
    laser, zero = replace(psf.leading_pupil, layers=(), zernike_um=()), np.zeros(1)
    band = psf.band_limit_per_um
    radii, areas = radial_quadrature(FOCAL_PLANE_PERIODS / band, band)
    return float(psf._signal(laser, zero, zero, radii)[0, 0, 0] @ areas)


class PinholePsf(ScanningPsf, Optics):
    """One-photon excitation, detected through pinholes."""

    pinhole_au: float = Field(
        ge=0.01,
        le=25,
        description="The pinhole's diameter in Airy units of 1.22 emission wavelengths / NA.",
    )

    @model_validator(mode="after")
    def _has_stokes_shift(self) -> Self:
        if self.excitation_nm > self.emission_nm:
            raise RefocalError(
                f"excitation_nm ({self.excitation_nm:g}) is longer than emission_nm "
                f"({self.emission_nm:g}), but a dye emits at the longer wavelength. "
                "Swap them, or use the two-photon microscope."
            )
        return self

    @property
    def wavefront_nm(self) -> float:
        return self.emission_nm

    @property
    def pinhole_um(self) -> float:
        """The pinhole's diameter, projected into the specimen."""
        return self.pinhole_au * AIRY_DIAMETER * self.emission_nm / 1000 / self.na

    def describe(self) -> dict[str, str]:
        return super().describe() | {"Pinhole": f"{self.pinhole_um:.3g} um wide in the specimen"}

    def _detector(self, laser: Pupil) -> Pupil:
        return replace(laser, wavelength_um=self.emission_nm / 1000)


class Confocal(PinholePsf):
    """A point-scanning confocal microscope with a round pinhole of any size."""

    name = "confocal"

    @property
    def has_haze(self) -> bool:
        return self.pinhole_au > WIDEST_SECTIONING_AU

    def _signal(self, laser: Pupil, focus: Floats, depth: Floats, radius: Floats) -> Floats:
        passed = Pinholes(self.pinhole_um / 2).passed(self._detector(laser), focus, depth, radius)
        return harmonic_product(passed, laser.harmonics(focus, depth, radius))


class SpinningDisk(PinholePsf):
    """A spinning-disk confocal microscope, with the haze that passes neighbouring pinholes."""

    name = "spinning-disk"

    pinhole_spacing: float = Field(
        5.0,
        ge=1.5,
        le=30,
        description="From pinhole to pinhole, in their diameters: 5 for 50 um holes 250 um apart.",
    )

    @property
    def has_haze(self) -> bool:
        return True

    def describe(self) -> dict[str, str]:
        spacing = f"{self.pinhole_spacing * self.pinhole_um:.3g} um in the specimen"
        return super().describe() | {"Pinhole spacing": spacing}

    def _signal(self, laser: Pupil, focus: Floats, depth: Floats, radius: Floats) -> Floats:
        # A camera records where the light lands, not where the laser was. So the emission stays
        # sharp, and the turning disk averages the excitation over the open pinholes.
        disk = Pinholes(self.pinhole_um / 2, self.pinhole_spacing * self.pinhole_um)
        passed = disk.passed(laser, focus, depth, radius)
        return harmonic_product(passed, self._detector(laser).harmonics(focus, depth, radius))


class TwoPhoton(ScanningPsf):
    """Two-photon excitation with no pinhole: the square of the laser's intensity."""

    name = "two-photon"

    emission_nm: Wavelength | None = Field(
        None, description="The wavelength of the detected light. It does not change this PSF."
    )

    @model_validator(mode="after")
    def _is_two_photon(self) -> Self:
        if self.excitation_nm <= max(self.emission_nm or 0, SHORTEST_TWO_PHOTON_NM):
            raise RefocalError(
                f"excitation_nm is {self.excitation_nm:g}, but a two-photon laser has a longer "
                "wavelength than the emission. Give the laser's own, such as 920, "
                "or use the confocal microscope."
            )
        return self

    @property
    def wavefront_nm(self) -> float:
        return self.excitation_nm

    def _signal(self, laser: Pupil, focus: Floats, depth: Floats, radius: Floats) -> Floats:
        light = laser.harmonics(focus, depth, radius)
        return harmonic_product(light, light)
