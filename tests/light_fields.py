"""Light-field frames by direct simulation, sharing no code with the product.

Everything is in micrometres on the image side: the Debye integral over angles, a sampled phase
mask, one Fresnel step, and pixels as sums of samples.
"""

from functools import cache

import numpy as np
import scipy.fft
from scipy.ndimage import map_coordinates
from scipy.special import j0

OPTICS_20X = {
    "magnification": 20,
    "na": 0.5,
    "immersion_index": 1.33,
    "sample_index": 1.33,
    "emission_nm": 525,
    "lenslet_pitch_um": 125,
    "lenslet_focal_length_um": 2500,
}
SMALL_OPTICS = OPTICS_20X | {"lenslet_pitch_um": 60, "lenslet_focal_length_um": 1200}
"""Lenslets of 3 um in the specimen, whose PSF is four times as quick to compute."""


@cache
def _debye(na, index, wavelength, z, farthest):
    """Eq. 3 along the radius, with a plane's light summing to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(400)
    alpha, k = np.arcsin(na / index), 2 * np.pi * index / wavelength
    theta, weights = (nodes + 1) * alpha / 2, weights * alpha / 2
    radii = np.arange(0, farthest, wavelength / na / 40)
    rays = weights * np.sqrt(np.cos(theta)) * np.sin(theta) * np.exp(1j * k * z * np.cos(theta))
    field = j0(k * np.outer(radii, np.sin(theta))) @ rays
    return radii, field * k / np.sqrt(2 * np.pi * (1 - np.cos(alpha)))


def fine_image(optics, emitters, lenslets, samples, rim=3):
    """`emitters` has rows of z, y, x in the specimen, from the frame's corner, and counts."""
    pitch, zoom = optics["lenslet_pitch_um"], optics["magnification"]
    wavelength, focal = optics["emission_nm"] / 1000, optics["lenslet_focal_length_um"]
    step = pitch / samples
    y, x = ((np.arange(-rim * samples, (n + rim) * samples) + 0.5) * step for n in lenslets)
    v, u = y[:, None] % pitch - pitch / 2, x % pitch - pitch / 2
    across = (
        np.hypot(v, u) if optics.get("lenslet_shape") == "round" else np.maximum(abs(v), abs(u))
    )
    aperture = np.clip((optics.get("fill_factor", 1) * pitch / 2 - across) / step + 0.5, 0, 1)
    mask = aperture * np.exp(-1j * np.pi / (wavelength * focal) * (v**2 + u**2))
    frequencies = np.fft.fftfreq(len(y), step)[:, None] ** 2 + np.fft.fftfreq(len(x), step) ** 2
    distance = optics.get("sensor_distance_um", focal)
    fresnel = np.exp(-1j * np.pi * wavelength * distance * frequencies).astype(np.complex64)
    farthest = np.hypot(len(y), len(x)) * step / zoom
    image = np.zeros(mask.shape)
    for z, down, along, counts in emitters:
        profile = _debye(optics["na"], optics["sample_index"], wavelength, z, farthest)
        field = np.interp(np.hypot(y[:, None] / zoom - down, x / zoom - along), *profile)
        wave = scipy.fft.ifft2(scipy.fft.fft2((field * mask).astype(np.complex64)) * fresnel)
        image += counts * (step / zoom) ** 2 * np.abs(wave) ** 2
    return image[rim * samples : -rim * samples, rim * samples : -rim * samples]


def binned(image, factor):
    return image.reshape(len(image) // factor, factor, -1, factor).sum(axis=(1, 3))


def fine_sheet(optics, samples, places=8):
    """One lenslet under an even sheet: emitters all over a lenslet, with their images folded."""
    lenslet = optics["lenslet_pitch_um"] / optics["magnification"]
    half = (2 + (np.arange(places // 2) + 0.5) / places) * lenslet
    emitters = [(0.0, y, x, 1 / places**2) for y in half for x in half]
    image = fine_image(optics, emitters, (5, 5), samples, 1)
    quarter = image.reshape(5, samples, 5, samples).sum(axis=(0, 2))
    return quarter + quarter[::-1] + quarter[:, ::-1] + quarter[::-1, ::-1]


def recorded(fine, samples, pitch_px, rotation_deg, shape):
    """What a turned camera records of a fine image, whose middle lies at the camera's middle."""
    y, x = ((np.arange(3 * size) - (3 * size - 1) / 2) / 3 for size in shape)
    cos, sin = np.cos(np.radians(rotation_deg)), np.sin(np.radians(rotation_deg))
    down = (cos * y[:, None] - sin * x) / pitch_px[0] * samples + (fine.shape[0] - 1) / 2
    along = (sin * y[:, None] + cos * x) / pitch_px[1] * samples + (fine.shape[1] - 1) / 2
    values = map_coordinates(fine, [down, along], order=1, mode="grid-wrap")
    return binned(values, 3) * samples**2 / (9 * pitch_px[0] * pitch_px[1])
