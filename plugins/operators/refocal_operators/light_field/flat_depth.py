"""The depth of a flat specimen: roughly, by its views' parallax. The fitter refines it."""

import numpy as np
import scipy

from refocal import Floats, LightFieldPsf, Parameter, RefocalError
from refocal_operators.light_field.calibration import by_lenslet
from refocal_operators.light_field.refocus import pupil_pixels

SHARP_VIEWS = 0.75
"""The share of the pupil's radius that is used. Beyond it, diffraction mixes the views."""
UNALIASED = 0.3
"""The frequency, in cycles per lenslet, up to which a view is free of aliases."""
TRIAL_PARALLAX = 0.1
"""The spacing of the candidate planes, as their parallax in lenslets."""


def flat_depth(psf: LightFieldPsf, rectified: Floats, pixels: int) -> Parameter:
    """Candidates for `z_um`, around the depth at which the views agree."""
    step, middle = TRIAL_PARALLAX * abs(_um_per_parallax(psf)), _by_parallax(psf, rectified, pixels)
    depths = tuple(middle + step * steps for steps in range(-2, 3))
    return Parameter(depths, 2, "z_um", iterations=(25, 25), rounded=lambda best: round(best, 2))


def _um_per_parallax(psf: LightFieldPsf) -> float:
    near, far = (psf.landing(z_um, np.array([SHARP_VIEWS]))[0] for z_um in (20.0, 40.0))
    return float(20 / (far - near))


def _by_parallax(psf: LightFieldPsf, rectified: Floats, pixels: int) -> float:
    """The depth at which the refocused views agree best."""
    used, radii, directions = pupil_pixels(psf, pixels, SHARP_VIEWS)
    views = by_lenslet(rectified, pixels)[:, :, used].transpose(2, 0, 1)
    shape = views.shape[1:]
    window = np.outer(*(np.minimum(3 * np.hanning(size + 2)[1:-1], 1) for size in shape))
    views = (views - np.average(views, (1, 2), window, keepdims=True)) * window
    k = np.stack(np.meshgrid(np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1]), indexing="ij"))
    is_low = (np.hypot(*k) > 0) & (np.hypot(*k) < UNALIASED)
    spectra = scipy.fft.rfft2(views)[:, is_low] * np.hypot(*k)[is_low] ** 0.5
    turns = (2 * np.pi * directions.T @ k[:, is_low]).astype(np.float32)

    def agreement(z_um: float) -> float:
        phases = turns * psf.landing(z_um, radii).astype(np.float32)[:, None]
        refocused = np.sum(spectra * (np.cos(phases) + 1j * np.sin(phases)), axis=0, dtype=complex)
        return float(np.sum(np.abs(refocused) ** 2))

    farthest = min(min(shape) / 3, 20) * _um_per_parallax(psf)
    depths = np.linspace(-farthest, farthest, 81)
    for _ in range(3):
        scores = np.array([agreement(z) for z in depths])
        best, step = depths[np.argmax(scores)], depths[1] - depths[0]
        depths = best + np.linspace(-step, step, 9)
    total = len(spectra) * np.sum(np.abs(spectra.astype(complex)) ** 2)
    if abs(best) >= farthest or not scores.max() > total * max(0.25, 3 / len(spectra)):
        raise RefocalError(
            "operator.z_um: the views of this frame agree at no one depth, so it shows no flat "
            "specimen with detail. List the planes."
        )
    return float(best)
