"""The papers' claims, from the bundled recipes cut down to a few seconds each."""

import numpy as np
import pytest

import refocal
from problems import ONE
from refocal_recipes.figures.strata_model import asymmetry
from refocal_recipes.figures.strata_restoration import visibility
from refocal_recipes.figures.usaf import cut_off
from refocal_solvers import DepthVariantEm

COARSE_XZ = ["input.simulate.shape=[56,1,48]", "input.voxel_um=[0.12,0.12,0.12]"]
SMALL_LENSLETS = ["microscope.lenslet_pitch_um=60", "operator.pixels_per_lenslet=9"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *overrides):
        report = refocal.compare(name, overrides)
        assert all((tmp_path / name / f"{figure.name}.png").exists() for figure in report.figures)
        measures = {key: value for each in report.figures for key, value in each.measures.items()}
        return measures, {each.label: each.final for each in report.comparison.outcomes}

    return run


def test_the_measures_follow_their_definitions():
    z = np.arange(200.0)
    assert asymmetry(np.exp(-(((z - 90.3) / 12) ** 2))) < 0.002
    assert asymmetry(np.exp(-(((z - 90) / 12) ** 2)) + 0.3 * (abs(z - 130) < 15)) > 0.2
    section = np.repeat([4.0, 1, 2], 3)[:, None] * np.ones(5)
    assert visibility(section, np.arange(9), (1, 7)) == (3 - 1) / (3 + 1)
    assert cut_off(np.array([10, 20, 30, 40]), np.array([0.9, 0.15, 0.05, 0.3])) == pytest.approx(
        25
    )


def test_a_sphere_looks_less_symmetric_the_deeper_it_lies(run):
    found, _ = run("preza-spheres", "input.simulate.shape=[64,16,16]", "input.first_focus_um=-1.5")
    top, middle, deep = (value for key, value in found.items() if key.startswith("Axial"))
    assert 5 * top < middle < deep


def test_the_bead_is_asymmetric_only_under_a_mismatch(run):
    smaller = ["input.simulate.shape=[52,32,32]", "input.voxel_um=[0.3,0.2,0.2]"]
    found, _ = run("preza-bead", *smaller, "input.simulate.oversample=1")
    assert found["Axial asymmetry, mismatched"] > 10 * found["Axial asymmetry, matched"]


def test_acceleration_matches_5000_iterations_on_the_annulus_in_125_and_keeps_gaining():
    # At full size, as a coarser annulus converges too soon to show a swing of the momentum.
    recipe = refocal.load_recipe("preza-annulus")
    made, psf = refocal.simulate(recipe), recipe.microscope.build()
    imaging = recipe.build_operator(psf).imaging(psf, made.acquisition, made.grid, refocal.cpu())
    problem = refocal.Problem.of(imaging, refocal.Measurement(made.image[None], 0 * ONE, ONE))

    def divergence(count, accelerate=True):
        solver = DepthVariantEm(iterations=count, accelerate=accelerate)
        return refocal.i_divergence(refocal.solve(problem, solver).volumes[0], made.truth())

    # Four times the plain count takes twice the accelerated one: 250 for the paper's 20,000.
    assert divergence(250) < divergence(180) < divergence(125) <= divergence(5000, False)


def test_only_dv_em_keeps_nearing_the_annulus(run):
    found, _ = run(
        "preza-annulus",
        *COARSE_XZ,
        "solver.iterations=1000",
        "compare.0.solver.iterations=1000",
        "compare.3.solver.iterations=60",
    )
    assert found["DV-EM: iteration of the least"] == 1000
    assert found["SI-EM 0 um: iteration of the least"] < 700
    for rival in "SI-EM 0 um", "SI-EM 1.2 um":
        assert found["DV-EM: last I-divergence"] < 0.7 * found[f"{rival}: last I-divergence"]
    # Momentum takes the square root of the count, so this is the pace of 250 for 20,000.
    assert found["accelerated: iterations to match DV-EM"] <= 250 * (1000 / 20_000) ** 0.5


def test_dv_em_resolves_the_discs_where_they_are(run):
    smaller = ["input.simulate.shape=[80,1,48]", "input.first_focus_um=-1.6"]
    found, final = run(
        "preza-discs", *smaller, "solver.iterations=400", "compare.2.solver.iterations=100"
    )
    peaks = [value for key, value in found.items() if key.startswith("DV-EM: depth")]
    assert peaks == pytest.approx([0.18, 1.04], abs=0.06)
    assert final["DV-EM"]["visibility"] > 0.9
    assert final["DV-EM"]["i_divergence"] < 0.7 * final["SI-EM 0 um"]["i_divergence"]


def test_more_strata_give_a_better_model_and_a_better_restoration(run):
    found, final = run("preza-strata", *COARSE_XZ)
    errors = [found[f"Model's error, {count} strata"] for count in (2, 4, 8)]
    assert errors[0] > 2.5 * errors[1] > 2.5**2 * errors[2]
    assert final["8 strata"]["smoothed_error"] < 0.5 * final["1 stratum"]["smoothed_error"]


def test_the_light_field_resolves_what_eq_11_says_except_at_the_native_plane(run):
    found, _ = run(
        "broxton-usaf-20x",
        *SMALL_LENSLETS,
        "microscope.lenslet_focal_length_um=1200",
        "input.simulate.shape=[1,405,405]",
        "input.simulate.specimen.groups=[7,8,9]",
        "input.simulate.operator.supersample=10",
        "operator.supersample=8",
        "figures.0.z_um=[20]",
        "figures.0.shown_um=[0,-15]",
    )
    assert found["deconvolution: cut-off / Eq. 11, least"] > 0.85
    assert found["deconvolution: cut-off / Eq. 11, greatest"] < 1.3
    defocused = found["deconvolution: cut-off at -15 um (lp/mm)"]
    assert defocused > 1.2 * found["deconvolution: cut-off at 0 um (lp/mm)"]
    assert defocused > 2 * found["refocusing: cut-off at -15 um (lp/mm)"] > 0
    assert found["widefield: cut-off at -15 um (lp/mm)"] == 0


def test_the_target_is_measured_on_each_entrys_own_voxels(run):
    found, _ = run(
        "broxton-usaf-20x",
        *SMALL_LENSLETS,
        "microscope.lenslet_focal_length_um=1200",
        "input.simulate.shape=[1,243,243]",
        "input.simulate.specimen.groups=[8]",
        "input.simulate.operator.supersample=8",
        "operator.supersample=6",
        "compare.0={label: coarse, operator: {supersample: 1}, solver: {iterations: 30}}",
        "figures.0.z_um=[-15]",
        "figures.0.shown_um=[-15]",
    )
    coarse, fine = (found[f"{it}: best cut-off (lp/mm)"] for it in ("coarse", "deconvolution"))
    assert coarse < 256 < fine


def test_deconvolution_shows_a_grain_better_than_refocusing_does(run):
    found, _ = run(
        "broxton-pollen",
        *SMALL_LENSLETS,
        "microscope.lenslet_focal_length_um=1200",
        "input.simulate.shape=[1,99,99]",
        "input.simulate.specimen.diameter_um=7",
        "input.simulate.operator={supersample: 5}",
        "operator.supersample=4",
        "operator.z_um={start: -3, stop: 3, step: 1}",
        "figures.0.z_um=[0,1]",
    )
    paper = "as in the paper: correlation with the truth"
    assert (
        found[f"{paper}, volume"] > found["refocusing: correlation with the truth, volume"] + 0.15
    )
    assert found[f"{paper}, z = 1 um"] > found[f"{paper}, z = 0 um"]
