"""Finding the lenslets in a raw frame.

Peaks in the frame's spectrum propose a grid. The phase of the lenslets' pattern, measured patch by
patch, then refines it, with little say for patches that dust, a dead strip or the specimen disturb.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from refocal import Floats, RefocalError
from refocal_operators.light_field.rectify import Rectifier
from refocal_operators.light_field.settings import MAX_PIXELS, LensletGrid

Complexes = NDArray[np.complexfloating]

SEARCH_PIXELS = 1024
MOST_TRIALS = 12
PROMINENCE = 5.0
"""A grid's peak over the spectrum around it. Noise stays below."""
PLAIN_CONTRAST = 0.03
"""In an evenly lit frame, a peak of this share of the mean needs no prominence."""
LEAST_CONTRAST = 0.002
LEAST_MODULATION = 0.015
"""Of the light in a patch. Discs that just touch give 0.18, and an uneven field gives some too."""
LEAST_LIKENESS = 0.6
"""The correlation of the mean lenslet with the disc that is expected."""
OUTLINE_LEVEL = 0.8
"""Of a lenslet's mean light."""
MAX_SCATTER_RADIANS = 0.5


class NoGrid(RefocalError):
    """The frame shows no pattern of lenslets at all."""


@dataclass(frozen=True)
class Fit:
    lenslets: LensletGrid
    scatter_px: float
    """The median distance of a patch's lenslets from the grid, along one axis."""


def find_grid(frame: Floats, source: str, *, is_white: bool, disc: float | None) -> Fit:
    """The square grid in a frame. `disc` is the pupil's image across, in lenslets, if known."""
    finite = np.isfinite(frame)
    light = np.where(finite, frame, np.median(frame[finite]) if finite.any() else 0).astype(float)
    light = np.maximum(light - np.percentile(light[::3, ::3], 1), 0)
    peaks = _peaks(light, is_white) if light.any() else np.empty(0, complex)
    for peak in peaks[peaks.real >= abs(peaks.imag)][:MOST_TRIALS]:
        if (waves := _turned(peaks, peak, 60)) is not None and _refine(light, waves, 1.0):
            raise RefocalError(
                f"{source}: the lenslets lie on a hexagonal grid, and only square grids can be "
                "reconstructed. Use a frame from a square array."
            )
        if (waves := _turned(peaks, peak, 90)) is not None and (
            fit := _refine(light, waves, disc or 1)
        ):
            lenslets = LensletGrid.of(*fit[:2])
            if is_white or not disc or _likeness(light, lenslets, disc) > LEAST_LIKENESS:
                return _by_outlines(light, Fit(lenslets, fit[2]), disc or 1)
            break  # Any finer grid is made of this one's harmonics.
    remedy = (
        "Use a frame of an evenly lit field, recorded through the lenslets and not saturated."
        if is_white
        else "Give operator.white, a frame of an evenly lit field, or operator.pixels_per_lenslet "
        "if the frame is already rectified."
    )
    raise NoGrid(f"{source}: no lenslet grid was found in it. {remedy}")


