"""H: each plane's PSF, integrated over pixels and voxels (Eq. 6), frequency by frequency."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

import refocal
from refocal import Floats, LightFieldPsf
from refocal_operators.light_field.aliases import Integers, Lattice, alias_numbers
from refocal_operators.light_field.kernel import emitter_positions

PROBE_PERIOD = 7
"""The size, in lenslets, of a small field whose frequencies suffice to measure a plane's band."""


@dataclass(frozen=True)
class Plane:
    """One depth, as `voxels` x `voxels` per lenslet that are seen by `pixels` x `pixels`."""

    weights: Floats
    terms: Floats
    """The PSF as `plane_kernel` gives it, with `samples` per lenslet."""
    samples: int
    pixels: int
    voxels: int

    def factors(self, period: int) -> Floats:
        """F with axes (k, m, n, term), so that H is sum(weight * F along y * F along x)."""
        positions, steps = emitter_positions(self.terms.shape[1]), np.arange(period // 2 + 1)
        k = steps[:, None] / period

        size, length = self.terms.shape[2], period * self.samples
        stride = -(-size // length)
        spectra = scipy.fft.fft(self.terms, stride * length)[..., ::stride]
        n = alias_numbers(self.samples)
        spectra = spectra[..., (steps[:, None] + period * n) % length]
        emitter = positions[:, None, None] - (size // 2) / self.samples
        pixel = np.exp(-2j * np.pi * (k + n) * emitter) * np.sinc((k + n) / self.pixels)
        spectra *= pixel.astype(np.complex64)
        by_pixel = spectra.transpose(2, 1, 0, 3) @ _folding(n, self.pixels).astype(np.complex64)

        m = alias_numbers(2 * len(positions))
        voxel = np.exp(2j * np.pi * (k + m)[:, None] * positions[:, None])
        voxel *= _hann((k + m) / self.voxels)[:, None] / len(positions)
        by_voxel = (voxel @ _folding(m, self.voxels)).swapaxes(1, 2).astype(np.complex64)

        # The mirror image of each position adds the conjugate, which is why H is real.
        factors = (by_voxel @ by_pixel.reshape(*by_pixel.shape[:2], -1)).real
        factors = factors.reshape(len(steps), self.voxels, -1, self.pixels)
        return np.ascontiguousarray(factors.swapaxes(2, 3))

    def aliases_needed(self, tolerance: float) -> int:
        """How many of the lowest aliases give one voxel's image to this relative error."""
        lattice, weights = Lattice((PROBE_PERIOD, PROBE_PERIOD)), self.weights
        factors = self.factors(PROBE_PERIOD).astype(float)
        grams = (factors.swapaxes(2, 3) @ factors).reshape(*factors.shape[:2], -1)
        y, x = lattice.steps
        energy = (grams[y] * np.outer(weights, weights).ravel()) @ grams[x].swapaxes(1, 2)
        order = lattice.nearest_aliases(self.voxels)
        energy = np.take_along_axis(energy.reshape(order.shape), order, axis=1)
        beyond = np.cumsum((lattice.distinct().sum(axis=1) @ energy)[::-1])
        return max(int(np.sum(beyond > tolerance**2 * beyond[-1])), 1)


def _hann(cycles_per_voxel: Floats) -> Floats:
    """The spectrum of a Hann window that is two voxels wide."""
    f = 2 * cycles_per_voxel
    return np.asarray(np.sinc(f) + (np.sinc(f - 1) + np.sinc(f + 1)) / 2)


@lru_cache(maxsize=128)
def uniform_lenslet(psf: LightFieldPsf, pixels: int) -> Floats:
    """The image of a uniform plane behind one lenslet, as each pixel's share of the light."""
    waves = _cosines(alias_numbers(pixels), (np.arange(pixels) + 0.5) / pixels - 0.5)
    return np.asarray(waves.T @ _uniform_spectrum(psf, pixels) @ waves / pixels**2)


def build_matrices(
    psf: LightFieldPsf, planes: Sequence[Plane], kept: Sequence[int], lattice: Lattice
) -> Floats:
    """H with axes (k, the kept aliases of each plane in turn, n), between orthogonal transforms."""
    pixels, voxels = planes[0].pixels, planes[0].voxels
    order, starts = lattice.nearest_aliases(voxels), np.cumsum([0, *kept])
    matrices = np.empty((lattice.size, starts[-1], pixels, pixels), np.float32)
    rows = np.searchsorted(lattice.steps[0], np.arange(lattice.periods[0] // 2 + 2))

    def fill(z: int) -> None:
        m_y, m_x = np.divmod(order[:, : kept[z]], voxels)
        used = int(max(m_y.max(), m_x.max())) + 1
        along_y = planes[z].factors(lattice.periods[0])[:, :used]
        along_x = along_y if lattice.is_square else planes[z].factors(lattice.periods[1])[:, :used]
        weights = planes[z].weights * (voxels / pixels)
        along_x = (along_x * weights).reshape(-1, len(weights))
        for step, factor in enumerate(along_y):
            row = slice(rows[step], rows[step + 1])
            k_x = lattice.steps[1, row, None]
            pairs = factor.reshape(-1, len(weights)) @ along_x[: len(k_x) * used * pixels].T
            pairs = pairs.reshape(used, pixels, len(k_x), used, pixels)
            matrices[row, starts[z] : starts[z + 1]] = pairs[m_y[row], :, k_x, m_x[row], :]

    refocal.cpu().each(fill, range(len(planes)))
    # Light beyond the support is spread evenly, so that a uniform plane looks alike at any z.
    matrices[0, starts[:-1]] = _uniform_spectrum(psf, pixels) * (voxels / pixels)
    return matrices.reshape(lattice.size, starts[-1], -1)


def _uniform_spectrum(psf: LightFieldPsf, pixels: int) -> Floats:
    n = alias_numbers(psf.samples - 1)
    waves = _cosines(n, np.arange(psf.samples) / psf.samples - 0.5) * np.sinc(n / pixels)[:, None]
    folded = _folding(n, pixels).T @ waves
    return np.asarray(folded @ psf.sheet() @ folded.T)


def _cosines(frequencies: Integers, positions: Floats) -> Floats:
    return np.cos(2 * np.pi * np.outer(frequencies, positions))


def _folding(numbers: Integers, count: int) -> Floats:
    """Adds each harmonic to the alias that `count` samples, centred on a lenslet, take it for."""
    laps, rest = np.divmod(numbers[:, None] - alias_numbers(count), count)
    return np.where(rest == 0, (-1.0) ** (laps * (count - 1)), 0.0)
