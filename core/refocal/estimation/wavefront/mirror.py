"""The optics that give nearly the same stack from the other z direction.

Reversing z is the same as negating the even part of the pupil's phase. Astigmatism just changes its
sign, and spherical aberration can stand in for most of the negated phase of depth. So the two
directions differ only in the higher orders of that phase, which a low NA hardly has.
"""

from dataclasses import replace

import numpy as np

from refocal.estimation.wavefront.terms import DIRECTION, FOCUS, MOUNTANT, SPHERICAL, TERMS
from refocal.estimation.wavefront.trials import Trials
from refocal.model.geometry import Floats
from refocal.optics.aberrations import AberratedPsf
from refocal.optics.zernike import zernike

RAYS = 64


def mirrored(trials: Trials, values: Floats, may_move: bool) -> Floats:
    """The other direction's values, with the specimen's middle alike.

    If it may move, the specimen lies on the coverslip, which leaves the least to stand in for.
    """
    psf, (_, middle, _) = trials.psf, trials.patches.lit_um
    turned = values.copy()
    turned[[*TERMS["astigmatism"], DIRECTION]] *= -1
    if may_move:
        turned[FOCUS] = trials.patches.on_coverslip_um(psf, turned[DIRECTION])
    of_depth = (
        _spherical_of_depth(psf, each[MOUNTANT], each[FOCUS] + each[DIRECTION] * middle)
        for each in (values, turned)
    )
    turned[SPHERICAL] = -values[SPHERICAL] - sum(of_depth)
    return turned


def _spherical_of_depth(psf: AberratedPsf, index: float, focus_um: float) -> float:
    """The waves of spherical aberration that come nearest to the phase of what is in focus."""
    pupil = replace(psf.pupil(psf.wavefront_nm), sample_index=float(index))
    depths = np.linspace(0, 4 * abs(focus_um) + 1, 200)
    depth = np.interp([focus_um], pupil.best_focus_um(depths), depths)
    rho = np.sqrt((np.arange(RAYS) + 0.5) / RAYS)
    (phase,), (defocus,) = (
        pupil.depth_phase(depth, pupil.na * rho),
        pupil.focus_phase(np.ones(1), pupil.na * rho),
    )
    terms = np.array([zernike(12, rho, np.zeros(1)), defocus, np.ones(RAYS)])
    lit = np.exp(-phase.imag)
    return float(np.linalg.lstsq((terms * lit).T, phase.real * lit)[0][0] / (2 * np.pi))
