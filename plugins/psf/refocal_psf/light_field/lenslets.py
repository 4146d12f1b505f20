"""From the field on the lenslets to the light on the sensor: Eq. 4 and 5.

Lengths are in lenslets. The lenslets stand in air, so the wavelength here is the one in vacuum,
and not the sample's, which the paper's k implies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from refocal import Floats

Complexes = NDArray[np.complexfloating]

APERTURE_SAMPLES = 1024
"""Samples across one lenslet, for the harmonics of an aperture with hard edges."""


@dataclass(frozen=True)
class LensletArray:
    fresnel_number: float
    """pitch^2 / (wavelength x focal length): the frequency of a ray from a lenslet's rim, twice."""
    gap: float
    """wavelength x distance to the sensor / pitch^2: how far a ray moves for each cycle."""
    is_round: bool
    width: float
    samples: int

    def mask(self, offset: tuple[float, float] = (0.0, 0.0)) -> Complexes:
        """Eq. 4 over one period, starting at `offset` from a lenslet's centre."""
        along_y, along_x = np.exp(2j * np.pi * np.outer(offset, self._orders))
        shifted = self._harmonics * np.outer(along_y, along_x)
        return np.asarray(scipy.fft.ifft2(shifted, norm="forward"), np.complex64)

    def light(self, fields: Sequence[Complexes], offset: tuple[float, float]) -> Floats:
        """Eq. 5, summed over incoherent fields whose first points lie at `offset`."""
        size = len(fields[0])
        lenslets = size // self.samples
        step = self._fresnel_step(scipy.fft.fftfreq(size, 1 / self.samples))
        stripe = np.tile(self.mask(offset), lenslets)
        light = np.zeros((size, size), np.float32)
        for field in fields:
            wave = (field.reshape(lenslets, self.samples, size) * stripe).reshape(size, size)
            for axis, factor in (1, step), (0, step[:, None]):
                wave = scipy.fft.fft(wave, axis=axis, overwrite_x=True)
                wave *= factor
                wave = scipy.fft.ifft(wave, axis=axis, overwrite_x=True)
            light += wave.real**2
            light += wave.imag**2
        return light

    def rows(
        self, fields: Sequence[Complexes], offsets: Floats
    ) -> Callable[[NDArray[np.integer]], Floats]:
        """Rows of `light` for all pairs of offsets, as `LightFieldPsf.image_rows` gives them.

        A square lenslet acts along y and then along x, so only the rows that are asked for take
        the second step. Until then x may be coarse: the fields have axes (coarse x, y).
        """
        coarse, size = fields[0].shape
        step = self._fresnel_step(scipy.fft.fftfreq(size, 1 / self.samples))
        harmonics = self._harmonics[0] / np.sqrt(self._harmonics[0, 0])
        shifted = harmonics * np.exp(2j * np.pi * np.outer(offsets, self._orders))
        masks = scipy.fft.ifft(shifted, norm="forward").astype(np.complex64)
        stripes = np.tile(masks, size // self.samples)

        def propagate(lines: Complexes) -> Complexes:
            """From axes (line, sample) to (line, offset, sample)."""
            waves = scipy.fft.fft(lines[:, None] * stripes, overwrite_x=True)
            waves *= step
            return np.asarray(scipy.fft.ifft(waves, overwrite_x=True))

        halfway = [propagate(field).reshape(coarse, -1) for field in fields]

        def chosen(numbers: NDArray[np.integer]) -> Floats:
            light = np.zeros((len(numbers), len(offsets), size), np.float32)
            for lines in halfway:
                spectra = scipy.fft.fft(lines[:, numbers].T, norm="forward")
                padded = np.zeros((len(numbers), size), np.complex64)
                padded[:, np.arange(coarse) - coarse // 2] = scipy.fft.fftshift(spectra, 1)
                waves = propagate(scipy.fft.ifft(padded, norm="forward", overwrite_x=True))
                light += waves.real**2
                light += waves.imag**2
            return light.reshape(len(numbers), -1)

        return chosen

    def sheet(self, ray_frequencies: Floats, ray_shares: Floats) -> Floats:
        """The image of an even sheet, whose light arrives as rings of incoherent plane waves.

        Tilting a plane wave only moves its image, so the rings blur the image of an upright one.
        """
        from scipy.special import j0

        upright = self.light([np.ones((self.samples, self.samples), np.complex64)], (0.5, 0.5))
        radii, index = np.unique(np.hypot(self._orders[:, None], self._orders), return_inverse=True)
        blur = j0(2 * np.pi * self.gap * np.outer(radii, ray_frequencies)) @ ray_shares
        light = scipy.fft.ifft2(scipy.fft.fft2(upright) * blur[index]).real
        return np.asarray(light / self.samples**2)

    def _fresnel_step(self, frequencies: Floats) -> Complexes:
        return np.asarray(np.exp(-1j * np.pi * self.gap * frequencies**2), np.complex64)

    @cached_property
    def _orders(self) -> Floats:
        return np.asarray(scipy.fft.fftfreq(self.samples, 1 / self.samples))

    @property
    @lru_cache(maxsize=8)  # noqa: B019 (equal arrays are made again for every plane)
    def _harmonics(self) -> Complexes:
        x = (np.arange(APERTURE_SAMPLES // 2) + 0.5) / APERTURE_SAMPLES
        radius = np.hypot(x[:, None], x) if self.is_round else np.maximum(x[:, None], x)
        aperture = np.clip((self.width / 2 - radius) * APERTURE_SAMPLES + 0.5, 0, 1)
        waves = np.cos(2 * np.pi * np.outer(self._orders, x)) * (2 / APERTURE_SAMPLES)
        waves = waves * np.exp(-1j * np.pi * self.fresnel_number * x**2)
        waves[self.samples // 2] = 0  # This order has no twin of the other sign.
        return np.asarray(waves @ aperture @ waves.T)
