"""The light-field PSF, against a direct simulation and against plane waves."""

import numpy as np
import pytest
from pydantic import ValidationError

import refocal
from light_fields import OPTICS_20X, SMALL_OPTICS, binned, fine_image, fine_sheet
from refocal_psf import LightFieldMicroscope

OIL = SMALL_OPTICS | {"magnification": 60, "na": 1.3, "immersion_index": 1.515}


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def image(optics, z_um, offset, lenslets):
    (values,) = LightFieldMicroscope(**optics).images(z_um, [offset], lenslets)
    return values


@pytest.mark.parametrize(
    ("optics", "z_um"),
    [
        (OPTICS_20X, 25.0),
        (OPTICS_20X, -15.0),
        (SMALL_OPTICS | {"sensor_distance_um": 1000}, 6.0),
        (SMALL_OPTICS | {"lenslet_shape": "round", "fill_factor": 0.9}, -6.0),
    ],
)
def test_an_image_agrees_with_a_direct_simulation(optics, z_um):
    psf = LightFieldMicroscope(**optics)
    n = psf.samples
    # The simulation's samples lie half a step inside the lenslets, three to each of ours.
    y, x = (4 + (np.array([n // 2 + 5, n // 2 - 9]) + 0.5) / n) * psf.lenslet_um
    direct = 9 * fine_image(optics, [(z_um, y, x, 1)], (9, 9), 3 * n, rim=1)[1::3, 1::3]
    ours = image(optics, z_um, (5.5 / n, -8.5 / n), 9)
    assert error(np.roll(ours, (5, -9), (0, 1)), direct) < 0.012


def test_an_emitter_beyond_the_native_plane_throws_its_spots_outwards():
    n = LightFieldMicroscope(**OPTICS_20X).samples
    for z_um, side in (30, 1), (-30, -1):
        row = image(OPTICS_20X, z_um, (0, 0), 9)[9 * n // 2]
        spot = np.argmax(row[5 * n : 6 * n]) / n - 0.5
        # A ray through the next lenslet's centre has the slope pitch / (M^2 z / index).
        assert spot == pytest.approx(side * 2500 * 1.33 / (400 * 30), abs=0.03)


def test_a_sheet_is_the_sum_of_its_emitters():
    sheet = LightFieldMicroscope(**SMALL_OPTICS).sheet()
    direct = fine_sheet(SMALL_OPTICS, 2 * len(sheet))
    # The direct samples lie a quarter of a step to either side of ours.
    direct = binned(np.roll(direct, (1, 1), (0, 1)), 2)
    assert error(sheet, direct) < 0.025


def by_plane_waves(optics, z_um, lenslets, samples):
    """Dipoles or a scalar source, from a sampled pupil with Gibson and Lanni's phase."""
    psf = LightFieldMicroscope(**optics)
    wavelength, ni, ns = psf.emission_nm / 1000, psf.immersion_index, psf.sample_index
    size = 3 * lenslets * samples
    cycles = np.fft.fftfreq(size, 1 / samples)
    sy, sx = np.meshgrid(*[cycles * wavelength / psf.lenslet_um] * 2, indexing="ij")
    s = np.minimum(np.hypot(sy, sx), psf.na)
    rim = np.clip(0.5 + (psf.na - np.hypot(sy, sx)) / sx[0, 1], 0, 1)
    zi, zs, depth = np.sqrt(ni**2 - s**2), np.sqrt(ns**2 - s**2), psf.native_depth_um or 0.0
    (focus,) = psf.pupil(psf.emission_nm, aplanatic=True).best_focus_um(np.array([depth]))
    pupil = rim / np.sqrt(zi) * np.exp(2j * np.pi / wavelength * ((depth + z_um) * zs - focus * zi))
    parts = [1]
    if psf.vectorial:
        cos, sin, tilt = np.cos(np.arctan2(sy, sx)), np.sin(np.arctan2(sy, sx)), zs / ns
        parts = [tilt * cos**2 + sin**2, (tilt - 1) * sin * cos, s / ns * cos]
        parts += [tilt * sin**2 + cos**2, (tilt - 1) * sin * cos, s / ns * sin]
    x = (np.arange(size) / samples + 0.5) % 1 - 0.5
    fresnel = psf.lenslet_pitch_um**2 / (wavelength * psf.lenslet_focal_length_um)
    mask = np.exp(-1j * np.pi * fresnel * (x[:, None] ** 2 + x**2))
    step = np.exp(-1j * np.pi / fresnel * (cycles[:, None] ** 2 + cycles**2))
    waves = (np.fft.ifft2(np.fft.fft2(np.fft.ifft2(pupil * p) * mask) * step) for p in parts)
    light = np.fft.fftshift(sum(abs(wave) ** 2 for wave in waves))
    return (light / light.sum())[size // 3 : -size // 3, size // 3 : -size // 3]


@pytest.mark.parametrize(
    ("optics", "change"),
    [
        (OIL | {"sample_index": 1.515}, {"vectorial": True}),
        (OIL | {"sample_index": 1.44}, {"native_depth_um": 15}),
    ],
)
def test_polarisation_and_depth_agree_with_plane_waves(optics, change):
    ours, without = (image(keys, 0.4, (0, 0), 9) for keys in (optics | change, optics))
    direct, direct_without = (
        by_plane_waves(keys, 0.4, 9, len(ours) // 9) for keys in (optics | change, optics)
    )
    assert error(ours, direct) < 0.02
    assert error(ours - without, direct - direct_without) < 0.1


def test_depth_changes_nothing_where_the_indices_match():
    deep = image(SMALL_OPTICS | {"native_depth_um": 50}, -5, (0.2, 0), 7)
    assert error(deep, image(SMALL_OPTICS, -5, (0.2, 0), 7)) < 1e-3


def test_an_aperture_beyond_the_samples_index_loses_the_rim_of_its_disc():
    psf = LightFieldMicroscope(**OIL | {"na": 1.45, "sample_index": 1.33})
    (values,) = psf.images(1.0, [(0, 0)], 2 * round(psf.reach(1.0)))
    assert 0.7 < values.sum() <= 1


def test_the_band_limit_is_equation_11():
    psf = LightFieldMicroscope(**OPTICS_20X)
    assert psf.band_limit_per_um(-100) == pytest.approx(125 / (0.94 * 0.525 * 20 * 100))
    assert psf.peak_depth_um == pytest.approx(37.2, abs=0.1)
    assert psf.describe()["f-number match"].endswith("matched")
    assert "overlap" in psf.but(na=0.7).describe()["f-number match"]


@pytest.mark.parametrize(
    "slip", [{"lenslet_focal_length_um": 2.5}, {"lenslet_pitch_um": 0.125}, {"magnification": 2}]
)
def test_implausible_optics_are_refused(slip):
    with pytest.raises((ValidationError, refocal.RefocalError), match=next(iter(slip))):
        LightFieldMicroscope(**OPTICS_20X | slip)
