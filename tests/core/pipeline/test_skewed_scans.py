"""Whole runs on light-sheet stacks that an independent simulation made."""

import numpy as np
import pytest
import yaml
from scipy import ndimage

import refocal
from light_sheets import SHEET, VOXEL_UM, beads, noisy, scanned
from refocal import Canvas, RefocalError
from refocal.camera.flyback import is_flyback
from refocal.cli import main
from refocal.estimation.samples import sample
from refocal.estimation.stage import estimate
from refocal.estimation.survey import with_camera
from refocal.pipeline.execute import execute
from refocal.pipeline.parts import PartsInMemory
from refocal.pipeline.plan import Resources, make_plan
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.resolve import resolve
from refocal.pipeline.source import sources
from refocal.pipeline.workers import Workers
from refocal_psf import Measured
from runs import assert_same, record, result, save

SKEW = {"angle_deg": 31.5, "along": "x"}
SHAPE = 24, 24, 44
STATED = SHEET | {"aberrations": "none"}
SCAN = {"voxel_um": list(VOXEL_UM), "skew": SKEW, "background": 10}
KEYS = SCAN | {"microscope": STATED, "solver": {"name": "dv-em", "iterations": 25}}


@pytest.fixture(scope="module")
def emitters():
    return beads(5, SHAPE, SKEW)


@pytest.fixture(scope="module")
def image(emitters):
    return noisy(scanned(emitters, SHAPE, SKEW))


@pytest.fixture(scope="module")
def restored(image):
    return refocal.restore(image, **KEYS)


def error(found, emitters):
    canvas = Canvas.regular(found.origin_um, found.voxel_um, found.volume.shape)
    truth = canvas.add_points(emitters[:, :3], emitters[:, 3]).volume
    return refocal.smoothed_error(found.volume, truth, found.voxel_um)


def centre_um(found):
    return found.origin_um + np.multiply(ndimage.center_of_mass(found.volume), found.voxel_um)


def recipe(folder, image, **keys):
    save(folder / "cell.tif", image)
    given = {"input": {"path": "cell.tif", **SCAN}, "output": "out/cell.ome.tif"}
    given |= {"microscope": STATED, "solver": {"name": "dv-em", "iterations": 3}}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(given | keys))
    return folder / "recipe.yaml"


def test_the_default_solver_puts_beads_in_their_places(image, emitters):
    found = refocal.restore(image, microscope=STATED, **SCAN)
    assert found.origin_um == (0, 0, 0)
    assert found.voxel_um == pytest.approx((0.3 * np.sin(np.radians(31.5)), 0.104, 0.104))
    assert error(found, emitters) < 0.1
    assert found.volume.sum() == pytest.approx(emitters[:, 3].sum(), 0.05)
    assert not found.volume[0, :, SHAPE[2] :].any(), "nothing is made up where nothing was seen"
    assert found.predicted.shape == SHAPE


def test_a_scan_back_along_y_and_a_crop_keep_their_places():
    skew, shape = {"angle_deg": 140, "along": "y"}, (24, 40, 20)
    emitters = beads(4, shape, skew)
    keys = KEYS | {"skew": skew, "crop": {"z": [2, 24], "y": [3, 40]}, "first_focus_um": 2}
    found = refocal.restore(noisy(scanned(emitters, shape, skew)), **keys)
    assert error(found, emitters + np.array([2, 0, 0, 0])) < 0.1


def test_aberrations_are_fitted_in_a_skewed_scan():
    shape = 28, 36, 72
    image = noisy(scanned(beads(14, shape, SKEW), shape, SKEW, astigmatism=0.07))
    found = refocal.restore(image, **KEYS | {"microscope": SHEET, "solver": "back-projection"})
    assert found.microscopes[0].aberrations.zernike[5] == pytest.approx(0.07, abs=0.015)


