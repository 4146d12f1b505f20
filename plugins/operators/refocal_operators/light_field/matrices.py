"""H: each plane's PSF, integrated over pixels and voxels (Eq. 6), frequency by frequency."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy

import refocal
from refocal import Array, Device, Floats, LightFieldPsf
from refocal_operators.light_field.aliases import Integers, Lattice, alias_numbers
from refocal_operators.light_field.kernel import emitter_positions
from refocal_operators.light_field.mixing.stored import CompiledMatrices, Matrices, padded_width

INTEGERS = ["int16", "int8"]
PROBE_PERIOD = 7
"""The size, in lenslets, of a small field whose frequencies suffice to measure a plane's band."""
FLOAT_VALUES = 1 << 22
"""Up to this many values, H is kept as floats. More are rounded to integers, by specimen alias."""
COARSE_TOLERANCES = 20
"""The highest aliases get 8 bits, not 16, as far as they hold this many times the tolerance.
Rounding changes them by a fiftieth."""


@dataclass(frozen=True)
class Plane:
    """One depth, as `voxels` x `voxels` per lenslet that are seen by `pixels` x `pixels`."""

    weights: Floats
    terms: Floats
    """The PSF as `plane_kernel` gives it, with `samples` per lenslet."""
    samples: int
    pixels: int
    voxels: int

    def factors(self, period: int, aliases: int) -> Floats:
        """F with axes (k, first aliases m, n, term), so H is sum(weight * F of y * F of x)."""
        positions, steps = emitter_positions(self.terms.shape[1]), np.arange(period // 2 + 1)
        k = steps[:, None] / period

        size, length = self.terms.shape[2], period * self.samples
        terms = self.terms.transpose(1, 2, 0)
        wrapped = np.zeros((len(positions), length, len(self.terms)), np.float32)
        for start in range(0, size, length):
            wrapped[:, : size - start] += terms[:, start : start + length]
        n = alias_numbers(self.samples)
        spectra = scipy.fft.fft(wrapped, axis=1).take(steps[:, None] + period * n, 1, mode="wrap")
        emitter = positions[:, None, None] - (size // 2) / self.samples
        pixel = np.exp(-2j * np.pi * (k + n) * emitter) * np.sinc((k + n) / self.pixels)
        spectra *= pixel.astype(np.complex64)[..., None]
        folding = _folding(n, self.pixels).T.astype(np.float32)
        by_pixel = (folding @ spectra.view(np.float32)).view(np.complex64).swapaxes(0, 1)

        m = alias_numbers(2 * len(positions))
        voxel = np.exp(2j * np.pi * (k + m)[:, None] * positions[:, None])
        voxel *= _hann((k + m) / self.voxels)[:, None] / len(positions)
        by_voxel = (
            (voxel @ _folding(m, self.voxels)[:, :aliases]).swapaxes(1, 2).astype(np.complex64)
        )

        # The mirror image of each position adds the conjugate, which is why H is real.
        factors = np.ascontiguousarray(by_voxel) @ by_pixel.reshape(*by_pixel.shape[:2], -1)
        return np.ascontiguousarray(factors.real).reshape(len(steps), aliases, self.pixels, -1)

    def aliases_needed(self, tolerance: float) -> int:
        """How many of the lowest aliases give one voxel's image to this relative error."""
        return max(int(np.sum(self._beyond > tolerance**2 * self._beyond[-1])), 1)

    def aliases_by_type(self, tolerance: float) -> tuple[int, int]:
        """How many aliases need 16 bits, and for how many more 8 are enough."""
        fine = self.aliases_needed(COARSE_TOLERANCES * tolerance)
        return fine, self.aliases_needed(tolerance) - fine

    @cached_property
    def _beyond(self) -> Floats:
        """The energy of the highest alias, of the highest two, and so on."""
        lattice, weights = Lattice((PROBE_PERIOD, PROBE_PERIOD)), self.weights
        factors = self.factors(PROBE_PERIOD, self.voxels).astype(float)
        grams = (factors.swapaxes(2, 3) @ factors).reshape(*factors.shape[:2], -1)
        y, x = lattice.steps
        energy = (grams[y] * np.outer(weights, weights).ravel()) @ grams[x].swapaxes(1, 2)
        order = lattice.nearest_aliases(self.voxels)
        energy = np.take_along_axis(energy.reshape(order.shape), order, axis=1)
        return np.cumsum((lattice.multiplicities() @ energy)[::-1])


def _hann(cycles_per_voxel: Floats) -> Floats:
    """The spectrum of a Hann window that is two voxels wide."""
    f = 2 * cycles_per_voxel
    return np.asarray(np.sinc(f) + (np.sinc(f - 1) + np.sinc(f + 1)) / 2)


@lru_cache(maxsize=128)
def uniform_lenslet(psf: LightFieldPsf, pixels: int) -> Floats:
    """The image of a uniform plane behind one lenslet, as each pixel's share of the light."""
    waves = _cosines(alias_numbers(pixels), (np.arange(pixels) + 0.5) / pixels - 0.5)
    return np.asarray(waves.T @ _uniform_spectrum(psf, pixels) @ waves / pixels**2)


def matrix_bytes(lattice: Lattice, pixels: int, fine: float, coarse: float) -> float:
    """The size of H, given all planes' aliases by type."""
    if (values := lattice.size * (fine + coarse) * pixels**2) <= FLOAT_VALUES:
        return float(4 * values)
    each = (2 * fine + coarse) * padded_width(pixels**2) + 4 * (fine + coarse)
    return float(lattice.size * each)


def build_matrices(
    psf: LightFieldPsf, planes: Sequence[Plane], tolerance: float, lattice: Lattice, device: Device
) -> Matrices:
    """H between orthogonal transforms, for the aliases that each plane needs, plane by plane."""
    xp, cpu, pixels, voxels = device.xp, refocal.cpu(), planes[0].pixels, planes[0].voxels
    counts, dtypes = np.array([plane.aliases_by_type(tolerance) for plane in planes]), INTEGERS
    if lattice.size * counts.sum() * pixels**2 <= FLOAT_VALUES:
        counts, dtypes = counts.sum(axis=1, keepdims=True), ["float32"]
    types = np.repeat(np.tile(np.arange(len(dtypes)), len(planes)), counts.ravel())
    groups = [(dtype, np.flatnonzero(types == index)) for index, dtype in enumerate(dtypes)]
    kind = CompiledMatrices if xp is np and dtypes == INTEGERS else Matrices
    matrices = kind(device, lattice.size, pixels**2, groups)
    order, starts = lattice.nearest_aliases(voxels), np.cumsum(counts, axis=0) - counts
    rows = np.searchsorted(lattice.steps[0], np.arange(lattice.periods[0] // 2 + 2))
    uniform = device.array(_uniform_spectrum(psf, pixels).ravel() * (voxels / pixels))

    def factors(z: int) -> tuple[Floats, Floats]:
        used = int(np.max(np.divmod(order[:, : counts[z].sum()], voxels))) + 1
        along_y = planes[z].factors(lattice.periods[0], used)
        along_x = along_y if lattice.is_square else planes[z].factors(lattice.periods[1], used)
        return along_y, along_x * (planes[z].weights * (voxels / pixels))

    def fill(z: int, along_y: Array, along_x: Array) -> None:
        steps, used, _, terms = along_y.shape
        m_y, m_x = np.divmod(order[:, : counts[z].sum()], voxels)
        for span in device.spans(steps, along_x.shape[0] * (used * pixels) ** 2):
            ks = slice(int(rows[span.start]), int(rows[span.stop]))
            k_y, k_x = lattice.steps[:, ks, None]
            left, right = along_y[span, ...], along_x[: int(k_x.max()) + 1, ...]
            pairs = xp.reshape(left, (-1, terms)) @ xp.reshape(right, (-1, terms)).T
            # The pairs have axes (k_y, m_y, n_y, k_x, m_x, n_x), and are picked by lines of n_x.
            stride = right.shape[0] * used
            first = ((k_y - span.start) * used + m_y[ks]) * pixels * stride + k_x * used + m_x[ks]
            lines = device.array(first[..., None], "int64") + xp.arange(pixels) * stride
            values = xp.take(xp.reshape(pairs, (-1, pixels)), xp.reshape(lines, (-1,)), axis=0)
            values = xp.reshape(values, (*first.shape, -1))
            if span.start == 0:
                # Light beyond the support is spread evenly, so a uniform plane is alike at any z.
                values[0, 0, :] = uniform
            done = 0
            for block, start, count in zip(
                matrices.blocks, starts[z].tolist(), counts[z].tolist(), strict=True
            ):
                if count:
                    block.store(
                        device, ks, slice(start, start + count), values[:, done : done + count, :]
                    )
                done += count

    if xp is np:
        cpu.each(lambda z: fill(z, *factors(z)), range(len(planes)))
    else:  # One thread feeds a GPU.
        for z, pair in enumerate(cpu.each(factors, range(len(planes)))):
            fill(z, *map(device.array, pair))
    return matrices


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
