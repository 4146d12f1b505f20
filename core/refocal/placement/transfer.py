"""A PSF's transfer function, averaged over the azimuth, about its best focus."""

from dataclasses import dataclass

import numpy as np

from refocal.contracts.psf import Floats, RadialPsf, SampledPsf
from refocal.pupil import Complexes


@dataclass(frozen=True)
class Frequencies:
    """Even lists of axial and of lateral frequencies, in cycles per micrometre."""

    axial: Floats
    lateral: Floats


def transfer(
    psf: RadialPsf | SampledPsf,
    depth_um: float,
    at: Frequencies,
    resolution_um: tuple[float, float],
) -> Complexes:
    """With axes (axial, lateral), up to a factor. The PSF fades out within the patches' reach."""
    from scipy.special import j0

    step, pixel = resolution_um
    half_length = 0.5 / (at.axial[1] - at.axial[0])
    reach = 1 / (at.lateral[1] - at.lateral[0])
    if isinstance(psf, RadialPsf):
        defocus = step * np.arange(-(half_length // step), half_length // step + 1)
        radii = np.arange(0.5, reach / pixel) * pixel
        depth = np.array([depth_um])
        light = psf.intensity(psf.best_focus_um(depth) + defocus, depth, radii)[:, 0] * radii
    else:
        light, radii = _rings(psf, depth_um, step, pixel)
        defocus = step * (np.arange(len(light)) - len(light) // 2)
    hankel = j0(2 * np.pi * np.outer(radii, at.lateral)) * _fade(radii / reach)[:, None]
    fourier = np.exp(-2j * np.pi * np.outer(at.axial, defocus)) * _fade(defocus / half_length)
    return np.asarray(fourier @ (light @ hankel))


def _rings(psf: SampledPsf, depth_um: float, step: float, pixel: float) -> tuple[Floats, Floats]:
    """The light at each distinct radius, with axes (focus, radius), and those radii."""
    stacks, known = psf.stacks((step, pixel, pixel)), psf.known_depths_um
    shares = [np.interp(depth_um, known, one) for one in np.eye(len(known))]
    stack = np.tensordot(shares, stacks, 1)
    y, x = (np.arange(size) - size // 2 for size in stack.shape[1:])
    squares, ring = np.unique((y[:, None] ** 2 + x**2).ravel(), return_inverse=True)
    return np.array([np.bincount(ring, plane.ravel()) for plane in stack]), pixel * squares**0.5


def _fade(share: Floats) -> Floats:
    return np.asarray(np.sin(np.pi * np.clip(1 - np.abs(share), 0, 0.5)) ** 2)