@pytest.mark.parametrize("skew", [None, SKEW], ids=["along the axis", "along the skew"])
def test_beads_serve_however_they_were_scanned(image, emitters, skew):
    shape, voxel = ((25, 31, 65), VOXEL_UM) if skew else ((31, 31, 31), (0.12, 0.104, 0.104))
    middle = np.array([1.85, 1.6, 6.4 if skew else 1.55, 2e5])
    stack = noisy(scanned([middle], shape, skew, voxel), 100)
    microscope = {"name": "measured", "path": stack, "voxel_um": voxel}
    if skew:
        with pytest.raises(RefocalError, match=r"microscope\.skew: missing, but the beads lean"):
            refocal.restore(image, **KEYS | {"microscope": microscope})
        microscope["skew"] = skew
    assert error(refocal.restore(image, **KEYS | {"microscope": microscope}), emitters) < 0.1


def test_skewed_beads_at_the_edge_or_saturated_are_left_out():
    shape = 25, 70, 60
    rows = [(1.8, 1.2, 6.0, 4e4), (2.0, 3.6, 3.4, 4e4), (1.9, 6.0, 6.3, 4e5), (1.9, 3.6, 7.6, 4e4)]
    stack = np.minimum(noisy(scanned(np.array(rows), shape, SKEW), 100), 8191)
    verdicts = Measured(path=stack, voxel_um=VOXEL_UM, skew=SKEW).describe()["Beads"]
    assert all(each in verdicts for each in ("2 used", "1 saturated", "1 at an edge"))


def test_the_coverslips_frame_has_the_same_light_in_the_turned_place(image, restored):
    level = refocal.restore(image, operator={"result_frame": "coverslip"}, **KEYS)
    (z, y, x), angle = centre_um(restored), np.radians(31.5)
    turned = z * np.cos(angle) - x * np.sin(angle), y, z * np.sin(angle) + x * np.cos(angle)
    assert centre_um(level) == pytest.approx(turned, abs=0.02)
    assert level.volume.sum() == pytest.approx(restored.volume.sum(), 0.02)
    assert level.voxel_um == pytest.approx([0.104] * 3)


@pytest.mark.parametrize("skew", [SKEW, {"angle_deg": -120, "along": "y"}], ids=["x", "y"])
def test_turning_needs_only_a_band_of_columns(skew):
    keys = {"input": SCAN | {"skew": skew, "simulate": {"shape": [6, 9, 11], "oversample": 1}}}
    keys |= {"microscope": STATED, "operator": {"result_frame": "coverslip"}}
    turning = refocal.simulate(refocal.load_recipe(keys)).postprocessor
    solved = np.random.default_rng(0).random((6, 9, 11), np.float32)
    assert_same(list(turning.planes(solved.__getitem__, 1)), turning.apply(solved))
    assert turning.apply(solved).sum() == pytest.approx(solved.sum(), 0.1)


def test_tiles_give_what_the_whole_field_does(tmp_path):
    shape = 16, 12, 150
    image = noisy(scanned(beads(8, shape, SKEW), shape, SKEW))
    keys = refocal.load_recipe(recipe(tmp_path, image, solver=KEYS["solver"]))
    setup, volumes = estimate(resolve(keys, sources(keys)[0][0]), Workers(Resources())), []
    for columns in 1, 2:
        plan, parts = make_plan(setup, Resources(layout=(1, columns, 0))), PartsInMemory()
        assert len(plan.tiles) == columns
        execute(plan, parts, Workers(plan.resources), Reporter())
        volumes.append(parts.array(plan)[0, 0])
    assert refocal.smoothed_error(*volumes, setup.voxel_um) < 0.02


def test_a_sparse_scan_gains_no_light_from_its_background(image, restored):
    found = refocal.restore(image, **KEYS | {"background": "auto"})
    assert found.volume.sum() == pytest.approx(restored.volume.sum(), 0.1)


@pytest.mark.parametrize(("lit", "first"), [(3, 0), (30, 8)])
def test_samples_skip_the_start_unless_the_specimen_is_there(tmp_path, lit, first):
    counts = np.zeros((48, 16, 16))
    counts[lit, 6:9, 6:9] = 500
    keys = refocal.load_recipe(recipe(tmp_path, noisy(counts)))
    setup = resolve(keys, sources(keys)[0][0])
    assert sample(setup, with_camera(setup, setup.channels[0])).planes == slice(first, 48)


