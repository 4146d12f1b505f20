"""Finding the lenslets in a raw frame.

Peaks in the frame's spectrum propose a grid, and the phase of their waves, measured patch by patch,
refines it. Under even light the grid's own waves serve. A specimen with detail drowns those, but
not the diagonal ones, which come from the dark corners between the discs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from refocal import Floats, RefocalError
from refocal_operators.light_field.peaks import Complexes, sharp_peaks, with_partner
from refocal_operators.light_field.rectify import Rectifier
from refocal_operators.light_field.settings import MAX_PIXELS, LensletGrid

MOST_TRIALS = 12
LEAST_MODULATION = 0.015
"""The least modulation in a patch. Discs that touch give 0.18, and an uneven field gives some."""
MAX_SCATTER = 0.08
CORNERS_SCATTER = 0.15
"""The largest scatters of discs and of corners, in periods of the wave. Noise alone gives 0.25."""
SPOTS_SCATTER = 0.05
"""The scatter, in lenslets, above which a grid is taken for spots. True discs scatter less."""
LEAST_LIKENESS = 0.6
"""The correlation of the mean lenslet with the disc that is expected."""
LEAST_DIAGONALS = 14
"""The fewest diagonal waves across a specimen's frame. Fewer may be an array of beads."""
MERGED = 1.15
"""The diameter, in lenslets, above which discs have next to no outlines or dark corners."""
DARK_CORNER = 0.45
"""The most light in a corner, relative to the bright lenslets' mean. A grid of spots has more."""
OUTLINE_LEVEL = 0.8
"""The level of a disc's outline, relative to the lenslet's mean light."""


class NoGrid(RefocalError):
    """The frame shows no pattern of lenslets at all."""


@dataclass(frozen=True)
class GridFit:
    basis: Floats
    """The steps to the next lenslets, as in `LensletGrid.basis`, though they need not be square."""
    centre_px: Floats
    scatter_px: float
    """The median distance of a patch's pattern from the grid, along one axis."""

    @property
    def is_square(self) -> bool:
        """Whether the steps are equal and at right angles, within one tolerance for both."""
        down, along = self.basis[1] + 1j * self.basis[0]
        return bool(abs(down / along - 1j) < 0.07)

    @property
    def lenslets(self) -> LensletGrid:
        return LensletGrid.of(self.basis, self.centre_px)


def find_grid(
    frame: Floats,
    source: str,
    *,
    is_white: bool,
    disc: float | None,
    longest_px: float = MAX_PIXELS,
) -> GridFit:
    """The square grid in a frame. `disc` is the pupil's image across, in lenslets, if known."""
    finite = np.isfinite(frame)
    light = np.where(finite, frame, np.median(frame[finite]) if finite.any() else 0).astype(float)
    light = np.maximum(light - np.percentile(light[::3, ::3], 1), 0)
    light /= light.mean() or 1
    compressed = np.log1p(50 * light)
    peaks = sharp_peaks(compressed, is_white) if light.any() else np.empty(0, complex)
    peaks = peaks[abs(peaks) > 1.05 / longest_px]
    tried = np.empty(0, complex)
    for peak in peaks[peaks.real >= abs(peaks.imag)][:MOST_TRIALS]:
        if (waves := with_partner(peaks, peak, 60)) is not None and _by_discs(light, waves, 1):
            raise RefocalError(
                f"{source}: the lenslets lie on a hexagonal grid, and only square grids can be "
                "reconstructed. Use a frame from a square array."
            )
        orders = peak / tried
        is_harmonic = np.any((abs(orders - orders.round()) < 0.06) & (abs(orders) < 3.2))
        if is_harmonic or (waves := with_partner(peaks, peak, 90)) is None:
            continue
        tried = np.append(tried, peak)
        for wave in (peak, peak * (1 + 1j)):
            has_room = (
                is_white or (disc or 1) > MERGED or abs(wave) * min(light.shape) > LEAST_DIAGONALS
            )
            diagonals = with_partner(peaks, wave, 90) if has_room else None
            if diagonals is not None and (
                fit := _by_corners(light, compressed, diagonals, disc or 1)
            ):
                return _by_outlines(light, fit, disc or 1, fit.scatter_px)
        if (fit := _by_discs(light, waves, disc or 1)) and fit.is_square:
            fit = _by_outlines(light, fit, disc or 1, np.inf)
            if is_white or not _is_spots(light, fit, disc):
                return fit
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


