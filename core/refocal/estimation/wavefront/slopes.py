"""How a trial's predicted images change with each entry of the vector, for a fixed specimen."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import scipy.fft
from scipy.ndimage import gaussian_filter1d

from refocal.estimation.geometry.patches import Trial, smoothing
from refocal.estimation.wavefront.terms import SPHERICAL, ZERNIKE
from refocal.estimation.wavefront.trials import Trials
from refocal.model.geometry import Floats
from refocal.optics.harmonics import bessel_table
from refocal.optics.pupil import Complexes
from refocal.optics.zernike import zernike_orders
from refocal.solving.validation import PEDESTAL

DIFFERENCE = 0.003
"""The finite difference in every entry."""
BAND = 0.8
"""The share of the band limit that is looked at. Little light lies beyond."""
SMOOTHINGS = 0.7, 1.5, 3
"""The sigmas, in pixels, of the even blurs that a specimen may take up."""
HAZE_PX = 3
"""Smoother errors are ignored. They are haze from beyond a patch, or an unfinished restoration."""
BLOCKS = 3
"""A patch is cut into this many blocks along y and along x, each of which has its own say."""


def normal_equations(
    trials: Trials, values: Floats, entries: Sequence[int]
) -> tuple[Floats, Floats]:
    """The Poisson likelihood's curvature and slope in these entries, block by block.

    Whatever only moves, scales or evenly blurs the specimen is projected out.
    """
    trial = trials.at(values)
    seen, prediction = trials.patches.measurement, np.maximum(trial.prediction, 0)
    expected = prediction + trial.background
    variance = np.maximum(expected, 0) + PEDESTAL * np.abs(seen.data).mean()
    scale = np.sqrt(trial.weights / variance, dtype=np.float32)
    images = np.array(
        [*_derivatives(trials, trial, values, entries), seen.data - expected], np.float32
    )
    images *= scale
    if trials.psf.has_haze:
        images -= _blurred(images, HAZE_PX)
    products, own = np.array([each[:-1] @ each.T for each in _blocks(images)], float), len(entries)
    whole = products.sum(axis=0)[:, :-1]
    sizes = np.sqrt(np.diag(whole))[own:, None] + 1e-30
    idle = np.linalg.pinv(whole[own:, own:] / sizes / sizes.T, 1e-5) / sizes / sizes.T
    keeping = np.hstack([np.eye(own), -whole[:own, own:] @ idle])
    curvatures, slopes = products[..., :-1], products[..., -1]
    slopes = slopes - curvatures[..., own:] @ (idle @ slopes.sum(axis=0)[own:])
    return keeping @ curvatures @ keeping.T, slopes @ keeping.T


def _blurred(images: Floats, sigma_px: float) -> Floats:
    down, across = (smoothing(size, sigma_px) for size in images.shape[-2:])
    return np.asarray(down @ images @ across)


def _blocks(images: Floats) -> Iterator[Floats]:
    """Each block of images (image, patch, z, y, x), as (image, pixel)."""
    for patch in images.swapaxes(0, 1):
        for rows in np.array_split(patch, BLOCKS, axis=2):
            for block in np.array_split(rows, BLOCKS, axis=3):
                yield block.reshape(len(block), -1)


def _derivatives(
    trials: Trials, trial: Trial, values: Floats, entries: Sequence[int]
) -> Iterator[Floats]:
    """One for each entry, then those of the specimen's own position, scale and blur.

    They are taken at the pupil's round part, where each is a single harmonic of the azimuth. That
    slows the steps a little, and does not move their end.
    """
    grid, band = trial.grid, trials.psf.band_limit_per_um
    (height, width), (dy, dx) = grid.plane_shape, grid.pixel_um
    frequency = np.fft.rfftfreq(width, dx) + 1j * np.fft.fftfreq(height, dy)[:, None]
    passed = np.abs(frequency) < BAND * band
    frequency, reach = frequency[passed], trials.patches.radius_um
    radii = np.arange(0.5, 2 * band * reach) / (2 * band)
    areas = np.pi * radii / band
    hankel = bessel_table(4, 2 * np.pi * np.outer(np.abs(frequency), radii)) * np.float32(areas)
    spectra = np.ascontiguousarray(scipy.fft.rfft2(trial.specimen)[:, :, passed].T)
    base = values.copy()
    base[:SPHERICAL] = 0

    def light(values: Floats, defocus_um: float = 0.0) -> Floats:
        psf, acquisition = trials.model(values)
        depths = np.array(trials.patches.operator.grid(psf, acquisition).depths_um)
        return psf.harmonics(acquisition.focus_um + defocus_um, depths, radii)

    def blurred(change: Floats, order: int = 0) -> Complexes:
        matrices = hankel[order] @ change.reshape(-1, len(radii)).T
        mixed = matrices.reshape(-1, *change.shape[:2]) @ spectra.view(np.float32)
        return np.asarray(mixed.view(np.complex64).T / np.float32(DIFFERENCE))

    def image(spectrum: Complexes) -> Floats:
        half = np.zeros((*spectrum.shape[:2], *passed.shape), np.complex64)
        half[:, :, passed] = spectrum
        return np.asarray(scipy.fft.irfft2(half, (height, width))[:, :, *grid.crop[1:]])

    (level,) = light(base)
    idle = np.array([level, light(base, DIFFERENCE)[0] - level], float)
    duals = np.linalg.pinv(np.einsum("afdr,bfdr->dab", idle * areas, idle), 1e-12)

    def in_place(change: Floats) -> Floats:
        """Less what only dims or moves each depth's PSF."""
        shares = np.einsum("dab,bd->ad", duals, np.einsum("bfdr,fdr->bd", idle * areas, change))
        return np.asarray(change - np.einsum("ad,afdr->fdr", shares, idle), np.float32)

    @cache
    def by_entry(entry: int, order: int) -> Complexes:
        higher = light(base + DIFFERENCE * (np.arange(len(base)) == entry))
        return blurred(higher[2 * order - 1] if order else in_place(higher[0] - level), order)

    for entry in entries:
        order = zernike_orders(ZERNIKE[entry])[1] if entry < len(ZERNIKE) else 0
        # A sine term is its cosine twin, the next entry, turned about the axis.
        turn = (np.sin if order < 0 else np.cos)(abs(order) * np.angle(frequency))
        spectrum = by_entry(entry + (order < 0), abs(order))
        yield image(spectrum * ((-1j) ** abs(order) * turn).astype(np.complex64))
    unmoved = blurred(level)
    for across in frequency.real, frequency.imag:
        yield image(unmoved * (1j * across).astype(np.complex64))
    yield image(blurred(idle[1].astype(np.float32)))
    yield trial.prediction
    # An unfinished restoration is too smooth, and must not pass for a PSF that is too wide.
    along_z = gaussian_filter1d(trial.prediction, 1, axis=1, truncate=2.5)
    lateral = (_blurred(trial.prediction, sigma) for sigma in SMOOTHINGS)
    for smoothed in *lateral, along_z, _blurred(along_z, 1):
        yield trial.prediction - smoothed
