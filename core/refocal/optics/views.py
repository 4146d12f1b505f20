"""A focal-stack PSF as the images of a point, to write and to look at."""

import math
from collections.abc import Sequence

import numpy as np

from refocal.errors import RefocalError
from refocal.model.geometry import Acquisition, Floats
from refocal.model.psf import PsfView, RadialPsf, SampledPsf, StackPsf
from refocal.optics.harmonics import harmonic_basis
from refocal.optics.widths import half_width, widths_um

Voxel = tuple[float, float, float]

AXIAL_REACH, LATERAL_REACH = 24, 64
"""The half-size of a computed stack along z and across, in Nyquist spacings."""
MOST_PLANES, MOST_PIXELS = 128, 256
"""The upper limits of those half-sizes, in voxels."""


def stack_views(
    psf: StackPsf, acquisition: Acquisition | None, depths_um: Sequence[float] = ()
) -> list[PsfView]:
    """One stack for each depth, centred on best focus, with the input's voxels and plane order."""
    sign = acquisition.z_sign if acquisition else 1
    voxel = _voxel_um(psf, acquisition)
    if isinstance(psf, SampledPsf):
        depths_um = depths_um or psf.known_depths_um
        known = psf.stacks(voxel)[:, :: 1 if psf.is_in_input_order else sign]
        stacks = list(np.tensordot(psf.shares(depths_um).T.astype(np.float32), known, 1))
        widths = [widths_um(stack, voxel) for stack in stacks]
    elif isinstance(psf, RadialPsf):
        for depth in depths_um:  # The model refuses a focus that its lens cannot reach.
            try:
                psf.settle(Acquisition((1, 1, 1), voxel, depth))
            except RefocalError as error:
                raise RefocalError(
                    str(error).replace("input.first_focus_um", "--depth-um")
                ) from None
        depths_um = depths_um or (0.0,)
        stacks = [_radial_stack(psf, depth, voxel)[::sign] for depth in depths_um]
        widths = [_radial_widths_um(psf, depth) for depth in depths_um]
    else:
        return []
    return [
        PsfView(
            f"depth-{depth:g}um",
            f"A point at a depth of {depth:g} um" if psf.varies_with_depth else "A point",
            stack,
            (sign * voxel[0], voxel[1], voxel[2]),
            width,
        )
        for depth, stack, width in zip(depths_um, stacks, widths, strict=True)
    ]


def _voxel_um(psf: StackPsf, acquisition: Acquisition | None) -> Voxel:
    """The input's voxel size, with the PSF's own for any axis that the input lacks."""
    if isinstance(psf, RadialPsf):
        axial, lateral = (float(f"{size / 1.5:.2g}") for size in _nyquist_um(psf))
        own: Sequence[float | None] = (axial, lateral, lateral)
    else:
        own = (isinstance(psf, SampledPsf) and psf.native_voxel_um) or (None,) * 3
    given = acquisition.voxel_um if acquisition else (None,) * 3
    if acquisition and acquisition.skew:
        given = acquisition.spacing_um
    z, y, x = (first or second for first, second in zip(given, own, strict=True))
    if not (z and y and x):
        raise RefocalError("input.voxel_um: missing. Give the PSF's [focus step, y, x] in um.")
    return z, y, x


def _nyquist_um(psf: RadialPsf) -> tuple[float, float]:
    return psf.nyquist_um() or (2 / psf.band_limit_per_um, 0.5 / psf.band_limit_per_um)


def _about_focus(psf: RadialPsf, depth_um: float, defocus_um: Floats, radii_um: Floats) -> Floats:
    """The harmonics at one depth, with axes (term, focus, radius)."""
    depth = np.array([float(depth_um)])
    return psf.harmonics(psf.best_focus_um(depth) + defocus_um, depth, radii_um)[:, :, 0]


def _mean_light(
    psf: RadialPsf, depth_um: float, defocus_um: Floats, y_um: Floats, x_um: Floats
) -> Floats:
    """A stack of the light per square micrometre. The axes of y and x are (pixel, sample in it)."""
    from scipy.sparse import csr_array

    y, x, step = y_um[:, None, :, None], x_um[:, None], _nyquist_um(psf)[1] / 8
    share, inner = np.modf(np.hypot(y, x) / step)
    radii = step * np.arange(inner.max() + 2)
    terms = _about_focus(psf, depth_um, defocus_um, radii)
    shape, samples = (len(y_um), len(x_um)), y_um.shape[1] * x_um.shape[1]
    # A pixel's row holds the two radii around each of its samples.
    columns = (inner[..., None] + (0, 1)).astype(np.int32).ravel()
    shares = np.stack([1 - share, share], -1) / samples
    rows = np.arange(0, columns.size + 1, 2 * samples)
    light = np.zeros((math.prod(shape), len(defocus_um)))
    for profiles, around in zip(terms, harmonic_basis(len(terms), np.arctan2(y, x)), strict=True):
        weights = (shares * around[..., None]).ravel()
        light += csr_array((weights, columns, rows), (len(light), len(radii))) @ profiles.T
    return np.maximum(light.T.reshape(-1, *shape), 0)


def _radial_stack(psf: RadialPsf, depth_um: float, voxel_um: Voxel) -> Floats:
    """The PSF at one depth as a stack, with each pixel's share of the light."""
    axial, lateral = _nyquist_um(psf)
    planes = min(math.ceil(AXIAL_REACH * axial / voxel_um[0]), MOST_PLANES)
    samples = []
    for pixel in voxel_um[1:]:
        reach = min(math.ceil(LATERAL_REACH * lateral / pixel), MOST_PIXELS)
        parts = math.ceil(3 * pixel / lateral)
        within = (np.arange(parts) + 0.5) / parts - 0.5
        samples.append(pixel * (np.arange(-reach, reach + 1)[:, None] + within))
    light = _mean_light(psf, depth_um, np.arange(-planes, planes + 1) * voxel_um[0], *samples)
    return (light * voxel_um[1] * voxel_um[2]).astype(np.float32, order="C")


def _radial_widths_um(psf: RadialPsf, depth_um: float) -> Voxel:
    """The full widths at half maximum of the continuous PSF, whatever the voxel size."""
    axial, lateral = _nyquist_um(psf)
    steps, zero = np.arange(-200, 201) / 2, np.zeros(1)
    if not psf.is_round:  # Its peak may lie off the axis.
        near = steps[np.abs(steps) <= AXIAL_REACH]
        at = lateral * near[:, None] / 2
        light = _mean_light(psf, depth_um, axial * near, at, at)
        return widths_um(light, (axial / 2, lateral / 4, lateral / 4))
    along = _about_focus(psf, depth_um, axial * steps, zero)[0, :, 0]
    across = _about_focus(psf, depth_um, zero, lateral * np.abs(steps))[0, 0]
    width = half_width(across, len(steps) // 2) * lateral / 2
    return half_width(along, int(along.argmax())) * axial / 2, width, width
