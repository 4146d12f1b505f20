"""Computational refocusing: the views through the pupil, shifted by their parallax and added."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from refocal import Auto, Floats, LightFieldPsf, Problem, RefocalError, Solver, Step
from refocal_operators.light_field.calibration import by_lenslet
from refocal_operators.light_field.imaging import LightFieldImaging
from refocal_operators.light_field.matrices import uniform_lenslet


class Refocus(Solver):
    """For light fields: shift and add, the baseline that deconvolution improves on."""

    name = "refocus"
    converges = True
    volumes = 2

    iterations: PositiveInt | Auto = Field(1, description="It takes one step, whatever this says.")

    def steps(self, problem: Problem) -> Iterator[Step]:
        imaging, device = problem.imaging, problem.device
        if not isinstance(imaging, LightFieldImaging):
            raise RefocalError("solver: refocus needs the light-field operator. Choose another.")
        data, background, weights = map(
            device.host, (problem.data, problem.background, problem.weights)
        )
        light = weights * (data - background)
        frames = zip(light[:, 0], np.broadcast_to(weights, light.shape)[:, 0], strict=True)
        yield Step(device.array(np.stack([_focal_stack(imaging, *frame) for frame in frames])))


def pupil_pixels(
    psf: LightFieldPsf, pixels: int, limit: float
) -> tuple[NDArray[np.bool_], Floats, Floats]:
    """Which pixels of a lenslet lie within this radius of the pupil; their radii and directions."""
    offsets = (np.indices((pixels, pixels)) + 0.5) / pixels - 0.5
    distances = np.hypot(*offsets)
    radii = 2 * distances / psf.pupil_lenslets
    used = radii <= max(limit, radii.min())
    return used, radii[used], offsets[:, used] / np.maximum(distances[used], 1e-9)


def _focal_stack(imaging: LightFieldImaging, light: Floats, weights: Floats) -> Floats:
    """Refocused at the lenslets' own sampling, and interpolated onto the grid."""
    grid, pixels, voxels = imaging.grid, imaging.pixels, imaging.voxels
    used, radii, directions = pupil_pixels(imaging.psf, pixels, 1.0)
    views = np.stack([by_lenslet(part, pixels)[:, :, used] for part in (light, weights)])
    views[1] *= uniform_lenslet(imaging.psf, pixels)[used]
    views = np.ascontiguousarray(views.transpose(0, 3, 1, 2))
    rows, columns = views.shape[2:]
    onto_y, onto_x = (
        _interpolation(np.clip((np.arange(size) - start + 0.5) / voxels - 0.5, 0, count - 1), count)
        for size, start, count in zip(
            grid.plane_shape, grid.crop_start[1:], (rows, columns), strict=True
        )
    )
    stack = np.empty(grid.shape, np.float32)
    for plane, z_um in zip(stack, grid.depths_um, strict=True):
        down, along = (imaging.psf.landing(z_um, radii) * directions)[..., None]
        shifted = _interpolation(np.arange(rows) + down, rows) @ views
        shifted = shifted @ _interpolation(np.arange(columns) + along, columns).swapaxes(1, 2)
        total, seen = shifted.sum(axis=1)
        plane[...] = onto_y @ (np.maximum(total, 0) / np.maximum(seen, 1e-3)) @ onto_x.T
    # Every plane shows all of the light, so each gets its share of it.
    return stack / (voxels**2 * grid.crop_shape[0])


def _interpolation(positions: Floats, count: int) -> Floats:
    """Linear, from `count` samples with nothing beyond them."""
    distances = np.abs(positions[..., None] - np.arange(count))
    return np.asarray(np.maximum(1 - distances, 0), np.float32)
