import numpy as np
import pytest
from scipy.special import j1

from refocal import Pupil
from refocal_psf import Widefield

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
OBJECTIVES = {
    "oil into water": OIL,
    "oil into mountant": OIL | {"na": 1.45, "sample_index": 1.47, "emission_nm": 460},
    "water into mountant": OIL | {"na": 1.2, "immersion_index": 1.333, "sample_index": 1.45},
    "air into water": OIL | {"na": 0.75, "immersion_index": 1.0, "emission_nm": 670},
    "wrong oil": OIL | {"design_immersion_index": 1.518, "working_distance_um": 150},
    "wrong coverslip": OIL
    | {"na": 1.2, "immersion_index": 1.33, "coverslip_um": 160, "design_coverslip_um": 170}
    | {"coverslip_index": 1.525, "design_coverslip_index": 1.52},
}


def peer(psf, focus, depth, pixel, count):
    psfmodels = pytest.importorskip("psfmodels")
    return psfmodels.make_psf(
        focus + depth * (1 - psf.immersion_index / psf.sample_index),
        nx=2 * count - 1,
        dxy=pixel,
        pz=depth,
        NA=psf.na,
        wvl=psf.emission_nm / 1000,
        ns=psf.sample_index,
        ni=psf.immersion_index,
        ni0=psf.design_immersion_index or psf.immersion_index,
        tg=psf.coverslip_um,
        tg0=psf.design_coverslip_um or psf.coverslip_um,
        ng=psf.coverslip_index,
        ng0=psf.design_coverslip_index or psf.coverslip_index,
        oversample_factor=1,
        normalize=False,
        model="vectorial" if psf.vectorial else "scalar",
    )[:, count - 1, count - 1 :]


@pytest.mark.parametrize("vectorial", [False, True])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_agrees_with_psfmodels_at_all_depths_with_one_gain(objective, vectorial):
    psf = Widefield(**OBJECTIVES[objective], vectorial=vectorial)
    radii, gain = np.arange(41) * 0.06, None
    for depth in np.array([[0.0], [2.0], [10.0]]):
        focus = psf.best_focus_um(depth) + np.linspace(-2, 2, 9)
        ours = psf.intensity(focus, depth, radii)[:, 0]
        theirs = peer(psf, focus, depth[0], radii[1], len(radii))
        gain = gain or theirs.sum() / ours.sum()
        error = np.linalg.norm(gain * ours - theirs) / np.linalg.norm(theirs)
        print(f"{error:.4f}")
        assert error < 0.02


def test_the_focal_plane_is_airys_pattern_with_unit_light():
    psf, radii = Widefield(**OIL), np.linspace(0.01, 12, 300)
    airy = j1(2 * np.pi * 1.4 / 0.53 * radii) ** 2 / (np.pi * radii**2)
    np.testing.assert_allclose(
        psf.intensity(np.zeros(1), np.zeros(1), radii)[0, 0], airy, atol=1e-4
    )


def test_the_axis_follows_its_closed_form_hundreds_of_micrometres_from_focus():
    psf = Widefield(na=0.5, immersion_index=1, sample_index=1, emission_nm=500)
    focus = np.linspace(-600, 600, 40)
    a, edge = -2j * np.pi / 0.5 * focus, np.sqrt(0.75)
    integral = np.exp(a) * (1 / a - 1 / a**2) - np.exp(a * edge) * (edge / a - 1 / a**2)
    expected = np.abs(integral) ** 2 * 4 * np.pi / (0.5 * 0.5) ** 2
    ours = psf.intensity(focus, np.zeros(1), np.zeros(1))[:, 0, 0]
    np.testing.assert_allclose(ours, expected, rtol=0.01, atol=1e-3 * expected.min())


def test_rays_past_the_critical_angle_are_lost_with_depth():
    psf, radii, depth = Widefield(**OIL), np.arange(3000) * 0.01, np.array([-3.0, 0.0, 2.0])
    light = psf.intensity(np.ones(1), depth, radii)[0] @ radii * 2 * np.pi * 0.01
    expected = [1, 1, (1.33 / 1.4) ** 2]
    np.testing.assert_allclose(light, expected, atol=0.01)
    np.testing.assert_allclose(psf.leading_pupil.light(depth), expected, atol=0.001)


def test_the_glass_side_is_unaberrated():
    psf, radii, focus = Widefield(**OIL), np.linspace(0, 2, 20), np.linspace(-1, 1, 5)
    glass = psf.intensity(focus - 4, np.array([-4.0]), radii)
    np.testing.assert_allclose(glass, psf.intensity(focus, np.zeros(1), radii), atol=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_best_focus_rises_smoothly_and_stays_on_the_axial_peak(objective):
    psf = Widefield(**OBJECTIVES[objective])
    slopes = np.diff(psf.best_focus_um(np.arange(-5, 2000, 0.25))) / 0.25
    assert slopes.min() > 0.3 and slopes.max() < 1.6
    for depth in np.array([[-2.0], [0.0], [2.0], [10.0], [40.0], [150.0]]):
        focus = psf.best_focus_um(depth) + np.linspace(-10, 10, 201)
        axis = psf.intensity(focus, depth, np.zeros(1)).ravel()
        assert axis[100] > 0.9 * axis.max()


def test_the_field_gives_the_intensity_and_diverges_from_beyond_the_focus():
    pupil = Pupil(0.5, 0.5, 1.33, 1.33, 1.515, vectorial=True)
    where = np.zeros(1), np.array([40.0]), np.linspace(0, 8, 200)
    field = pupil.field(*where)
    np.testing.assert_allclose((abs(field) ** 2).sum(axis=0), pupil.intensity(*where), rtol=1e-4)
    phase = np.unwrap(np.angle(field[0, 0, 0]))
    slope = (phase[-1] - phase[100]) / (np.hypot(40, 8) - np.hypot(40, where[2][100]))
    assert slope == pytest.approx(2 * np.pi * 1.33 / 0.5, rel=0.05)


def test_facts_for_planning():
    oil, matched = Widefield(**OIL), Widefield(**OIL | {"sample_index": 1.515})
    assert oil.varies_with_depth and not oil.is_axially_symmetric
    assert matched.is_axially_symmetric and not matched.varies_with_depth
    assert not matched.but(design_coverslip_um=150, coverslip_index=1.53).is_axially_symmetric
    axial = 0.53 / (2 * 1.515 * (1 - np.cos(np.arcsin(1.4 / 1.515))))
    assert oil.nyquist_um() == pytest.approx((axial, 0.53 / 5.6))
    assert matched.describe()["Aberration"] == "none"
