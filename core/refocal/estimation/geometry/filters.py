"""Filters matched to a PSF at each depth, on a grid of axial and radial frequencies."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from scipy.special import j0

from refocal.model.geometry import Floats
from refocal.model.psf import RadialPsf, SampledPsf
from refocal.optics.pupil import Complexes

NEIGHBOUR_DISSIMILARITY = 0.05
"""The dissimilarity of adjacent filters, by which their depths are spaced."""
LEAST_CONTRAST = 0.28
"""The least contrast that is not mostly noise. A widefield has it at 0.6 of its band limit."""


@dataclass(frozen=True)
class Filters:
    """A PSF's matched filters, at even frequencies per um. The axial ones are symmetric about 0."""

    psf: RadialPsf | SampledPsf
    nyquist_um: tuple[float, float]
    axial: Floats
    lateral: Floats

    def at(self, depth_um: float) -> Complexes:
        """A depth's filter (axial, lateral), up to a factor, for planes that run into the sample.

        It undoes the phase of the transfer function, and takes the root of its modulus: the whole
        modulus would mistake a smooth specimen for a deep one, and none would let in noise.
        """
        transfer = self._transfer(depth_um)
        modulus = np.abs(transfer)
        return np.asarray(transfer.conj() / np.sqrt(modulus * modulus.max() + 1e-30))

    def through(self, first_um: float, last_um: float, power: Floats) -> tuple[Floats, Complexes]:
        """Depths that cover this range, ever farther apart, and their filters."""
        depths, filters = [first_um], [self.at(first_um)]
        step = self.nyquist_um[0]
        while depths[-1] < last_um:
            depths.append(depths[-1] + step)
            filters.append(self.at(depths[-1]))
            unlike = 1 - correlations(np.array(filters[-2:]), power)[0, 1]
            step *= float(np.clip(np.sqrt(NEIGHBOUR_DISSIMILARITY / max(unlike, 1e-9)), 1.1, 2))
        return np.array(depths), np.array(filters)

    def passband_per_um(self, depth_um: float) -> float:
        """The lateral frequency at which an in-focus pattern is left with `LEAST_CONTRAST`."""
        contrast = np.minimum.accumulate(np.abs(self._transfer(depth_um).sum(axis=0)))
        return float(np.interp(-LEAST_CONTRAST * contrast[0], -contrast, self.lateral))

    def _transfer(self, depth_um: float) -> Complexes:
        """The transfer function about best focus, of the PSF tapered to the support it resolves."""
        step, pixel = self.nyquist_um
        length, support = 0.5 / np.ptp(self.axial[:2]), 1 / np.ptp(self.lateral[:2])
        if isinstance(self.psf, RadialPsf):
            defocus = step * np.arange(-(length // step), length // step + 1)
            radii, depth = pixel * np.arange(0.5, support / pixel), np.array([depth_um])
            focus = self.psf.best_focus_um(depth) + defocus
            light = self.psf.intensity(focus, depth, radii)[:, 0] * radii
        else:
            light, radii = _by_radius(self.psf, depth_um, step, pixel)
            defocus = step * (np.arange(len(light)) - len(light) // 2)
        hankel = j0(2 * np.pi * np.outer(radii, self.lateral)) * _fade(radii / support)[:, None]
        fourier = np.exp(-2j * np.pi * np.outer(self.axial, defocus)) * _fade(defocus / length)
        return np.asarray(fourier @ (light @ hankel))


def correlations(filters: Complexes, power: Floats) -> Floats:
    """How well each two filters' outputs correlate, at best over shifts along z."""
    weighted = (filters * np.sqrt(power)).astype(np.complex64).swapaxes(0, 1)
    weighted /= np.sqrt(np.sum(np.abs(weighted) ** 2, axis=(0, 2), keepdims=True))
    products = weighted @ weighted.conj().swapaxes(1, 2)
    shifted = (scipy.fft.fft(row, 8 * len(products)) for row in products.transpose(1, 2, 0))
    return np.array([np.abs(row).max(axis=1) for row in shifted])


def taper(share: Floats) -> Floats:
    """Rises smoothly from 0 to 1 as its argument does."""
    return np.asarray(np.sin(np.pi / 2 * np.clip(share, 0, 1)) ** 2)


def _fade(share: Floats) -> Floats:
    return taper(2 - 2 * np.abs(share))


def _by_radius(
    psf: SampledPsf, depth_um: float, step: float, pixel: float
) -> tuple[Floats, Floats]:
    """The light in thin rings, with axes (focus, ring), and their radii."""
    stack = np.tensordot(psf.shares(depth_um), psf.stacks((step, pixel, pixel)), 1)
    y, x = (np.arange(size) - size // 2 for size in stack.shape[1:])
    ring = (4 * np.hypot(y[:, None], x)).round().astype(np.intp).ravel()
    light = np.array([np.bincount(ring, plane.ravel()) for plane in stack])
    return light.astype(float), np.arange(light.shape[1]) * (pixel / 4)
