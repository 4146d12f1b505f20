"""Computational refocusing: the views through the pupil, shifted by their parallax and added."""

from collections.abc import Iterator

import numpy as np
import scipy
from pydantic import Field

from refocal import Floats, LightFieldPsf, Problem, RefocalError, Solver, Step
from refocal_operators.light_field.calibration import by_lenslet
from refocal_operators.light_field.imaging import LightFieldImaging
from refocal_operators.light_field.matrices import sheet_pixels

SHARP_VIEWS = 0.75
"""Of the pupil's radius. Further out, diffraction mixes in views with less parallax."""
UNALIASED = 0.3
"""Cycles per lenslet, up to which a view shows the specimen rather than its aliases."""


class Refocus(Solver):
    """For light fields: shift and add, the baseline that deconvolution improves on."""

    name = "refocus"
    volumes = 2

    iterations: int = Field(1, ge=1, description="It takes one step, whatever this says.")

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


def flat_depth_um(psf: LightFieldPsf, rectified: Floats, pixels: int) -> float:
    """The depth of a flat specimen: the one at which its refocused views agree best."""
    used, radii, directions = _pupil(psf, pixels, SHARP_VIEWS)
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

    lenslets_per_um = np.diff([psf.landing(z, radii).max() for z in (20.0, 40.0)])[0] / 20
    farthest = min(min(shape) / 3, 20) / lenslets_per_um
    depths = np.linspace(-farthest, farthest, 81)
    for _ in range(4):
        scores = np.array([agreement(z) for z in depths])
        best, step = depths[np.argmax(scores)], depths[1] - depths[0]
        depths = best + np.linspace(-step, step, 9)
    total = len(spectra) * np.sum(np.abs(spectra.astype(complex)) ** 2)
    if abs(best) >= farthest or not scores.max() > total * max(0.25, 3 / len(spectra)):
        raise RefocalError(
            "operator.z_um: the views of this frame agree at no one depth, so it shows no flat "
            "specimen with detail. List the planes."
        )
    return round(float(best), 2)


def _pupil(
    psf: LightFieldPsf, pixels: int, limit: float
) -> tuple[np.typing.NDArray[np.bool_], Floats, Floats]:
    """Which pixels of a lenslet lie within this radius of the pupil; their radii and directions."""
    places = (np.indices((pixels, pixels)) + 0.5) / pixels - 0.5
    distances = np.hypot(*places)
    radii = 2 * distances / psf.pupil_lenslets
    used = radii <= max(limit, radii.min())
    return used, radii[used], places[:, used] / np.maximum(distances[used], 1e-9)


def _focal_stack(imaging: LightFieldImaging, light: Floats, weights: Floats) -> Floats:
    """Refocused at the lenslets' own sampling, and interpolated onto the grid."""
    grid, pixels, voxels = imaging.grid, imaging.pixels, imaging.voxels
    used, radii, directions = _pupil(imaging.psf, pixels, 1.0)
    views = np.stack([by_lenslet(part, pixels)[:, :, used] for part in (light, weights)])
    views[1] *= sheet_pixels(imaging.psf, pixels)[used]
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
    return stack / (voxels**2 * len(stack))


def _interpolation(positions: Floats, count: int) -> Floats:
    """Linear, from `count` samples with nothing beyond them."""
    return np.maximum(1 - np.abs(positions[..., None] - np.arange(count)), 0).astype(np.float32)