def test_a_copied_channel_is_deskewed_with_the_others(image, emitters):
    both = refocal.restore(np.stack([image, image]), channels=[{}, {"action": "copy"}], **KEYS)
    own, copy = both.volume
    assert copy.sum() == image.sum()
    peak = np.unravel_index(copy.argmax(), copy.shape)
    assert own[*(slice(at - 1, at + 2) for at in peak)].sum() > 0.7 * emitters[:, 3].max()
    assert np.array_equal(both.predicted[1], image)


def test_a_result_can_be_a_start(image, restored):
    keys = KEYS | {"solver": {"name": "dv-em", "iterations": 1}}
    again = refocal.restore(image, start=restored.volume, **keys)
    assert refocal.relative_error(again.volume, restored.volume) < 0.1


def test_a_record_repeats_a_scan_without_its_flyback_plane(tmp_path):
    glow = scanned([(0.3, 1.2, x, 3000) for x in np.arange(1, 4, 0.2)], (8, 24, 44), SKEW)
    image = noisy(glow)
    (first,) = refocal.run(recipe(tmp_path / "a", image))
    assert record(tmp_path / "a")["camera"]["stray_planes"] == []
    image[0] = noisy(0 * glow[0])
    refocal.run(recipe(tmp_path, image))
    keys, volume = record(tmp_path), result(tmp_path)
    assert (keys["camera"]["stray_planes"], keys["input"]["skew"]) == ([0], SKEW)
    assert keys["record"]["shape"] == first.record["shape"]
    refocal.run(tmp_path / "out/cell.run.yaml", ["output=" + str(tmp_path / "out/b.ome.tif")])
    assert_same(result(tmp_path, "b"), volume)


def test_a_flyback_plane_shows_though_the_stage_swings_after_it():
    y, x = np.ogrid[:48, :96]
    cell = np.array(
        [300 * np.exp(-((y - 24) ** 2 + (x - at) ** 2) / 200) for at in (60, 50, 40, 45)]
    )
    assert not is_flyback(noisy(cell))
    cell[0] /= 10
    assert is_flyback(noisy(cell))


def test_refocals_own_simulation_agrees_with_the_independent_one():
    spheres = {"name": "spheres", "centres_um": [[1.1, 0.1, -0.2]], "diameter_um": 0.1}
    simulation = {"specimen": spheres, "shape": [14, 20, 40], "noise": False}
    keys = {"input": SCAN | {"simulate": simulation}, "microscope": STATED}
    simulated = refocal.simulate(refocal.load_recipe(keys))
    truth, grid = simulated.truth(), simulated.grid
    emitter = [*simulated.view.axis_um + spheres["centres_um"][0], truth.sum()]
    drawn = grid.origin_um + np.multiply(ndimage.center_of_mass(truth), grid.voxel_um)
    assert drawn == pytest.approx(emitter[:3], abs=0.04)
    assert refocal.relative_error(simulated.image, scanned([emitter], (14, 20, 40), SKEW)) < 0.15


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["input.skew.angle_deg=0"], "input.skew.angle_deg: 0 is not the angle of a scan"),
        (["input.skew.angle_deg=0.55"], "Is it in radians?"),
        (["input.skew.along=z"], "input.skew.along"),
        (["input.skew.angle_deg=-30", "input.z_direction=into-sample"], "with a negative"),
        (["input.skew=none", "operator.result_frame=coverslip"], "only a skewed scan"),
        (["microscope.sheet_fwhm_um=1200"], "microscope.sheet_fwhm_um"),
        (["microscope.sheet_offset_um=300"], "leaves the focal plane dark"),
        (["input.alignment=[{shift_um: [0, 0, 0.1]}]"], "but not a skewed scan"),
        (["camera.stray_planes=[24]"], "has the planes 0 to 23"),
    ],
)
def test_mistakes_are_refused(tmp_path, capsys, image, overrides, message):
    options = [word for each in overrides for word in ("--set", each)]
    assert main(["run", str(recipe(tmp_path, image)), *options]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_an_operator_without_a_model_of_the_skew_is_refused(monkeypatch, image):
    monkeypatch.setattr("refocal_operators.Strata.takes_skew", False)
    with pytest.raises(RefocalError, match="has no model of a skewed scan"):
        refocal.restore(image, **KEYS)
