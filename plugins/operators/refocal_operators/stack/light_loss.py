"""A map without the loss of light with depth, in which depth sets the blur but not the scale."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from refocal import Acquisition, Floats, Grid, RadialPsf
from refocal_operators.stack.layout import FocusLine
from refocal_operators.stack.radial import transfer

KNOTS = 16
"""For a PSF that is not round, which costs far more, the light is summed at this many depths."""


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
    reach = len(focus) - 1

    def light(depths_um: Floats, first_focus_um: float) -> Floats:
        """The light from depths that are in focus at successive steps."""
        steps = np.arange(-reach, len(depths_um) + reach)
        planes = np.arange(len(depths_um))
        knots = planes if psf.is_round else _knots(depths_um * psf.band_limit_per_um)
        foci = first_focus_um + acquisition.z_sign * step * steps
        own = partial(psf.intensity, foci, depths_um[knots])
        (sums,) = transfer(own, psf.band_limit_per_um, haze_um, np.zeros(1))
        is_near = np.abs(steps[:, None] - knots) <= reach
        return np.asarray(np.interp(planes, knots, sums.sum(axis=0, where=is_near)))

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


def _knots(depths: Floats) -> NDArray[np.intp]:
    """Some planes, densest near the coverslip, where evanescent light fades within a period."""
    spread = np.arcsinh(depths)
    wanted = np.linspace(spread[0], spread[-1], KNOTS)
    return np.unique(np.abs(spread - wanted[:, None]).argmin(axis=1))