def _rectified(light: Floats, fit: GridFit) -> tuple[Floats, int]:
    rectifier = Rectifier(fit.lenslets, light.shape)
    return rectifier(light), rectifier.pixels


def _is_spots(light: Floats, fit: GridFit, disc: float | None) -> bool:
    """Whether a grid is only the spots of a defocused emitter, which have another pitch."""
    if fit.scatter_px > SPOTS_SCATTER * fit.lenslets.pixels:
        return True
    return disc is not None and likeness(*_rectified(light, fit), disc) < LEAST_LIKENESS


def _by_discs(light: Floats, waves: Floats, disc: float) -> GridFit | None:
    """The grid whose own waves these are, if most patches agree on them."""
    # Discs that overlap by much leave the lenslets' borders brighter than their centres.
    sign = np.sign(scipy.special.j1(np.pi * disc))

    def fit_plane(pattern: Complexes, means: Floats, design: Floats) -> Floats:
        pattern = sign * pattern / (means + 0.05 * np.percentile(means, 95) + 1e-6 * means.max())
        if np.percentile(np.abs(pattern), 90) < LEAST_MODULATION:
            return np.full(3, np.nan)
        return _robust_plane(pattern, design)

    fit = _refined(light, waves, fit_plane)
    return fit if fit and fit.scatter_px * np.hypot(*waves[0]) < MAX_SCATTER else None


def _by_outlines(light: Floats, fit: GridFit, disc: float, scatter_px: float) -> GridFit:
    """The fit refined on the discs' outlines, if those scatter less than the uneven insides."""
    if disc > MERGED:
        return fit
    level = OUTLINE_LEVEL * scipy.ndimage.uniform_filter(light, fit.lenslets.pixels)
    better = _by_discs(np.minimum(light, level), np.linalg.inv(fit.basis), disc)
    return better if better and better.scatter_px < scatter_px else fit


def _by_corners(light: Floats, compressed: Floats, waves: Floats, disc: float) -> GridFit | None:
    """Takes the waves for the diagonal ones, whose troughs are the corners and the centres.

    They are, if that makes the mean lenslet look right.
    """
    fit = _refined(compressed, waves, lambda pattern, _, design: _strongest_plane(-pattern, design))
    if fit is None or fit.scatter_px * np.hypot(*waves[0]) > CORNERS_SCATTER:
        return None
    # Of the four ways to name the lenslets' axes, the one that is nearest to the frame's.
    basis = max((fit.basis @ [[a, b], [-b, a]] for a in (1, -1) for b in (1, -1)), key=np.trace)
    if not fit.is_square or np.hypot(*basis).max() > min(min(light.shape) / 2, MAX_PIXELS):
        return None
    for centre_px in (fit.centre_px, fit.centre_px + fit.basis[:, 0]):
        trial = GridFit(basis, centre_px, fit.scatter_px)
        rectified = _rectified(np.sqrt(light), trial)
        if likeness(*rectified, disc) > 0.8 if disc > MERGED else _has_dark_corners(*rectified):
            return trial
    return None


def _has_dark_corners(roots: Floats, pixels: int) -> bool:
    """Whether the lenslets' corners are dark. This holds even if emitters light only spots."""
    lenslets = by_lenslet(roots, pixels)
    x = np.abs((np.arange(pixels) + 0.5) / pixels - 0.5)
    at_centre, at_corner = (np.exp(-60 * (away[:, None] ** 2 + away**2)) for away in (x, 0.5 - x))
    mean, light = lenslets.mean(axis=(0, 1), dtype=float), lenslets**2
    totals = light.sum(axis=(2, 3))
    bright = light[totals >= np.percentile(totals, 75)].mean(axis=0, dtype=float)
    centre, corner = (np.average(mean, weights=near) for near in (at_centre, at_corner))
    is_dark = np.average(bright, weights=at_corner) < DARK_CORNER * bright.mean()
    return bool(is_dark and centre - corner > (mean.mean() - corner) / 2 > 0)


