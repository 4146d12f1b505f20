"""What is fitted, as one vector."""

from dataclasses import replace

import numpy as np

from refocal.model.geometry import Acquisition, Floats, ZDirection
from refocal.optics.aberrations import AberratedPsf, Aberrations

ZERNIKE = 3, 5, 7, 8, 6, 9, 12
"""The ANSI indices of the vector's first entries."""
SPHERICAL = ZERNIKE.index(12)
PUPIL, RIM, MOUNTANT, FOCUS, DIRECTION = range(len(ZERNIKE), len(ZERNIKE) + 5)
"""The others: `pupil_scale`, `rim_transmission`, `effective_sample_index`, `first_focus_um`, and
the sign of `z_direction`."""
TERMS = {
    "astigmatism": [0, 1],
    "coma": [2, 3],
    "trefoil": [4, 5],
    "spherical": [SPHERICAL],
    "pupil": [PUPIL],
    "rim": [RIM],
    "mountant": [MOUNTANT],
    "focus": [FOCUS],
}
"""The entries that are kept or dropped together."""
LOWEST = np.array([*[-0.3] * len(ZERNIKE), 0.6, 0.05, 1.33, -np.inf, -1])
HIGHEST = np.array([*[0.3] * len(ZERNIKE), 1.0, 1.0, 1.52, np.inf, 1])
"""A mountant lies between water and glass, unless another was stated."""


def as_vector(psf: AberratedPsf, acquisition: Acquisition) -> Floats:
    given, index = psf.given_aberrations, psf.blurring_index
    waves = (given.zernike.get(j, 0.0) for j in ZERNIKE)
    pupil = given.pupil_scale, given.rim_transmission
    return np.array([*waves, *pupil, index, acquisition.first_focus_um or 0.0, acquisition.z_sign])


def with_vector(
    psf: AberratedPsf, acquisition: Acquisition, values: Floats
) -> tuple[AberratedPsf, Acquisition]:
    given, (*waves, scale, rim, index, focus, sign) = psf.given_aberrations, values.tolist()
    zernike = given.zernike | dict(zip(ZERNIKE, waves, strict=True))
    aberrations = Aberrations(
        zernike={j: rms for j, rms in zernike.items() if rms},
        pupil_scale=scale,
        rim_transmission=rim,
        effective_sample_index=None if index == psf.sample_index else index,
    )
    direction: ZDirection = "into-sample" if sign > 0 else "toward-coverslip"
    placed = replace(acquisition, first_focus_um=focus, z_direction=direction)
    return psf.but(aberrations=aberrations), placed


def standard_errors(errors: Floats) -> dict[str, float]:
    """Each fitted term's error, from those of its entries."""
    by_term = {term: float(errors[entries].max()) for term, entries in TERMS.items()}
    return {term: float(f"{error:.2g}") for term, error in by_term.items() if np.isfinite(error)}