def by_lenslet(rectified: Floats, pixels: int) -> Floats:
    """A rectified frame with axes (lenslet y, lenslet x, pixel y, pixel x)."""
    return rectified.reshape(len(rectified) // pixels, pixels, -1, pixels).swapaxes(1, 2)


def likeness(rectified: Floats, pixels: int, disc: float) -> float:
    """The correlation of the mean lenslet with even discs of this diameter."""
    mean = by_lenslet(rectified, pixels).mean(axis=(0, 1), dtype=float)
    x = (np.arange(3 * pixels) + 0.5) / pixels - 1.5
    one = np.clip(0.5 + 6 * (disc / 2 - np.hypot(x[:, None], x)), 0, 1)
    expected = by_lenslet(one, pixels).sum(axis=(0, 1))
    if not np.ptp(mean) > 0:
        return 0.0
    return float(np.corrcoef(mean.ravel(), expected.ravel())[0, 1])


def _by_outlines(light: Floats, fit: Fit, disc: float) -> Fit:
    """Refined on the discs' outlines. A specimen out of focus lights their insides unevenly."""
    if disc > 1.1:  # They have merged.
        return fit
    level = OUTLINE_LEVEL * scipy.ndimage.uniform_filter(light, fit.lenslets.pixels)
    better = _refine(np.minimum(light, level), np.linalg.inv(fit.lenslets.basis), disc)
    return Fit(LensletGrid.of(*better[:2]), better[2]) if better else fit


def _likeness(light: Floats, lenslets: LensletGrid, disc: float) -> float:
    # One emitter out of focus also gives a square grid, but of spots, and at another pitch.
    rectifier = Rectifier(lenslets, light.shape)
    return likeness(rectifier(light / light.max()), rectifier.pixels, disc)


def _peaks(light: Floats, is_white: bool) -> Complexes:
    """The sharp peaks of the spectrum, lowest first, as x + iy in cycles per pixel."""
    top, left = (max(size - SEARCH_PIXELS, 0) // 2 for size in light.shape)
    part = np.sqrt(light[top : top + SEARCH_PIXELS, left : left + SEARCH_PIXELS] / light.max())
    window = np.outer(*(np.hanning(size + 2)[1:-1] for size in part.shape))
    total = np.sum(part * window)
    shape = [scipy.fft.next_fast_len(max(2 * size, 512)) for size in part.shape]
    part = ((part - total / window.sum()) * window).astype(np.float32)
    spectrum = np.abs(scipy.fft.fft2(part, shape))
    y, x = np.nonzero(spectrum > LEAST_CONTRAST * total)

    def around(dy: Floats, dx: Floats) -> Floats:
        rows, columns = (np.rint(at[:, None] + by).astype(int) for at, by in ((y, dy), (x, dx)))
        return np.asarray(spectrum[rows % shape[0], columns % shape[1]])

    is_peak = spectrum[y, x] >= around(*np.mgrid[-1:2, -1:2].reshape(2, -1)).max(axis=1)
    y, x = y[is_peak], x[is_peak]
    ring = np.outer([3, 4, 5, 6], np.exp(2j * np.pi * np.arange(16) / 16)).ravel()
    bins = np.divide(shape, part.shape)
    floor = PROMINENCE * np.median(around(bins[0] * ring.imag, bins[1] * ring.real), axis=1)
    heights = spectrum[y, x]
    peaks = np.fft.fftfreq(shape[1])[x] + 1j * np.fft.fftfreq(shape[0])[y]
    kept = heights > (np.minimum(floor, PLAIN_CONTRAST * total) if is_white else floor)
    kept &= (abs(peaks) > max(1.1 / MAX_PIXELS, 2.4 / min(part.shape))) & (abs(peaks) < 0.3)
    kept &= heights > 0.15 * heights[kept].max(initial=0)
    return np.asarray(peaks[kept][np.argsort(abs(peaks[kept]))])


def _turned(peaks: Complexes, peak: complex, degrees: float) -> Floats | None:
    """The peak that lies this far around from a given one, and that one, as rows of (y, x)."""
    misses = np.abs(peaks / peak - np.exp(1j * np.radians(degrees)))
    pair = np.array([peaks[misses.argmin()], peak])
    return np.stack([pair.imag, pair.real], axis=1) if misses.min() < 0.06 else None


def _refine(light: Floats, waves: Floats, disc: float) -> tuple[Floats, Floats, float] | None:
    """The basis, a centre and the scatter of the pattern that these two waves roughly give."""
    pitch = float(np.mean(1 / np.hypot(*waves.T)))
    middle = (np.array(light.shape) - 1) / 2
    pixels = [np.arange(size) - centre for size, centre in zip(light.shape, middle, strict=True)]
    (at_y, window_y), (at_x, window_x) = (_patches(axis, pitch) for axis in pixels)
    means = window_y @ light @ window_x.T
    means += 0.05 * np.percentile(means, 95) + 1e-6 * means.max()
    design = np.stack(np.broadcast_arrays(1.0, at_y[:, None], at_x), axis=-1).reshape(-1, 3)
    # Discs that overlap by much leave the lenslets' borders brighter than their centres.
    sign = np.sign(scipy.special.j1(np.pi * disc))
    waves, phases, scatters = waves.copy(), np.zeros(2), np.zeros(2)
    for axis in (0, 1, 0, 1):
        down, along = (
            np.exp(-2j * np.pi * f * at) for f, at in zip(waves[axis], pixels, strict=True)
        )
        pattern = sign * (window_y * down) @ light @ (window_x * along).T / means
        if np.percentile(np.abs(pattern), 90) < LEAST_MODULATION:
            return None
        plane, scatters[axis] = _phase_plane(pattern.ravel(), design)
        phases[axis] = plane[0] / (2 * np.pi)
        waves[axis] += plane[1:] / (2 * np.pi)
    basis = np.linalg.inv(waves)
    if scatters.max() > MAX_SCATTER_RADIANS:
        return None
    return basis, middle - basis @ phases, float(scatters.mean() * pitch / (2 * np.pi))


def _patches(pixels: Floats, pitch: float) -> tuple[Floats, Floats]:
    """Centres, and Hann windows of whole lenslets, which are blind to the other harmonics."""
    width = pitch * (3 if len(pixels) > 6 * pitch else 2)
    room = (len(pixels) - width) / 2
    centres = np.linspace(-room, room, min(int(2 * room / pitch) + 2, 64))
    return centres, np.cos(np.pi * np.clip((pixels - centres[:, None]) / width, -0.5, 0.5)) ** 2


def _phase_plane(pattern: Floats, design: Floats) -> tuple[Floats, float]:
    """The plane that most patches' phases follow, and their median distance from it."""
    plane, strength = np.array([np.angle(pattern.sum()), 0, 0]), np.abs(pattern)
    strength = np.minimum(strength, np.percentile(strength, 90))
    for _ in range(12):
        errors = np.angle(pattern * np.exp(-1j * design @ plane))
        scatter = np.quantile(np.abs(errors), 0.5, weights=strength, method="inverted_cdf")
        weights = np.sqrt(strength / (1 + (errors / (3 * scatter + 1e-6)) ** 2))
        plane += np.linalg.lstsq(design * weights[:, None], errors * weights)[0]
    return plane, float(scatter)
