"""Beads that were scanned along a skew, set upright."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, RefocalError, half_width
from refocal_psf.measured.resampling import TAPS, edges_around, shares_between

MOST_BOX_VOXELS = 1 << 29


@dataclass(frozen=True)
class BeadStack:
    """An upright stack, which need not fill its box."""

    values: Floats
    at_ceiling: NDArray[np.bool_]
    """Where the camera gave its highest count."""
    recorded: NDArray[np.bool_]
    """False in the box's empty corners."""

    @classmethod
    def of(cls, stack: Floats) -> BeadStack:
        return cls(stack, stack == stack.max(), np.broadcast_to(True, stack.shape))


def deskewed(stack: Floats, shear_px: tuple[float, float]) -> BeadStack:
    """The stack with each plane moved this much further along y or x. Its middle stays so."""
    from scipy.ndimage import correlate1d

    along = int(bool(shear_px[1]))
    shifts = shear_px[along] * (np.arange(len(stack)) - len(stack) // 2)
    pad, shape = int(np.abs(shifts).max()) + 1, list(stack.shape)
    size, shape[1 + along] = shape[1 + along], shape[1 + along] + 2 * pad
    if np.prod(shape, dtype=float) > MOST_BOX_VOXELS:
        raise RefocalError(
            f"would be {' x '.join(map(str, shape))} voxels once it is deskewed. "
            "Crop it to a few beads, or check its voxel size."
        )
    values = np.full(shape, np.median(stack[len(stack) // 2]), np.float32)
    at_ceiling, recorded = np.zeros((2, *shape), bool)
    ceiling = stack.max()
    for z, shift in enumerate(shifts):
        start = pad + round(shift)
        span = slice(start, start + size)
        own = (z, slice(None), span) if along else (z, span, slice(None))
        (taps,) = shares_between(edges_around(TAPS - shift + round(shift), 0), 2 * TAPS + 1)
        values[own] = correlate1d(stack[z], taps, along, np.float32)
        at_ceiling[own], recorded[own] = stack[z] == ceiling, True
    return BeadStack(values, at_ceiling, recorded)


def lean_px(stack: Floats, centre: Floats) -> Floats:
    """How far a PSF's brightest point moves along y and x from one plane to the next."""
    z = round(centre[0])
    reach = int(np.fmax(half_width(stack.max(axis=(1, 2)), z) / 2, 1))
    first, last = max(z - reach, 0), min(z + reach, len(stack) - 1)
    peaks = np.unravel_index([stack[first].argmax(), stack[last].argmax()], stack.shape[1:])
    return np.asarray(np.diff(peaks)[:, 0] / max(last - first, 1))
