"""Taking out of a bead's image what is not the PSF: the camera, the noise and the bead's size."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from refocal import Floats, half_width

RIM_SHARE = 0.4
"""The share of the focal plane, farthest from the bead, that is taken to be dark."""
FEW_COUNTS = 20
TAIL_WIDTHS = 10
"""The distance, in bead widths, beyond which the focal plane shows only background."""
SECTIONED_WIDTHS = 1.5
"""The defocus, in axial widths, by which a pinhole has taken over half of a bead's light."""
SMOOTHING_PIXELS = (1, 2, 4, 8, 16)
FAINT_SIGMAS = 2.5
NORMAL_MEDIAN = 0.6745
"""The median size of normal errors, in standard deviations."""
TRIMMED_SHARE = 1e-3
FADE_START = 0.75
BEAD_DAMPING = 0.02
"""The Wiener filter's regularisation. It keeps the gain under 4."""


def without_hot_pixels(stack: Floats) -> Floats:
    """Replaces each pixel that exceeds its neighbours by more than it varies along z."""
    if len(stack) < 3:
        return stack
    least = stack.min(axis=0)
    rows, columns = np.nonzero(least - ndimage.median_filter(least, 3) > np.ptp(stack, axis=0))
    stack = stack.copy()
    stack[:, rows, columns] = stack[:, rows, np.abs(columns - 1) % stack.shape[2]]
    return stack


def rim_level(
    focal_plane: Floats, seen: NDArray[np.bool_], share: float = RIM_SHARE
) -> tuple[float, float]:
    """Mean and noise far from a centred bead, in its focal plane: the only one with no haze."""
    distance = _from_middle(seen)[seen]
    rim = focal_plane[seen][distance >= np.quantile(distance, 1 - share)].astype(float)
    rim = rim[np.abs(rim - np.median(rim)) <= 4 * rim.std()]
    return float(rim.mean()), float(rim.std())


def rim_background(
    focal_plane: Floats, seen: NDArray[np.bool_], least: float, is_counts: bool
) -> float | None:
    """The background at the rim, or None for a computed PSF, whose tail still falls there."""
    level, _ = rim_level(focal_plane, seen)
    falls = rim_level(focal_plane, seen, share=0.1)[0] <= 0.9 * level
    could_be_chance = is_counts and level < FEW_COUNTS
    return None if falls and 0 <= least <= level / 2 and not could_be_chance else level


def levelled(
    stack: Floats, seen: NDArray[np.bool_], width: float
) -> tuple[Floats, NDArray[np.bool_] | None]:
    """Takes out a background that varies across the field or, where that shows, along z.

    It shows in a sectioning microscope, for which the pixels that are dark in all planes follow.
    """
    focus = len(stack) // 2
    far = seen[focus] & (_from_middle(seen[focus]) > TAIL_WIDTHS * width)
    if has_room := far.mean() > 0.1:
        stack = (stack - _surface(stack[focus], far, max(4 * width, SMOOTHING_PIXELS[-1]))) * seen

    # Light at the rim of other planes is a widefield bead's own haze, but not a confocal one's.
    rims = [rim_level(*pair)[0] if pair[1].any() else 0 for pair in zip(stack, seen, strict=True)]
    flattened = (stack - np.array(rims, np.float32)[:, None, None]) * seen
    sums = flattened.sum(axis=(1, 2))
    defocus = SECTIONED_WIDTHS * half_width(stack.max(axis=(1, 2)), focus)
    planes = np.flatnonzero(seen.any(axis=(1, 2)))
    aside = np.interp([focus - defocus, focus + defocus], planes, sums[planes])
    if aside.max() < sums[focus] / 2:
        return np.asarray(flattened), far if has_room else None
    return stack, None


def denoised(stack: Floats, noise: float, dark: NDArray[np.bool_] | None = None) -> Floats:
    """Smooths each plane, more widely where it is fainter, and drops what is noise even then.

    Merely dropping the negative values would leave a pedestal that outweighs a dim bead. Stray
    light does not average out as noise does, and the `dark` pixels show how much of it is left.
    """

    def error(planes: Floats, least: float) -> Floats:
        spread = 0 if dark is None else np.median(np.abs(planes[:, dark]), axis=1) / NORMAL_MEDIAN
        return np.reshape(np.maximum(spread, least), (-1, 1, 1))

    result, faint, left = stack.copy(), np.ones(stack.shape, bool), error(stack, noise)
    for width in SMOOTHING_PIXELS if noise else ():
        # Among the faint voxels only, or the bright core would be counted twice.
        light, area = ndimage.gaussian_filter([faint * stack, faint], (0, 0, width, width))
        smooth = light / np.maximum(area, 1e-6)
        faint &= smooth < FAINT_SIGMAS * left
        np.copyto(result, smooth, where=faint)
        left = error(smooth, noise / (2 * np.sqrt(np.pi) * width))
    result[faint & (result < FAINT_SIGMAS * left)] = 0
    result = np.maximum(result, 0)
    if dark is None:
        return result
    # What lies apart from the bead in all planes is dirt, or the camera's.
    parts, _ = ndimage.label(result.any(axis=0))
    return np.asarray(result * (parts == parts[*np.array(parts.shape) // 2]))


def trimmed(stack: Floats) -> Floats:
    """A PSF without the nearly empty voxels around it. Its middle stays so."""
    for _ in range(3):
        light, middle = stack.sum(axis=(1, 2)), len(stack) // 2
        outer = np.cumsum(light[:middle] + light[:middle:-1])
        cut = max(int(outer.searchsorted(TRIMMED_SHARE * light.sum())) - 1, 0)
        stack = np.moveaxis(stack[cut : len(stack) - cut], 0, -1)
    return stack


def rounded(stack: Floats) -> Floats:
    """Fades a PSF toward its rim, where a square cut would show in the result as a square."""
    radius = max(stack.shape[1:]) / 2
    progress = np.clip((_from_middle(stack[0]) / radius - FADE_START) / (1 - FADE_START), 0, 1)
    return np.asarray(stack * np.cos(np.pi / 2 * progress) ** 2, np.float32)


def without_bead(stack: Floats, diameter_um: float, voxel_um: Sequence[float]) -> Floats:
    """Undoes the blur of an evenly stained sphere."""
    z, y, x = np.ix_(
        *(np.arange(n) / (2 * n * d) for n, d in zip(stack.shape, voxel_um, strict=True))
    )
    phase = np.maximum(np.pi * diameter_um * np.sqrt(z**2 + y**2 + x**2), 1e-3)
    sphere = 3 * (np.sin(phase) - phase * np.cos(phase)) / phase**3
    gain = (1 + BEAD_DAMPING) * sphere / (sphere**2 + BEAD_DAMPING)
    return np.asarray(np.maximum(fft.idctn(fft.dctn(stack) * gain), 0), np.float32)


def _from_middle(plane: NDArray[np.generic]) -> Floats:
    y, x = (np.arange(size) - size // 2 for size in plane.shape)
    return np.asarray(np.hypot(y[:, None], x))


def _surface(plane: Floats, known: NDArray[np.bool_], spread: float) -> Floats:
    """A smooth surface through the known pixels: a fitted plane plus the smoothed residuals."""
    terms = np.dstack([np.ones(plane.shape), *np.indices(plane.shape)])
    tilt = terms @ np.linalg.lstsq(terms[known], plane[known])[0]
    rest, area = ndimage.gaussian_filter([known * (plane - tilt), known], (0, spread, spread))
    return np.asarray(tilt + rest / (area + 0.05), np.float32)