def _refined(
    frame: Floats, waves: Floats, fit_plane: Callable[[Complexes, Floats, Floats], Floats]
) -> GridFit | None:
    """The lattice of two waves' crests, given their rough (y, x) frequencies."""
    pitch = float(np.mean(1 / np.hypot(*waves.T)))
    middle = (np.array(frame.shape) - 1) / 2
    pixels = [np.arange(size) - centre for size, centre in zip(frame.shape, middle, strict=True)]
    (at_y, window_y), (at_x, window_x) = (_patches(axis, pitch) for axis in pixels)
    means = (window_y @ frame @ window_x.T).ravel()
    design = np.stack(np.broadcast_arrays(1.0, at_y[:, None], at_x), axis=-1).reshape(-1, 3)
    found, phases, scatters = waves.copy(), np.zeros(2), np.zeros(2)
    for axis in (0, 1, 0, 1):
        down, along = (
            np.exp(-2j * np.pi * f * at) for f, at in zip(found[axis], pixels, strict=True)
        )
        pattern = ((window_y * down) @ frame @ (window_x * along).T).ravel()
        plane = fit_plane(pattern, means, design) / (2 * np.pi)
        phases[axis] = plane[0]
        found[axis] += plane[1:]
        if not np.abs(found - waves).max() * pitch < 0.03 + 0.25 * pitch / min(frame.shape):
            return None
        rest = pattern * np.exp(-2j * np.pi * design @ plane)
        scatters[axis] = _median_angle(rest * rest.sum().conj())
    basis = np.linalg.inv(found)
    return GridFit(basis, middle - basis @ phases, float(scatters.mean() * pitch / (2 * np.pi)))


def _patches(pixels: Floats, pitch: float) -> tuple[Floats, Floats]:
    """Centres, and Hann windows of whole lenslets, which are blind to the other harmonics."""
    width = pitch * (3 if len(pixels) > 6 * pitch else 2)
    room = (len(pixels) - width) / 2
    centres = np.linspace(-room, room, min(int(2 * room / pitch) + 2, 64))
    return centres, np.cos(np.pi * np.clip((pixels - centres[:, None]) / width, -0.5, 0.5)) ** 2


def _robust_plane(pattern: Complexes, design: Floats) -> Floats:
    """The plane that most patches' phases follow, despite dust, dead strips and the specimen."""
    plane, strength = np.array([np.angle(pattern.sum()), 0, 0]), _strength(pattern)
    for _ in range(12):
        rest = pattern * np.exp(-1j * design @ plane)
        errors = np.angle(rest)
        weights = np.sqrt(strength / (1 + (errors / (3 * _median_angle(rest) + 1e-6)) ** 2))
        plane += np.linalg.lstsq(design * weights[:, None], errors * weights)[0]
    return plane


def _strongest_plane(pattern: Complexes, design: Floats) -> Floats:
    """The plane along which the patches add up to the most, though each alone may be noise."""
    plane = np.array([np.angle(pattern.sum()), 0, 0])
    for _ in range(6):
        rest = pattern * np.exp(-1j * design @ plane)
        plane += np.linalg.lstsq((design.T * rest.real) @ design, rest.imag @ design)[0]
    return plane


def _strength(pattern: Complexes) -> Floats:
    return np.asarray(np.minimum(np.abs(pattern), np.percentile(np.abs(pattern), 90)) + 1e-30)


def _median_angle(pattern: Complexes) -> float:
    angles = np.abs(np.angle(pattern))
    return float(np.quantile(angles, 0.5, weights=_strength(pattern), method="inverted_cdf"))
