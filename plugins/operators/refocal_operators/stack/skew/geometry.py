"""The grid of a skewed scan, and each image plane's shift on it."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refocal import Acquisition, Floats, Grid, StackPsf
from refocal_operators.stack.layout import resolution_um, stack_grid

SEEN_RESOLUTIONS = 2
"""How far along z a voxel is still seen well, in axial resolutions."""
ALIASES = 2
"""The most aliases of a frequency, on either side, that count in a shift."""


def slant_px(psf: StackPsf, acquisition: Acquisition) -> tuple[int, int]:
    """How far the view moves along y and x while a voxel is seen. Margins widen by this."""
    step, *pixel = acquisition.spacing_um
    planes = SEEN_RESOLUTIONS * resolution_um(psf, acquisition)[0] / step
    moved = np.abs(acquisition.shifts_um[min(math.ceil(planes), acquisition.shape[0] - 1)])
    rows, columns = np.ceil(moved / pixel).astype(int).tolist()
    return rows, columns


def sheared_grid(psf: StackPsf, acquisition: Acquisition, free_planes: bool) -> Grid:
    """A voxel for each pixel, in the whole voxels nearest to where each plane lies."""
    (planes, rows, columns), (down, across) = acquisition.shape, slant_px(psf, acquisition)
    wider = replace(acquisition, shape=(planes, rows + 2 * down, columns + 2 * across))
    grid = stack_grid(psf, wider.along_axis(psf.best_focus_um), free_planes)
    (height, width), first = grid.plane_shape, grid.crop_start[0]
    # The specimen moves as a whole, so no refractive index changes the depths of the planes.
    wanted, depths = acquisition.focus_um, np.array(grid.depths_um)
    scale = np.ptp(wanted) / np.ptp(depths[grid.crop[0]]) if planes > 1 else 1
    y, x = acquisition.shifts_um[-1] / grid.pixel_um / max(planes - 1, 1)
    return replace(
        grid,
        depths_um=tuple((wanted[0] + scale * (depths - depths[first])).tolist()),
        thickness_um=tuple(np.multiply(scale, grid.thickness_um).tolist()),
        crop_start=(first, (height - rows) // 2, (width - columns) // 2),
        crop_shape=acquisition.shape,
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
    weights = np.sinc(aliases) ** 2 * _transfer(
        aliases * (2 * nyquist[1] / pixel if nyquist else 2)
    )
    weights += 1e-9 * (np.abs(aliases) <= 0.5)  # The highest frequency has both signs.
    shifts = acquisition.shifts_um[:, axis, None, None] / pixel
    factors = np.sum(weights * np.exp(2j * np.pi * shifts * aliases), axis=1) / weights.sum(axis=0)
    return np.asarray(factors[:, None, :] if axis else factors[:, :, None])


def _transfer(share: Floats) -> Floats:
    """The transfer function of a round pupil, at shares of its band limit."""
    share = np.minimum(np.abs(share), 1)
    return np.asarray((np.arccos(share) - share * np.sqrt(1 - share**2)) * 2 / np.pi)
