"""Stacks through imperfect optics, by Fourier optics on a square pupil. It uses none of refocal.

Lengths are in micrometres. Emitters are rows of depth, y, x and counts.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import fft, ndimage

LAYER_UM = 0.13
"""The spacing of the emitters' depths, which is no stack's own."""
ZERNIKE = {
    3: lambda r, a: 6**0.5 * r**2 * np.sin(2 * a),
    5: lambda r, a: 6**0.5 * r**2 * np.cos(2 * a),
    6: lambda r, a: 8**0.5 * r**3 * np.sin(3 * a),
    7: lambda r, a: 8**0.5 * (3 * r**3 - 2 * r) * np.sin(a),
    8: lambda r, a: 8**0.5 * (3 * r**3 - 2 * r) * np.cos(a),
    9: lambda r, a: 8**0.5 * r**3 * np.cos(3 * a),
    12: lambda r, a: 5**0.5 * (6 * r**4 - 6 * r**2 + 1),
}


@dataclass(frozen=True)
class Lens:
    """A widefield microscope, or with `excitation_um` a confocal one with a pinhole of 1 AU."""

    na: float = 1.4
    immersion: float = 1.515
    mountant: float = 1.33
    emission_um: float = 0.53
    excitation_um: float | None = None
    zernike: dict = field(default_factory=dict)
    """Waves RMS at the emission's wavelength, by ANSI index."""

    def stack(self, emitters, shape, voxel_um, first_focus_um):
        """The light in each pixel of planes that run into the sample."""
        step, pixel, _ = voxel_um
        fine = int(
            np.ceil(pixel * 2.2 * self.na / (self.excitation_um or 2 * self.emission_um) * 2)
        )
        size = fft.next_fast_len(int(max(shape[1:]) + min(8 / pixel, 80)), real=True) * fine
        ky, kx = fft.fftfreq(size, pixel / fine), fft.rfftfreq(size, pixel / fine)
        focus = first_focus_um + step * np.arange(shape[0])
        spectra = np.zeros((shape[0], len(ky), len(kx)), np.complex64)
        for depth in np.unique(emitters[:, 0]):
            _, y, x, counts = emitters[emitters[:, 0] == depth].T
            down, across = (np.exp(-2j * np.pi * np.outer(k, at)) for k, at in [(ky, y), (kx, x)])
            layer = ((down * counts) @ across.T).astype(np.complex64)
            spectra += fft.rfft2(self._psf(ky, focus, depth)) * layer
        spectra *= np.outer(np.sinc(ky * pixel), np.sinc(kx * pixel))
        image = fft.irfft2(spectra, (size, size))[:, ::fine, ::fine]
        return np.maximum(image[:, : shape[1], : shape[2]], 0)

    def _psf(self, k, focus, depth):
        light = self._intensity(k, focus, depth, self.emission_um)
        if not self.excitation_um:
            return light
        at = fft.fftfreq(len(k), k[1])
        inside = (0.61 * self.emission_um / self.na - np.hypot(at[:, None], at)) / at[1]
        pinhole = fft.rfft2(np.clip(inside + 0.5, 0, 1).astype(np.float32))
        passed = fft.irfft2(fft.rfft2(light) * pinhole, light.shape[1:])
        return passed * self._intensity(k, focus, depth, self.excitation_um)

    def _intensity(self, k, focus, depth, wavelength):
        sine = wavelength * np.hypot(k[:, None], k)
        rim = np.clip((self.na - sine) / (wavelength * k[1]) + 0.5, 0, 1)
        lit = rim > 0
        sine, angle = sine[lit], np.arctan2(k[:, None], k)[lit]
        oil, sample = (np.sqrt(n**2 - sine**2 + 0j) for n in (self.immersion, self.mountant))
        waves = sum(size * ZERNIKE[j](sine / self.na, angle) for j, size in self.zernike.items())
        path = depth * sample - focus[:, None] * oil + waves * self.emission_um
        # Rays that land beyond the grid would wrap around and interfere. They become an even haze.
        lands = np.abs(depth * (sine / (sample + 1e-9)).real - focus[:, None] * (sine / oil).real)
        wave = rim[lit] * np.exp((2j * np.pi / wavelength * path).astype(np.complex64))
        kept = np.clip(4 - 8 * lands * k[1], 0, 1)
        pupil = np.zeros((len(focus), *lit.shape), np.complex64)
        pupil[:, lit] = wave * kept
        haze = np.sum(np.abs(wave) ** 2 * (1 - kept**2), axis=1)[:, None, None].astype(np.float32)
        return (np.abs(fft.ifft2(pupil, norm="forward")) ** 2 + haze) / np.float32(
            lit.size * np.sum(rim**2)
        )


def cell(depths_um, width_um, seed=0):
    """Vesicles, filaments and a nucleus's envelope, some of them outside the field."""
    random = np.random.default_rng(seed)
    low, high = np.array([[depths_um[0], -2, -2], [depths_um[1], width_um + 2, width_um + 2]])
    area = (width_um + 4) ** 2
    rows = [(*at, random.uniform(10, 40)) for at in random.uniform(low, high, (int(area / 3), 3))]
    for start in random.uniform(low, high, (int(area / 14), 3)):
        turns = random.normal(size=3) * (0.3, 1, 1) + np.cumsum(random.normal(0, 0.04, (160, 3)), 0)
        line = start + np.cumsum(0.05 * turns / np.linalg.norm(turns, axis=1, keepdims=True), 0)
        rows += [(*at, 2.0) for at in line]
    ways = random.normal(size=(int(20 * area), 3))
    envelope = (low + high) / 2 + (high - low) * (0.3, 0.2, 0.25) * (
        ways / np.linalg.norm(ways, axis=1, keepdims=True)
    )
    return _in_layers(np.array(rows + [(*at, 0.6) for at in envelope]), low, high)


def clouds(depths_um, width_um, seed=0, grain_um=0.4):
    """A specimen with no sharp feature: a smooth texture that fades toward its top and bottom."""
    random = np.random.default_rng(seed)
    spans = depths_um, (-2, width_um + 2), (-2, width_um + 2)
    at = np.stack(np.meshgrid(*(np.arange(*span, LAYER_UM) for span in spans), indexing="ij"), -1)
    texture = ndimage.gaussian_filter(random.normal(size=at.shape[:3]), grain_um / LAYER_UM)
    density = np.exp(0.7 * texture / texture.std()) * np.hanning(len(at))[:, None, None]
    return _in_layers(np.column_stack([at.reshape(-1, 3), density.ravel()]), -np.inf, np.inf)


def nucleus(depths_um, width_um, seed=0):
    """A solid, textured body with a sharp outline."""
    emitters = clouds(depths_um, width_um, seed, grain_um=0.25)
    middle = np.array([np.mean(depths_um), width_um / 2, width_um / 2])
    radii = np.array([0.35 * np.ptp(depths_um), 0.42 * width_um, 0.3 * width_um])
    emitters[:, 3] **= 0.4
    return emitters[np.linalg.norm((emitters[:, :3] - middle) / radii, axis=1) < 1]


def recorded(light, peak, background=10, seed=0):
    """Photon counts, with this many in the brightest pixel."""
    expected = peak * light / light.max() + background
    return np.random.default_rng(seed).poisson(expected).astype(np.uint16)


def _in_layers(emitters, low, high):
    emitters = emitters[np.all((emitters[:, :3] >= low) & (emitters[:, :3] <= high), axis=1)]
    emitters[:, 0] = LAYER_UM * np.floor(emitters[:, 0] / LAYER_UM + 0.75)
    return emitters
