"""A Fourier light-field microscope by scalar wave optics, which shares no code with refocal.

An emitter's spherical wave fills the pupil. Each lenslet focuses its part of that, the fields add
up on the camera, and pixels integrate their intensity. Nothing is convolved, and emitters lie
anywhere. Lengths are micrometres in the specimen.
"""

import sys
from dataclasses import dataclass

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

WAVELENGTH, INDEX, PIXEL = 0.52, 1.33, 0.4
SUBPIXELS = 2
SMOOTHING_UM = (1.5, 0.8, 0.8)


def ring(count, radius=1.0, turn=0.0):
    angles = turn + 2 * np.pi * np.arange(count) / count
    return radius * np.stack([np.sin(angles), np.cos(angles)], axis=1)


LAYOUTS = {
    "three": ring(3, 3**-0.5, 0.3),
    "four": ring(4, 2**-0.5, np.pi / 4),
    "six": ring(6, turn=0.1),
    "seven": np.vstack([[0, 0], ring(6)]),
    "nine": np.mgrid[-1:2, -1:2].reshape(2, -1).T.astype(float),
    "nineteen": np.vstack([[0, 0], ring(6), ring(6, 2), ring(6, 3**0.5, np.pi / 6)]),
}
"""The lenslets' centres, in pitches."""


@dataclass(frozen=True)
class Microscope:
    layout: str = "seven"
    pitch_px: float = 100.3
    na: float = 0.8
    depths_um: tuple = tuple(range(-12, 13, 2))

    @property
    def side(self):
        return 2 * int((np.abs(LAYOUTS[self.layout]).max() + 0.55) * self.pitch_px)

    def image(self, z, y=0.0, x=0.0):
        """An emitter's share of its light in each pixel. y and x count from the middle pixel."""
        centres = LAYOUTS[self.layout]
        diameter = self.na / (np.hypot(*centres.T).max() + 0.5) / WAVELENGTH
        reach = round(0.9 * self.pitch_px) * SUBPIXELS
        samples = int(2.2 * reach / SUBPIXELS * PIXEL * diameter)  # No replica within that reach.
        across = ((np.arange(samples) + 0.5) / samples - 0.5) * diameter
        rim = (diameter / 2 - np.hypot(across[:, None], across)) * samples / diameter
        aperture = np.clip(rim + 0.5, 0, 1)
        fine = (np.arange(self.side * SUBPIXELS) + 0.5) / SUBPIXELS - 0.5 - self.side // 2
        field = np.zeros((len(fine), len(fine)), np.complex64)
        for centre in centres:
            fy, fx = diameter * centre[:, None] + across
            fz = np.sqrt(np.maximum((INDEX / WAVELENGTH) ** 2 - fy[:, None] ** 2 - fx**2, 0))
            wave = aperture * np.exp(2j * np.pi * (z * fz - y * fy[:, None] - x * fx))
            spans, lenses = [], []
            for axis_px in centre * self.pitch_px:
                nearest = np.searchsorted(fine, axis_px)
                spans.append(slice(max(nearest - reach, 0), nearest + reach))
                phase = np.outer((fine[spans[-1]] - axis_px) * PIXEL, across)
                lenses.append(np.exp(2j * np.pi * phase).astype(np.complex64))
            field[*spans] += lenses[0] @ wave.astype(np.complex64) @ lenses[1].T
        scale = (diameter / samples * PIXEL / SUBPIXELS) ** 2 / np.sum(aperture**2) / len(centres)
        light = np.abs(field) ** 2
        light = sum(light[row::SUBPIXELS] for row in range(SUBPIXELS))
        return np.float32(scale) * sum(light[:, at::SUBPIXELS] for at in range(SUBPIXELS))

    def psf(self):
        return np.array([self.image(z) for z in self.depths_um])

    def beads(self, count, seed=0):
        """Rows of z, y, x and brightness, within the round field of one view."""
        random = np.random.default_rng(seed)
        radius = 0.4 * self.pitch_px * PIXEL * np.sqrt(random.random(count))
        angle = random.uniform(0, 2 * np.pi, count)
        z = random.uniform(self.depths_um[1], self.depths_um[-2], count)
        brightness = random.uniform(0.5, 1.5, count)
        return np.stack([z, radius * np.sin(angle), radius * np.cos(angle), brightness], axis=1)

    def frame(self, beads):
        return sum(brightness * self.image(*at) for *at, brightness in beads)

    def keys(self, psf):
        """What restores its frames."""
        microscope = {"name": "fourier-light-field", "path": psf, "z_um": list(self.depths_um)}
        return {"microscope": microscope, "voxel_um": [None, PIXEL, PIXEL]}

    def error(self, restored, beads):
        """The relative error after smoothing and the best gain. Beads are spread trilinearly."""
        axis = self.side // 2 * PIXEL
        at = (beads[:, :3] + (0, axis, axis) - restored.origin_um) / restored.voxel_um
        z, y, x = (
            np.maximum(1 - np.abs(np.arange(size) - where[:, None]), 0)
            for size, where in zip(restored.volume.shape, at.T, strict=True)
        )
        truth = np.einsum("b,bz,by,bx->zyx", beads[:, 3], z, y, x, optimize=True)
        sigma = np.abs(np.divide(SMOOTHING_UM, restored.voxel_um))
        found, true = (gaussian_filter(v, sigma, output=float) for v in (restored.volume, truth))
        found *= np.vdot(found, true) / np.vdot(found, found)
        return float(np.linalg.norm(found - true) / np.linalg.norm(true))


def double_helix(shape=(48, 51)):
    """Another PSF that encodes depth: two lobes that turn, at three depths."""
    y, x = (np.arange(size) - size // 2 for size in shape)
    turns = [(3.5 * np.sin(angle), 3.5 * np.cos(angle)) for angle in (-0.8, 0, 0.8)]
    return np.array(
        [
            sum(np.exp(-((y[:, None] - s * dy) ** 2 + (x - s * dx) ** 2) / 3) for s in (-1, 1))
            for dy, dx in turns
        ]
    )


def recorded(photons, seed=0, offset=100, stray=2, read_noise=2):
    """A camera's counts."""
    random = np.random.default_rng(seed)
    counts = random.poisson(photons + stray) + random.normal(offset, read_noise, photons.shape)
    return np.rint(counts).astype(np.uint16)


if __name__ == "__main__":  # Writes the PSF of the recipe demo-fourier-light-field.
    counts = recorded(2e5 * Microscope(pitch_px=80.3).psf(), stray=0, read_noise=0)
    tifffile.imwrite(sys.argv[1], counts, compression="zlib")
