"""The references use a Cartesian pupil with its terms written out, and its 2-D FFT."""

import numpy as np
import pytest
from scipy import fft
from scipy.special import jv

import refocal
from refocal.model.geometry import Acquisition
from refocal.optics.views import stack_views
from refocal.optics.zernike import LAST_INDEX, zernike
from refocal_psf import Confocal, SpinningDisk, TwoPhoton, Widefield

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
MIXED = {3: -0.04, 5: 0.07, 7: 0.05, 8: -0.03, 9: 0.04, 12: -0.05}
SIZE, PIXEL, HALF = 512, 0.07, 20
AXIS = fft.fftfreq(SIZE) * SIZE * PIXEL


def mixed_waves(x, y):
    squared = x**2 + y**2
    return (
        6**0.5 * (-0.04 * 2 * x * y + 0.07 * (x**2 - y**2))
        + 8**0.5 * ((0.05 * y - 0.03 * x) * (3 * squared - 2) + 0.04 * (x**3 - 3 * x * y**2))
        - 0.05 * 5**0.5 * (6 * squared**2 - 6 * squared + 1)
    )


def spot(wavelength, focus, depth, wave=0.53, na=1.4, rim=1.0, index=1.33, dipoles=False):
    sy, sx = wavelength * np.array(np.meshgrid(*[fft.fftfreq(SIZE, PIXEL)] * 2, indexing="ij"))
    inside = np.hypot(sy, sx) <= na
    sy, sx = sy[inside], sx[inside]
    s = np.hypot(sy, sx)
    path = depth * np.emath.sqrt(index**2 - s**2) - focus * np.sqrt(1.515**2 - s**2)
    path = path + wave * mixed_waves(sx / na, sy / na)
    waves = np.exp(2j * np.pi * path / wavelength) * np.sqrt(rim ** ((s / na) ** 2))
    parts = [1]
    if dipoles:  # In matched media: two polarisations from each of three dipoles.
        cos, sin, a = np.sqrt(1 - (s / index) ** 2), s / index, np.arctan2(sy, sx)
        radial, tangential = [cos * np.cos(a), cos * np.sin(a), -sin], [-np.sin(a), np.cos(a), 0]
        parts = [
            (p * np.cos(a - turn) - t * np.sin(a - turn)) / np.sqrt(cos)
            for p, t in zip(radial, tangential, strict=True)
            for turn in (0, np.pi / 2)
        ]
    light, pupil = 0, np.zeros((SIZE, SIZE), np.complex64)
    for part in parts:
        pupil[inside] = part * waves
        light = light + np.abs(fft.ifft2(pupil)) ** 2
    return light


def planes(psf, foci, depth):
    y, x = PIXEL * np.mgrid[-HALF:HALF, -HALF:HALF]
    radii, where = np.unique(np.hypot(y, x), return_inverse=True)
    terms = psf.harmonics(foci, depth, radii)[:, :, 0][..., where.reshape(y.shape)]
    return np.einsum("tfyx,tyx->fyx", terms, refocal.harmonic_basis(len(terms), np.arctan2(y, x)))


def assert_agrees(psf, reference):
    """With one gain for both depths."""
    ours, theirs = [], []
    for depth in np.array([[0.0], [6.0]]):
        foci = psf.best_focus_um(depth) + np.array([-0.6, 0, 0.3])
        ours.append(planes(psf, foci, depth))
        whole = np.array([reference(focus, psf.pupil_depth_um(depth)[0]) for focus in foci])
        theirs.append(np.roll(whole, HALF, (1, 2))[:, : 2 * HALF, : 2 * HALF])
    gain = np.vdot(ours, theirs) / np.vdot(theirs, theirs)
    for one, other in zip(ours, theirs, strict=True):
        error = np.linalg.norm(one - gain * other) / np.linalg.norm(one)
        print(f"{error:.4f}")
        assert error < 0.015


def test_widefield():
    assert_agrees(Widefield(**OIL, aberrations={"zernike": MIXED}), lambda *at: spot(0.53, *at))


def test_a_small_dim_pupil_in_another_mountant():
    keys = {"pupil_scale": 0.9, "rim_transmission": 0.4, "effective_sample_index": 1.41}
    assert_agrees(
        Widefield(**OIL, aberrations={"zernike": MIXED, **keys}),
        lambda *at: spot(0.53, *at, na=1.26, rim=0.4, index=1.41),
    )


def test_dipoles():
    psf = Widefield(**OIL | {"sample_index": 1.515}, vectorial=True, aberrations={"zernike": MIXED})
    assert_agrees(psf, lambda *at: spot(0.53, *at, index=1.515, dipoles=True))


def test_confocal():
    hole = np.clip((0.61 * 0.53 / 1.4 - np.hypot(AXIS, AXIS[:, None])) / PIXEL + 0.5, 0, 1)
    assert_agrees(
        Confocal(**OIL, excitation_nm=488, pinhole_au=1, aberrations={"zernike": MIXED}),
        lambda *at: spot(0.488, *at) * fft.irfft2(fft.rfft2(hole) * fft.rfft2(spot(0.53, *at))),
    )


