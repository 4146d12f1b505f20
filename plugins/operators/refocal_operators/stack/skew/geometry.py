"""The grid of a skewed scan, and each image plane's shift on it."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refocal import Acquisition, Floats, Grid, StackPsf
from refocal_operators.stack.layout import margin_um, resolution_um, stack_grid, with_margins

SEEN_RESOLUTIONS = 2
"""How far along z a voxel is still seen well, in axial resolutions."""
ALIASES = 2
"""The most aliases of a frequency, on either side, that count in a shift."""


def margins_px(psf: StackPsf, acquisition: Acquisition, count: float = 1) -> tuple[int, int]:
    """So many free margins along y and x, and how far the view moves while a voxel is seen."""
    step, *pixel = acquisition.spacing_um
    planes = SEEN_RESOLUTIONS * resolution_um(psf, acquisition)[0] / step
    moved = np.abs(acquisition.shifts_um[min(math.ceil(planes), acquisition.shape[0] - 1)])
    # Without haze, the two sides can share the faint light that reaches farthest.
    margin = count * margin_um(psf, acquisition) / (1 if psf.has_haze else 2)
    rows, columns = np.ceil((moved + margin) / pixel).astype(int).tolist()
    return rows, columns


def sheared_grid(psf: StackPsf, acquisition: Acquisition, free_planes: bool) -> Grid:
    """A voxel for each pixel, in the whole voxels nearest to where each plane lies."""
    grid = stack_grid(psf, acquisition.along_axis(psf.best_focus_um), free_planes)
    (planes, rows, columns), first = acquisition.shape, grid.crop_start[0]
    height, width = map(with_margins, (rows, columns), margins_px(psf, acquisition), strict=True)
    # The specimen moves as a whole, so no refractive index changes the depths of the planes.
    wanted, depths = acquisition.focus_um, np.array(grid.depths_um)
    scale = np.ptp(wanted) / np.ptp(depths[grid.crop[0]]) if planes > 1 else 1
    y, x = acquisition.shifts_um[-1] / grid.pixel_um / max(planes - 1, 1)
    return replace(
        grid,
        depths_um=tuple((wanted[0] + scale * (depths - depths[first])).tolist()),
        thickness_um=tuple(np.multiply(scale, grid.thickness_um).tolist()),
        plane_shape=(height, width),
        crop_start=(first, (height - rows) // 2, (width - columns) // 2),
        shear_px=(float(y), float(x)),
    )


def shift_factors(
    psf: StackPsf, acquisition: Acquisition, grid: Grid
) -> NDArray[np.complexfloating]:
    """What moves each image plane's view, as factors (plane, y, x) on its half spectrum.

    They are phases where the pixels are fine enough. Otherwise a frequency stands for its aliases
    too, each with a phase of its own, and one phase alone would ring.
    """
    assert acquisition.skew
    axis = "yx".index(acquisition.skew.along)
    size, pixel = grid.plane_shape[axis], grid.pixel_um[axis]
    cycles = np.fft.rfftfreq(size) if axis else np.fft.fftfreq(size)
    aliases = cycles + np.arange(-ALIASES, ALIASES + 1)[:, None]
    nyquist = psf.nyquist_um()
    band = 0.5 * pixel / nyquist[1] if nyquist else 0.5  # cycles per pixel
    weights = np.sinc(aliases) * _transfer(aliases / band)
    weights += 1e-9 * (np.abs(aliases) <= 0.5)  # The highest frequency has both signs.
    shifts = acquisition.shifts_um[:, axis, None, None] / pixel
    factors = np.sum(weights * np.exp(2j * np.pi * shifts * aliases), axis=1) / weights.sum(axis=0)
    return np.asarray(factors[:, None, :] if axis else factors[:, :, None])


def _transfer(share: Floats) -> Floats:
    """The transfer function of a round pupil, at shares of its band limit."""
    share = np.minimum(np.abs(share), 1)
    return np.asarray((np.arccos(share) - share * np.sqrt(1 - share**2)) * 2 / np.pi)
