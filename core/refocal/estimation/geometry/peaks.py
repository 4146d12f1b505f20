"""How high the peaks of a stack's patches stand, plane by plane, after a filter."""

import numpy as np
import scipy.fft

from refocal.estimation.geometry.filters import taper
from refocal.model.geometry import Floats
from refocal.optics.pupil import Complexes

LOWEST = 0.11
"""Share of the top lateral frequency below which a patch holds mostly haze from elsewhere."""
SAMPLES_PER_CYCLE = 2.6
"""Samples per cycle of the top frequency, so that a peak's height hardly depends on position."""
PADDING = 14
"""The padding along z, in samples. A filter also gathers emitters just beyond the stack."""
FADING = 4
"""The length of the taper at each end of the stack, in axial samples."""
WHITENING = 0.75
"""The power of the data's spectrum that is divided out; it suits the root in `Filters.at`."""
DYNAMIC_RANGE = 0.002
"""Power below this share of a ring's greatest is not whitened further."""
DAMPING, LEAST_SIGNAL = 0.25, 0.05
"""The noise damping's exponent and floor. Too little favours deep filters, and too much shallow."""
CHANCE_SIGMAS = 25
"""The threshold for structure: about five sigmas, as few coefficients are independent."""


class Peaks:
    """The whitened spectra of patches (patch, z, y, x), whose planes lie at `travel_um`."""

    def __init__(
        self,
        patches: Floats,
        travel_um: Floats,
        pixel_um: tuple[float, float],
        sample_um: float,
        top_per_um: float,
    ) -> None:
        """`sample_um` is the finest axial spacing that both the optics and the stack support."""
        span, steps = float(travel_um[-1]), np.gradient(travel_um)
        period = span + PADDING * sample_um
        orders = int(period / (2 * sample_um) - 1e-6)
        self.axial = np.arange(-orders, orders + 1) / period
        planes = int(SAMPLES_PER_CYCLE * orders) + 1
        self.travel_um = np.arange(planes) * (period / planes) - (period - span) / 2
        inside = np.minimum(travel_um, span - travel_um) + steps / 2
        window = taper(inside / min(FADING * sample_um, span / 3)) * steps
        forth = np.exp(-2j * np.pi * np.outer(self.axial, travel_um)) * window
        self._back = np.exp(2j * np.pi * np.outer(self.travel_um, self.axial)).astype(np.complex64)

        sizes = patches.shape[2:]
        extent = np.multiply(sizes, pixel_um)
        ky, kx = np.fft.fftfreq(sizes[0], pixel_um[0]), np.fft.rfftfreq(sizes[1], pixel_um[1])
        radii = np.hypot(ky[:, None], kx)
        rows, columns = np.nonzero((radii < top_per_um) & (radii > LOWEST * top_per_um))
        self._plane = height, width = tuple(
            scipy.fft.next_fast_len(int(SAMPLES_PER_CYCLE * top_per_um * side) + 1, real=True)
            for side in extent
        )
        self._slots = (rows - sizes[0] * (ky[rows] < 0)) % height * (width // 2 + 1) + columns
        self._ring = (2 * extent.max() * radii[rows, columns]).round().astype(np.intp)
        self.lateral = np.arange(self._ring.max() + 1) / (2 * extent.max())

        spectra = forth.astype(np.complex64) @ _plane_spectra(patches)[:, :, rows, columns]
        self.count, self.voxels = len(patches), len(patches) * planes * height * width
        self.show_structure = _is_correlated(spectra, self.axial)
        members = np.equal.outer(self._ring, np.arange(len(self.lateral))).astype(float)
        counts = np.ones(spectra.shape[1:]) @ members
        weights, power = _whitening(np.mean(np.abs(spectra) ** 2, axis=0) @ members, counts)
        weights *= taper(self.lateral / (LOWEST * top_per_um) - 1)
        weights /= np.sqrt(np.sum(counts * power * weights**2))
        self.power = counts * power * weights**2
        """The power of the whitened spectra, with axes (axial, lateral). It sums to 1."""
        self._spectra = spectra * weights.astype(np.float32)[:, self._ring]

    def heights(self, patches: slice, matched: Complexes) -> Floats:
        """The fifth moment of each plane at `travel_um`. Noise adds nothing to an odd one."""
        matched = matched / np.sqrt(np.sum(np.abs(matched) ** 2 * self.power))
        spectra = self._back @ (
            self._spectra[patches] * matched.astype(np.complex64)[:, self._ring]
        )
        stack, (height, width) = spectra.shape[:2], self._plane
        half = np.zeros((*stack, height * (width // 2 + 1)), np.complex64)
        half[..., self._slots] = spectra
        planes = scipy.fft.irfft2(half.reshape(*stack, height, -1), self._plane, norm="forward")
        values = planes.reshape(*stack, -1)
        squares = values * values
        return np.asarray(np.vecdot(squares * values, squares).sum(axis=0), float)


def _is_correlated(spectra: Complexes, axial: Floats) -> bool:
    """Whether adjacent planes have more in common than chance. Noise is white along z."""
    power = np.abs(spectra) ** 2
    slow = np.abs(axial) < axial.max() / 2
    chance = 1 + CHANCE_SIGMAS / np.sqrt(power.size)
    return bool(power[:, slow].mean() > chance * power[:, ~slow].mean())


def _plane_spectra(patches: Floats) -> Complexes:
    """The spectrum of each plane, tapered at its edges and independent of the input's scale."""
    centres = [(np.arange(size) + 0.5) / size for size in patches.shape[2:]]
    window = np.outer(*(taper(5 * np.minimum(at, 1 - at)) for at in centres)).astype(np.float32)
    scaled = patches / np.abs(patches).max()
    scaled -= np.tensordot(scaled, window / window.sum())[..., None, None]
    return np.asarray(scipy.fft.rfft2(scaled * window))


def _whitening(energy: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Weights (axial, lateral) that even out these sums of squares, and the power they assume."""
    power, broad = (_smoothed(energy, n) / (_smoothed(counts, n) + 1e-9) for n in (2, 4))
    power += DYNAMIC_RANGE * power.max(axis=0) + 1e-9 * power.max()
    noise = np.median(broad[[0, -1]][:, counts[0] > 0])
    signal_share = np.clip(1 - noise / (broad + 1e-30), LEAST_SIGNAL, 1)
    return power**-WHITENING * signal_share**DAMPING, power


def _smoothed(table: Floats, passes: int) -> Floats:
    for _ in range(2 * passes):  # Along each axis in turn.
        padded = np.pad(table, ((1, 1), (0, 0)), mode="edge")
        table = ((padded[:-2] + padded[2:]) / 4 + table / 2).T
    return table
