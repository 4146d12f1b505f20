"""The light of a focus that passes a mask of pinholes, as the mask is moved off the axis.

That is a convolution of each harmonic with a radial function: a product of Hankel transforms.
Lengths are in micrometres, in the specimen.
"""

from dataclasses import dataclass

import numpy as np

from refocal import Floats, Pupil, bessel_table, harmonic_orders

NEIGHBOURS = {1.0: 6, 3**0.5: 6, 2.0: 6, 7**0.5: 12, 3.0: 6}
"""How many points of a hexagonal lattice lie at each of the first distances, in spacings."""
GUARD_BAND = 0.5
"""The share past the band limit over which the mask's spectrum fades, to limit ringing."""
EDGE_PERIODS = 8
"""How far that softened edge reaches, in periods of the band limit."""


@dataclass(frozen=True)
class Pinholes:
    """One pinhole, or a hexagonal array averaged over its orientations."""

    radius_um: float
    spacing_um: float | None = None

    def passed(self, pupil: Pupil, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        """The share of the light that passes, as harmonics (term, focus, depth, mask's offset)."""
        band = 2 * pupil.na / pupil.wavelength_um
        reach = float(np.max(radius_um)) + self._reach_um + EDGE_PERIODS / band
        radii, areas = radial_quadrature(reach, (2 + GUARD_BAND) * band)
        frequencies, weights = radial_quadrature((1 + GUARD_BAND) * band, 2 * reach)
        fade = np.cos(np.pi / 2 * np.clip((frequencies / band - 1) / GUARD_BAND, 0, 1)) ** 2
        light = pupil.harmonics(focus_um, depth_um, radii)
        orders = harmonic_orders(len(light))
        forth = bessel_table(orders[-1] + 1, 2 * np.pi * np.outer(radii, frequencies))
        back = bessel_table(orders[-1] + 1, 2 * np.pi * np.outer(frequencies, radius_um))
        blur = (forth * np.outer(areas, self._spectrum(frequencies) * fade * weights)) @ back
        passed: Floats = light @ blur[orders, None].astype(np.float32)
        if self.spacing_um:
            passed[0] += self._open_share * pupil.light(depth_um)[:, None]
        np.maximum(passed[0], 0, out=passed[0])
        return passed

    @property
    def _open_share(self) -> float:
        if not self.spacing_um:
            return 0.0
        return float(2 * np.pi / 3**0.5 * (self.radius_um / self.spacing_um) ** 2)

    @property
    def _reach_um(self) -> float:
        """The radius of the area whose pinholes are placed one by one."""
        if not self.spacing_um:
            return self.radius_um
        return float(self.radius_um * np.sqrt((1 + sum(NEIGHBOURS.values())) / self._open_share))

    def _spectrum(self, frequency: Floats) -> Floats:
        """The mask's spectrum, less the mean transmission that stands for distant pinholes."""
        from scipy.special import j0

        one = _disc_spectrum(self.radius_um, frequency)
        if not self.spacing_um:
            return one
        phase = 2 * np.pi * self.spacing_um * frequency
        lattice = 1 + sum(count * j0(distance * phase) for distance, count in NEIGHBOURS.items())
        mean = self._open_share * _disc_spectrum(self._reach_um, frequency)
        return np.asarray(one * lattice - mean)


def radial_quadrature(radius: float, band: float) -> tuple[Floats, Floats]:
    """Radii and areas that integrate a radial function with no frequency above `band` exactly."""
    from scipy.special import j1, jn_zeros

    zeros = jn_zeros(0, int(radius * band) + 1)
    return zeros / (np.pi * band), 4 / (np.pi * (band * j1(zeros)) ** 2)


def _disc_spectrum(radius: float, frequency: Floats) -> Floats:
    from scipy.special import j1

    return np.asarray(radius * j1(2 * np.pi * radius * frequency) / frequency)