def test_two_photon():
    assert_agrees(
        TwoPhoton(**OIL, excitation_nm=800, aberrations={"zernike": MIXED}),
        lambda *at: spot(0.8, *at, wave=0.8) ** 2,
    )


@pytest.mark.parametrize("terms", [MIXED, {12: 0.08}])
def test_the_intensity_is_the_mean_over_the_azimuth(terms):
    where = np.linspace(-1, 1, 3), np.array([0.0, 2.0]), np.linspace(0, 1, 9)
    keys = OIL | {"aberrations": {"zernike": terms}, "excitation_nm": 488}
    for psf in Widefield(**keys), SpinningDisk(**keys, pinhole_au=1):
        harmonics = psf.harmonics(*where)
        assert psf.is_round == (len(harmonics) == 1) == (terms != MIXED)
        np.testing.assert_allclose(psf.intensity(*where), harmonics[0], rtol=1e-3, atol=1e-6)


def test_the_signs_are_those_of_the_manual():
    zero, foci = np.zeros(1), np.linspace(-1, 1, 21)
    plane = planes(Widefield(**OIL, aberrations={"zernike": {2: 0.3}}), zero, zero)[0]
    assert divmod(plane.argmax(), 2 * HALF) == (HALF, HALF - round(2 * 0.3 * 0.53 / 1.4 / PIXEL))
    axis = Widefield(**OIL, aberrations={"zernike": {4: 0.1}}).intensity(foci, zero, zero)
    assert foci[axis.argmax()] < -0.1


@pytest.mark.parametrize("stated", [1.33, 1.515])
@pytest.mark.parametrize("keys", [{"effective_sample_index": 1.43}, {"pupil_scale": 0.85}])
def test_the_effective_optics_leave_the_specimen_where_it_is(stated, keys):
    nominal, depths = Widefield(**OIL | {"sample_index": stated}), np.array([1.0, 5.0, 20.0, 60.0])
    psf = nominal.but(aberrations=keys)
    np.testing.assert_array_equal(psf.best_focus_um(depths), nominal.best_focus_um(depths))
    sharp = psf.leading_pupil.best_focus_um(psf.pupil_depth_um(depths))
    np.testing.assert_allclose(sharp, nominal.best_focus_um(depths), rtol=0.01, atol=0.15)


def test_the_written_stack_has_the_lopsided_shape_and_its_widths():
    psf = Widefield(**OIL, aberrations={"zernike": MIXED})
    (view,) = stack_views(psf, Acquisition((1, 1, 1), (0.5, PIXEL, PIXEL)), [2])
    z, y, x = np.array(view.values.shape) // 2
    ours = view.values[z - 1 : z + 2, y - HALF : y + HALF, x - HALF : x + HALF]
    foci = psf.best_focus_um(np.array([2.0])) + np.array([-0.5, 0, 0.5])
    theirs = np.array([np.roll(spot(0.53, focus, 2), HALF, (0, 1)) for focus in foci])
    theirs = theirs[:, : 2 * HALF, : 2 * HALF]
    assert np.linalg.norm(ours / ours.sum() * theirs.sum() - theirs) < 0.05 * np.linalg.norm(theirs)

    (round_,), (coma,), (faint,) = (
        stack_views(Widefield(**OIL, aberrations={"zernike": terms}), None)
        for terms in ({}, {8: 0.12}, {8: 1e-4})
    )
    assert faint.widths_um == pytest.approx(round_.widths_um, rel=0.01)
    assert coma.widths_um[1] != pytest.approx(coma.widths_um[2], rel=0.02)


@pytest.mark.parametrize("before", [{}, {"aberrations": "none"}, {"aberrations": {"zernike": {}}}])
def test_one_term_can_be_set(before):
    keys = {"microscope": {"name": "widefield", **OIL, **before}}
    recipe = refocal.load_recipe(keys, ["microscope.aberrations.zernike.5=0.07"])
    assert recipe.microscope.build().aberrations.zernike == {5: 0.07}


def test_the_polynomials_are_orthonormal():
    nodes, weights = np.polynomial.legendre.leggauss(12)
    rho, azimuth = np.sqrt((nodes[:, None] + 1) / 2), np.arange(24) * np.pi / 12
    terms = np.array([zernike(index, rho, azimuth) for index in range(LAST_INDEX + 1)])
    products = np.einsum("ira,jra,r->ij", terms, terms, weights / 48)
    np.testing.assert_allclose(products, np.eye(len(terms)), atol=1e-9)


def test_the_bessel_table():
    x = np.linspace(0, 90, 400)
    np.testing.assert_allclose(refocal.bessel_table(60, x), jv(np.c_[:60], x), atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"zernike": {5: 37}}, "radians or nanometres"),
        ({"zernike": {"coma": 0.1}}, "whole number"),
        ({"zernike": {66: 0.1}}, "65"),
        ({"pupil_scale": 1.2}, "less than or equal to 1"),
        ({5: 0.1}, "go under `zernike`"),
    ],
)
def test_mistakes_are_refused(keys, words):
    recipe = {"microscope": {"name": "widefield", **OIL, "aberrations": keys}}
    with pytest.raises(refocal.RefocalError, match=words) as error:
        refocal.load_recipe(recipe).microscope.build()
    print(error.value)
