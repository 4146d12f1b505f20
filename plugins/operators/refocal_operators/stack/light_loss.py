"""A map without the loss of light with depth, in which depth sets the blur but not the scale."""

from functools import partial

import numpy as np

from refocal import Acquisition, Floats, Grid, RadialPsf
from refocal_operators.stack.layout import FocusLine
from refocal_operators.stack.levels import Indices, is_tall
from refocal_operators.stack.radial import transfer

KNOTS = 16
"""For a PSF that is not round, which costs far more, the light is summed at this many depths."""
NEAR_PLANES = 16
"""In a tall stack, each plane that is farther from focus stands for several."""


def plane_gains(
    psf: RadialPsf,
    psf_depth_um: float | None,
    acquisition: Acquisition,
    grid: Grid,
    haze_um: float,
) -> Floats:
    """The factors with which each plane gives as much light as one at the coverslip.

    The light is summed over the stack's length to either side of the plane. The recorded stack
    would cut off more of a deep, long PSF at its ends, and the end planes would come out dark.
    """
    focus = acquisition.focus_um
    step = np.ptp(focus) / (len(focus) - 1) if len(focus) > 1 else acquisition.spacing_um[0]
    step, reach = acquisition.z_sign * step, len(focus) - 1
    lags, spans = _lags(reach, NEAR_PLANES if is_tall(grid) else reach)

    def summed(depths_um: Floats, first_focus_um: float, knots: Indices) -> Floats:
        steps, where = np.unique(knots[:, None] + lags, return_inverse=True)
        own = partial(psf.intensity, first_focus_um + step * steps, depths_um[knots])
        (sums,) = transfer(own, psf.band_limit_per_um, haze_um, np.zeros(1))
        return np.asarray(np.take_along_axis(sums.T, where, axis=1) @ spans)

    def light(depths_um: Floats, first_focus_um: float) -> Floats:
        """The light from depths that are in focus at successive steps."""
        planes, periods = np.arange(len(depths_um)), depths_um * psf.band_limit_per_um
        if is_tall(grid):  # Its knots are too far apart to share foci.
            knots = _knots(periods, 2 * KNOTS)
            sums = np.ravel([summed(depths_um, first_focus_um, knot) for knot in knots[:, None]])
        else:
            knots = planes if psf.is_round else _knots(periods, KNOTS)
            sums = summed(depths_um, first_focus_um, knots)
        return np.asarray(np.interp(planes, knots, sums))

    planes = np.arange(grid.shape[0]) - grid.crop_start[0]
    if psf_depth_um is None:
        lights = light(np.array(grid.depths_um[grid.crop[0]]), focus[0])
    else:
        depth = np.array([psf_depth_um])
        lights = light(depth, FocusLine.over(psf, acquisition).focus_um(depth).item())
    coverslip = np.zeros(1)
    gains = light(coverslip, psf.best_focus_um(coverslip).item()) / lights
    # A free plane has its nearest written one's.
    return np.asarray(gains.take(planes, mode="clip"), np.float32)


def _knots(depths: Floats, count: int) -> Indices:
    """Some planes, densest near the coverslip, where evanescent light fades within a period."""
    spread = np.arcsinh(depths)
    wanted = np.linspace(spread[0], spread[-1], count)
    return np.unique(np.abs(spread - wanted[:, None]).argmin(axis=1))


def _lags(reach: int, near: int) -> tuple[Indices, Floats]:
    """Distances from focus, in planes, and the number of planes that each stands for."""
    lags = [0]
    while lags[-1] < reach:
        lags.append(min(lags[-1] + 1 + lags[-1] // near, reach))
    both = np.union1d(np.negative(lags), lags)
    return both, np.gradient(np.concatenate([[-reach - 1], both, [reach + 1]]))[1:-1]
