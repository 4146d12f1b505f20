"""The references use a Cartesian pupil, its 2-D FFT, and pinholes drawn pixel by pixel."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import fft

from refocal_psf import Confocal, SpinningDisk, TwoPhoton, Widefield

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
SIZE, PIXEL = 1024, 0.05
AXIS = fft.fftfreq(SIZE) * SIZE * PIXEL
RADIUS = np.hypot(AXIS, AXIS[:, None])
AIRY = 1.22 * 0.53 / 1.4


def spot(wavelength, focus, depth):
    frequency = fft.fftfreq(SIZE, PIXEL)
    s = wavelength * np.hypot(frequency, frequency[:, None])
    inside = s <= 1.4
    path = depth * np.emath.sqrt(1.33**2 - s[inside] ** 2)
    path -= focus * np.sqrt(1.515**2 - s[inside] ** 2)
    pupil = np.zeros((SIZE, SIZE), np.complex64)
    pupil[inside] = np.exp(2j * np.pi * path / wavelength)
    return np.abs(fft.ifft2(pupil)) ** 2


def through(mask, image):
    return fft.irfft2(fft.rfft2(mask.astype(np.float32)) * fft.rfft2(image))


def hole(diameter, distance=RADIUS):
    return np.clip((diameter / 2 - distance) / PIXEL + 0.5, 0, 1)


def assert_agrees(psf, reference):
    """With no free gain: both sides scale the coverslip's focal plane to 1."""
    unit = reference(0, 0).sum() * PIXEL**2
    for depth in np.array([[0.0], [2.0], [10.0]]):
        foci = psf.best_focus_um(depth) + np.linspace(-1, 1, 5)
        theirs = np.array([reference(focus, depth[0])[0, :40] for focus in foci]) / unit
        ours = psf.intensity(foci, depth, AXIS[:40])[:, 0]
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        print(f"{error:.4f}")
        assert error < 0.02


@pytest.mark.parametrize("pinhole_au", [0.5, 1, 3])
def test_confocal(pinhole_au):
    mask = hole(pinhole_au * AIRY)
    assert_agrees(
        Confocal(**OIL, excitation_nm=488, pinhole_au=pinhole_au),
        lambda *at: spot(0.488, *at) * through(mask, spot(0.53, *at)),
    )


def test_two_photon():
    assert_agrees(TwoPhoton(**OIL, excitation_nm=800), lambda *at: spot(0.8, *at) ** 2)


def test_spinning_disk_and_its_crosstalk():
    # A lattice that is within 1% of hexagonal, and tiles the field.
    across, down = SIZE * PIXEL / 21, SIZE * PIXEL / 12
    x, y = (abs((AXIS + period / 2) % period - period / 2) for period in (across, down))
    distance = np.minimum(np.hypot(x, y[:, None]), np.hypot(x - across / 2, y[:, None] - down / 2))
    mask, spacing = hole(AIRY, distance), np.sqrt(across * down / 3**0.5)
    psf = SpinningDisk(**OIL, excitation_nm=488, pinhole_au=1, pinhole_spacing=spacing / AIRY)

    def reference(*at):
        return spot(0.53, *at) * through(mask, spot(0.488, *at))

    assert_agrees(psf, reference)
    foci, radii = np.array([1.0, 2.0, 4.0]), np.arange(600) * 0.02
    haze = psf.intensity(foci, np.zeros(1), radii)[:, 0] @ radii * 2 * np.pi * 0.02
    expected = np.array([reference(focus, 0).sum() for focus in foci]) / reference(0, 0).sum()
    np.testing.assert_allclose(haze, expected, rtol=0.05)


@pytest.mark.parametrize("vectorial", [False, True])
def test_a_closed_pinhole_multiplies_the_two_foci_and_an_open_one_leaves_the_lasers(vectorial):
    where = np.linspace(-0.5, 0.5, 5), np.zeros(1), np.linspace(0, 1, 30)
    optics = OIL | {"vectorial": vectorial}
    laser = Widefield(**optics | {"emission_nm": 488}).intensity(*where)
    for pinhole_au, expected in (0.01, laser * Widefield(**optics).intensity(*where)), (25, laser):
        ours = Confocal(**optics, excitation_nm=488, pinhole_au=pinhole_au).intensity(*where)
        np.testing.assert_allclose(ours / ours.max(), expected / expected.max(), atol=0.002)


def test_an_aberration_of_the_design_costs_light():
    ideal = TwoPhoton(**OIL, excitation_nm=800)
    wrong = ideal.but(design_immersion_index=1.525, working_distance_um=150)
    zero, radii = np.zeros(1), np.arange(400) * 0.01
    for psf, (least, most) in (ideal, (0.99, 1.01)), (wrong, (0.05, 0.8)):
        plane = psf.intensity(psf.best_focus_um(zero), zero, radii)[0, 0]
        assert least < plane @ radii * 2 * np.pi * 0.01 < most


def test_wavelengths_in_the_wrong_order_are_refused():
    with pytest.raises(ValidationError, match="Swap them"):
        Confocal(**OIL, excitation_nm=561, pinhole_au=1)
    with pytest.raises(ValidationError, match="such as 920"):
        TwoPhoton(**OIL, excitation_nm=488)
