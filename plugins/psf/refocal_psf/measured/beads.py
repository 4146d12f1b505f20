"""Finding the beads in a stack and averaging the good ones. A ready PSF is a field of one bead.

Positions are in voxels. `width` is a bead's full width at half maximum, in pixels.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from refocal import Floats, RefocalError, half_width
from refocal_psf.measured.cleaning import (
    denoised,
    levelled,
    rim_background,
    rim_level,
    rounded,
    trimmed,
    without_hot_pixels,
)
from refocal_psf.measured.deskewing import BeadStack, deskewed
from refocal_psf.measured.resampling import edges_around, resampled

SMOOTHING_VOXELS = 0.7
NOISELESS = 2e-4
"""The noise, relative to the brightest bead, below which centres need no smoothing."""
ISOLATION_WIDTHS = 3.5
REACH_WIDTHS = 64
"""The largest radius of the PSF, in bead widths."""
FAINTEST = 0.15
"""The least brightness of a bead, relative to a typical one. Fainter peaks are dirt or rings."""
USUAL_HEIGHTS = (0.4, 1.7)
"""The brightness of a usable bead, relative to a typical one. Two that touch are brighter."""
MOST_PEAKS = 5000
LEAST_PEAK_SIGMAS = 8
"""The least signal-to-noise ratio at the peak of the mean bead."""
FLAT_TOP_VOXELS = 8
"""The most equal voxels that the peak of a symmetric, unsaturated PSF can have."""


@dataclass(frozen=True)
class Distilled:
    stack: Floats
    """The mean bead, free of background and not negative."""
    centre: Floats
    background: float
    verdicts: dict[str, int]
    """How many beads were used, and how many were not, by reason."""


@dataclass(frozen=True)
class Bead:
    centre: Floats
    height: float
    is_saturated: bool


def distil(
    stack: Floats,
    background: float | None,
    shear_px: tuple[float, float] = (0, 0),
    trim: bool = True,
) -> Distilled:
    """The mean image of the isolated, unsaturated beads, aligned to a fraction of a voxel."""
    if not np.isfinite(stack).all():
        raise RefocalError("has pixels that are not numbers. Crop them off, or use the raw stack.")
    is_counts = bool((stack == np.rint(stack)).all())
    if not _is_computed(stack, is_counts):  # In a few planes, its peak would pass for a hot pixel.
        stack = without_hot_pixels(stack)
    if stack.argmax() == 0:  # Saved for an FFT, with its centre in the corner.
        stack = np.fft.fftshift(stack)
    least, ceiling = float(stack.min()), float(stack.max())
    box = deskewed(stack, shear_px) if any(shear_px) else BeadStack.of(stack)
    stack = box.values
    beads, width = _find(box, ceiling if is_counts else None)
    tree = KDTree([bead.centre[1:] for bead in beads])
    room = tree.query(tree.data, k=2)[0][:, 1] / 2
    verdicts = np.array(_judge(beads, room, width, box.recorded))
    counts, chosen = dict(Counter(verdicts.tolist())), np.flatnonzero(verdicts == "used")
    if not len(chosen):
        raise RefocalError(
            f"has no usable bead ({in_words(counts)}). Record sparse beads, below saturation, "
            "with their focus well inside the stack."
        )
    # The others are moved onto the first one's voxels, so that a lone bead is not moved at all.
    fraction = beads[chosen[0]].centre - np.rint(beads[chosen[0]].centre)
    middles = np.array([beads[index].centre for index in chosen]) - fraction
    extent = np.maximum(middles, np.array(stack.shape) - 1 - middles).max(axis=0)
    radius = min(float(np.median(room[chosen])), REACH_WIDTHS * width)
    reach = np.rint(np.minimum(extent, [np.inf, radius, radius])).astype(int)
    light, weight = np.zeros((2, *(2 * reach + 1)), np.float32)
    levels = []
    for index, middle in zip(chosen.tolist(), middles, strict=True):
        patch, seen = _cut_out(box, middle, reach, tree, index)
        level = rim_background(patch[reach[0]], seen[reach[0]], least, is_counts)
        is_clean = level is None
        levels.append((level or 0.0) if background is None else background)
        light += seen * (patch - levels[-1])
        weight += seen * np.float32(beads[index].height)
    mean = np.divide(light, weight, out=np.zeros_like(light), where=weight > 0)
    seen, dark = weight > 0, None
    if background is None and not is_clean:
        mean, dark = levelled(mean, seen, width)
        dark = dark if trim else None
    noise = 0 if is_clean else rim_level(mean[reach[0]], seen[reach[0]])[1]
    psf = seen * denoised(mean, noise, dark)
    if not psf[*reach] > 0:
        raise RefocalError("has no bead above the background. Lower microscope.background.")
    if psf[*reach] < LEAST_PEAK_SIGMAS * noise:
        raise RefocalError("has beads too dim to show a PSF. Expose for longer, or record more.")
    psf = rounded(psf) if len(beads) > 1 else psf
    if is_clean:  # A computed PSF that peaks in its middle voxel has its emitter there.
        half, is_odd = np.divmod(stack.shape, 2)
        # With an even size, it may instead lie halfway between two voxels.
        fraction[np.isclose(middles[0], half) & ((is_odd == 1) | (abs(fraction) < 0.25))] = 0
    if dark is not None:
        psf = trimmed(psf)
    return Distilled(psf, np.array(psf.shape) // 2 + fraction, float(np.mean(levels)), counts)


def in_words(verdicts: dict[str, int]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())


def _is_computed(stack: Floats, is_counts: bool) -> bool:
    """Whether a stack peaks in its middle voxel and has no background."""
    z, y, x = (size // 2 for size in stack.shape)
    if stack[z, y, x] < stack.max():
        return False
    everywhere = np.ones(stack[z].shape, bool)
    return rim_background(stack[z], everywhere, float(stack.min()), is_counts) is None


def _find(box: BeadStack, ceiling: float | None) -> tuple[list[Bead], float]:
    """The beads, brightest first, and their width. Only counts have a `ceiling`, their highest."""
    stack, middle = box.values, len(box.values) // 2
    smooth = ndimage.gaussian_filter(stack, SMOOTHING_VOXELS)
    noise = 1.5 * np.median(np.abs(stack[middle] - smooth[middle])[box.recorded[middle]])
    floor = np.quantile(smooth[:, ::3, ::3], 0.1)
    top = smooth.max(axis=0) - floor
    peaks, width = _peaks(top, least=max(3 * noise, 0.02 * top.max(), 1e-5 * abs(floor)))
    if noise < NOISELESS * top.max():
        smooth = stack  # Smoothing would move the top of a skewed PSF.

    beads = []
    is_full_scale = len(peaks) > 1 and ceiling and ceiling >= 255 and np.log2(ceiling + 1) % 1 == 0
    for y, x in peaks:
        near = [slice(max(at - round(width), 0), at + round(width) + 1) for at in (y, x)]
        at_ceiling = 0 if ceiling is None else np.count_nonzero(box.at_ceiling[:, *near])
        is_saturated = at_ceiling > (0 if is_full_scale else FLAT_TOP_VOXELS)
        centre = _centre(smooth, floor, (int(smooth[:, y, x].argmax()), y, x))
        beads.append(Bead(centre, float(top[y, x]), bool(is_saturated)))
    return beads, width


def _peaks(top: Floats, least: float) -> tuple[NDArray[np.integer], float]:
    """Where the beads are in a projection, and their width."""
    peaks = np.argwhere((top == ndimage.maximum_filter(top, 3)) & (top > least))
    if not len(peaks):
        raise RefocalError("shows no bead above its noise. Give a stack of beads, or a PSF.")
    peaks = peaks[np.argsort(-top[*peaks.T], kind="stable")][:MOST_PEAKS]
    heights = top[*peaks.T]
    y, x = peaks[_typical(heights[:10])]
    width = float(np.fmax.reduce([half_width(top[y], x), half_width(top[:, x], y), 1]))
    # Rings and haze fall off faster than 1 / distance^2: a peak under that is part of another.
    is_own = np.ones(len(peaks), bool)
    for index, peak in enumerate(peaks):
        if is_own[index]:
            squares = np.sum((peaks[index + 1 :] - peak) ** 2, axis=1)
            is_own[index + 1 :] &= heights[index + 1 :] * squares > heights[index] * width**2
    peaks, heights = peaks[is_own], heights[is_own]
    peaks = peaks[heights >= FAINTEST * heights[_typical(heights)]]
    are_lobes_of_one = np.hypot(*(peaks - peaks[0]).T).max() < ISOLATION_WIDTHS * width
    return peaks[:1] if are_lobes_of_one else peaks, width


def _typical(heights: Floats) -> int:
    """The index of the brightness-weighted median, which specks and clumps barely move."""
    return int(np.searchsorted(np.cumsum(heights), heights.sum() / 2))


def _centre(stack: Floats, floor: float, voxel: tuple[int, int, int]) -> Floats:
    """The top of a Gaussian through the brightest part of the profile along each axis."""
    centre = np.array(voxel, float)
    for axis, at in enumerate(voxel):
        profile = np.moveaxis(stack, axis, -1)[voxel[:axis] + voxel[axis + 1 :]] - floor
        profile /= profile[at]
        reach = min(at, len(profile) - 1 - at, max(int(np.sum(profile > 0.8)) // 2, 1))
        if reach:
            offsets = np.arange(-reach, reach + 1)
            bend, slope, _ = np.polyfit(offsets, np.log(np.maximum(profile[at + offsets], 1e-3)), 2)
            centre[axis] += np.clip(-slope / (2 * bend), -reach, reach) if bend < 0 else 0
    return centre


def _judge(beads: list[Bead], room: Floats, width: float, recorded: NDArray[np.bool_]) -> list[str]:
    heights = np.array([bead.height for bead in beads])
    low, high = np.multiply(USUAL_HEIGHTS, heights[_typical(heights)])
    border = np.array([0.5, *[1.5 * width if len(beads) > 1 else 0.5] * 2])
    last = np.array(recorded.shape) - 1

    def verdict(bead: Bead, room: float) -> str:
        if bead.is_saturated:
            return "saturated"
        is_near = (np.minimum(bead.centre, last - bead.centre) < border) & (last > 1)
        corners = np.clip(np.rint([bead.centre - border, bead.centre + border]), 0, last)
        if is_near.any() or not recorded[np.ix_(*corners.T.astype(int))].all():
            return "at an edge of the stack"
        if 2 * room < ISOLATION_WIDTHS * width:
            return "too close to another"
        return "used" if low <= bead.height <= high else "of unusual brightness"

    return list(map(verdict, beads, room, strict=True))


def _cut_out(
    box: BeadStack, middle: Floats, reach: NDArray[np.integer], beads: KDTree, index: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """The voxels around a bead, and which were recorded and are nearer to it than to another."""
    edges = list(map(edges_around, middle, reach, strict=True))
    z, y, x = (
        (edge[:-1] > -0.501) & (edge[1:] < size - 0.499)
        for edge, size in zip(edges, box.values.shape, strict=True)
    )
    pixels = np.stack(np.meshgrid(edges[1][:-1], edges[2][:-1], indexing="ij"), axis=-1) + 0.5
    is_nearest = beads.query(pixels)[1] == index
    ends = zip(edges, box.values.shape, strict=True)
    nearest = (np.rint(edge[:-1] + 0.5).clip(0, size - 1).astype(int) for edge, size in ends)
    seen = z[:, None, None] & (y[:, None] & x & is_nearest) & box.recorded[np.ix_(*nearest)]
    return resampled(box.values, edges), seen
