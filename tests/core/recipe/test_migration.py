"""Recipes and records that version 0.1.0 wrote, against the volumes that it gave."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml

import refocal

STORED = Path(__file__).parent / "format-1"
NAMES = sorted(recipe.stem for recipe in STORED.glob("*.yaml"))
TOLERANCE = 1e-4
"""Of the volume's norm. FFT plans, and so the last bits, differ between runs."""


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED, tmp_path / "project")


def assert_repeats(record, output, name):
    refocal.run(record, [f"output={output}"])
    volume, old = tifffile.imread(output), tifffile.imread(STORED / f"results/{name}.ome.tif")
    assert volume.shape == old.shape
    assert np.linalg.norm(volume - old) <= TOLERANCE * np.linalg.norm(old)


@pytest.mark.parametrize("name", NAMES)
def test_a_record_repeats_and_so_does_its_new_record(project, name, caplog):
    assert_repeats(project / f"results/{name}.run.yaml", project / "second.ome.tif", name)
    assert caplog.text.count("is migrated") == 1
    assert yaml.safe_load((project / "second.run.yaml").read_text("utf-8"))["version"] == 2
    assert_repeats(project / "second.run.yaml", project / "third.ome.tif", name)
    assert caplog.text.count("is migrated") == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_gets_the_new_defaults(name, caplog):
    recipe = refocal.load_recipe(STORED / f"{name}.yaml")
    assert (recipe.version, recipe.input.deltavision_rows) == (2, "upright")
    assert not caplog.text


def test_a_recipe_with_mirrored_rows_gives_the_old_volume_turned_over(project):
    """Of 40 rows, [2, 26] become [14, 38], and row 9 becomes 30."""
    output = project / "upright.ome.tif"
    changes = ["input.crop.y=[14,38]", "camera.hot_pixels=[[30,20]]", f"output={output}"]
    refocal.run(project / "deltavision-crop.yaml", [*changes, "solver.name=dv-em"])
    old = tifffile.imread(STORED / "results/deltavision-crop.ome.tif")
    volume = tifffile.imread(output)
    assert np.corrcoef(volume[:, ::-1].ravel(), old.ravel())[0, 1] > 0.9
    assert np.corrcoef(volume.ravel(), old.ravel())[0, 1] < 0.5


def test_upright_psf_and_camera_images_fit_an_upright_input(project):
    output = project / "upright.ome.tif"
    upright = [
        f"{section}.deltavision_rows=upright" for section in ("input", "camera", "microscope")
    ]
    changes = ["input.crop.y=[22,38]", "camera.hot_pixels=[[30,20]]", f"output={output}"]
    refocal.run(project / "results/deltavision-calibrated.run.yaml", upright + changes)
    old = tifffile.imread(STORED / "results/deltavision-calibrated.ome.tif")
    assert np.linalg.norm(tifffile.imread(output)[:, ::-1] - old) < 0.01 * np.linalg.norm(old)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"microscope": "widefield"},
        {"microscope": {"name": "confocal"}, "channels": [{"microscope": {"name": "widefield"}}]},
        {"microscope": {"name": "measured"}, "channels": [{"microscope": {"name": "widefield"}}]},
    ],
)
def test_a_record_that_names_no_aberrations_has_none(keys):
    record = refocal.load_recipe(keys | {"version": 2, "record": {"jobs": 1}})
    assert record.channel(0).microscope.keys["aberrations"] == "none"
    assert "aberrations" not in refocal.load_recipe(keys).channel(0).microscope.keys


def test_a_record_that_names_no_method_has_the_earlier_ones():
    keys = {"version": 2, "solver": {"name": "map"}, "operator": {"name": "strata"}}
    recipe, record = refocal.load_recipe(keys), refocal.load_recipe(keys | {"record": {"jobs": 1}})
    assert [each.build_solver().deflate for each in (recipe, record)] == ["auto", False]
    assert [each.operator.keys.get("even_rings") for each in (recipe, record)] == [None, True]


def test_an_earlier_record_keeps_the_whole_of_a_measured_psf():
    z, y, x = np.ogrid[-10:11, -35:36, -35:36]
    stack = np.random.default_rng(0).poisson(100 + 5000 * np.exp(-(z**2 + y**2 + x**2) / 3))
    keys = {"version": 2, "microscope": {"name": "measured", "path": "psf.tif"}}
    recipe, record = refocal.load_recipe(keys), refocal.load_recipe(keys | {"record": {"jobs": 1}})
    psfs = (
        each.microscope.build().but(path=stack, voxel_um=(1, 1, 1)) for each in (recipe, record)
    )
    trimmed, whole = (psf.stacks((1, 1, 1))[0] for psf in psfs)
    assert max(trimmed.shape) < 20
    assert whole.shape == stack.shape


def test_a_key_that_is_set_wins_over_the_migration():
    record = STORED / "results/deltavision-crop.run.yaml"
    assert refocal.load_recipe(record).input.deltavision_rows == "stored"
    changed = refocal.load_recipe(record, ["input.deltavision_rows=upright"])
    assert changed.input.deltavision_rows == "upright"
