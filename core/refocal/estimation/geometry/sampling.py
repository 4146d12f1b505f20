"""The sampling that shows a PSF. Asking this loads no SciPy, so that a small run starts quickly."""

import math
from typing import Any

import numpy as np

from refocal.model.geometry import Acquisition, Shape
from refocal.model.operator import Operator
from refocal.model.psf import RadialPsf, StackPsf

COARSEST = 1.2, 1.4
"""How far planes are skipped and pixels binned, in Nyquist spacings."""
FEWEST_PLANES, FEWEST_PIXELS = 8, 20
"""The least extent that shows a PSF's shape, in resolved planes and in binned pixels."""
UNDERSAMPLED = 4
"""The widest step and pixel that show it, in Nyquist spacings."""
WIDEST_STEP = 1.4
"""The widest spacing of a trial's planes, in Nyquist spacings."""
UPRIGHT_PLANES, UPRIGHT_PIXELS = 40, 48
"""The resolved planes and the binned pixels that a box within a skewed scan aims at."""


def coarsening(psf: StackPsf, acquisition: Acquisition) -> tuple[int, int]:
    """The stride between planes and the binning of pixels that lose little."""
    step, *pixel = acquisition.spacing_um
    ratios = np.multiply(COARSEST, psf.nyquist_um() or 0) / (step, max(pixel))
    stride, binning = np.maximum(ratios, 1).astype(int).tolist()
    return stride, binning


def upright_shape(psf: StackPsf, acquisition: Acquisition) -> Shape:
    """The upright box within a scan that shows a PSF best. Each plane costs it some width."""
    if not acquisition.skew:
        return acquisition.shape
    (stride, binning), sides = coarsening(psf, acquisition), np.array(acquisition.shape[1:])
    moved = np.abs(acquisition.shifts_um[: UPRIGHT_PLANES * stride]) / acquisition.spacing_um[1:]
    left = sides - np.ceil(moved).astype(int)
    wanted = np.minimum(UPRIGHT_PIXELS * binning, np.maximum(sides / 2, FEWEST_PIXELS * binning))
    planes = min(max(int((left >= wanted).all(axis=1).sum()), FEWEST_PLANES), len(left))
    return planes, int(left[planes - 1, 0]), int(left[planes - 1, 1])


def can_show(operator: Operator[Any], psf: RadialPsf, acquisition: Acquisition) -> bool:
    """Whether the stack is large and fine enough to show its PSF, and the operator takes any."""
    if not issubclass(RadialPsf, operator.accepts) or acquisition.shape[0] < FEWEST_PLANES:
        return False
    (planes, *field), (stride, binning) = (
        upright_shape(psf, acquisition),
        coarsening(psf, acquisition),
    )
    step, *pixel = acquisition.spacing_um
    return bool(
        planes // stride >= FEWEST_PLANES
        and min(field) // binning >= FEWEST_PIXELS
        and np.all((step, max(pixel)) <= np.multiply(UNDERSAMPLED, psf.nyquist_um() or np.inf))
        and operator.grid(psf, acquisition).crop_shape == acquisition.shape
    )


def subdivision(psf: StackPsf, acquisition: Acquisition) -> int:
    """How many planes a trial's specimen has for each recorded one.

    What lies between distant planes is in focus in neither. If the specimen had no place for it,
    it would pass for a smaller pupil or another mountant.
    """
    axial, _ = psf.nyquist_um() or (np.inf, np.inf)
    return max(math.ceil(min(acquisition.spacing_um[0] / axial, UNDERSAMPLED) / WIDEST_STEP), 1)
