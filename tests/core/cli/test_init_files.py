"""`init` with files besides the image: its output, white and dark frames, others' settings."""

import json

import numpy as np
import pytest
import yaml

from refocal import load_recipe, write_volume
from refocal.cli import main

OLAF = {"M": 20, "NA": 0.5, "n": 1.33, "lensPitch": 125, "fm": 2500, "WaveLength": 0.525}


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("raw", "Radiometry", "dark"):
        write_volume(f"{name}.tif", np.ones((8, 8)))
    write_volume("a-dark-crop.tif", np.ones((4, 4)))


def test_a_written_recipe_moves_with_its_folder_and_is_kept(tmp_path, capsys):
    assert main(["init", "raw.tif", "-o", "r.yaml"]) == 0
    assert yaml.safe_load((tmp_path / "r.yaml").read_text())["input"]["path"] == "./raw.tif"
    (tmp_path / "r.yaml").write_text("edited")
    assert main(["init", "raw.tif", "-o", "r.yaml"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "r.yaml").read_text() == "edited"
    assert main(["init", "raw.tif", "-o", "r.yaml", "--overwrite"]) == 0
    assert load_recipe("r.yaml").input.path == tmp_path / "raw.tif"


def test_frames_beside_the_image_are_offered_but_not_used(tmp_path):
    assert main(["init", "raw.tif", "--microscope", "light-field", "-o", "r.yaml"]) == 0
    assert load_recipe("r.yaml").camera.dark is None
    text = (tmp_path / "r.yaml").read_text()
    keys = yaml.safe_load(text.replace("# dark:", "dark:").replace("# white:", "white:"))
    assert (keys["camera"]["dark"], keys["operator"]["white"]) == ("./dark.tif", "./Radiometry.tif")


def test_real_settings(facility, tmp_path):
    """The values are those that the authors state beside their recordings."""
    for name, expected in [
        ("LFMconfig.yaml", (4, 0.2, 1, 532, 100, 1000)),
        ("metadata.txt", (60, 1.2, 1.35, 593, 100, 2500)),
    ]:
        settings = facility / name
        assert main(["init", "raw.tif", "--settings", settings, "-o", f"{name}.yaml"]) == 0
        psf = load_recipe(f"{name}.yaml").microscope.build()
        lenslets = psf.lenslet_pitch_um, psf.lenslet_focal_length_um
        assert (psf.magnification, psf.na, psf.sample_index, psf.emission_nm, *lenslets) == expected


def test_the_planes_of_napari_lf_change_sign_and_its_frames_are_used(tmp_path, capsys):
    keys = {"objective_magnification": 20, "objective_na": 0.5, "medium_index": 1.33}
    keys |= {"center_wavelength": 525, "ulens_pitch": 125, "ulens_focal_length": 2500}
    keys |= {"supersample": 4, "num_slices": 15, "um_per_slice": 1, "z_center": 10}
    keys |= {"dark_frame_file": "dark.tif", "ulens_profile": "circ"}
    (tmp_path / "metadata.txt").write_text(json.dumps({"calibrate": keys}))
    assert main(["init", "raw.tif", "--settings", "metadata.txt", "--white", "Radiometry.tif"]) == 0
    recipe = yaml.safe_load(capsys.readouterr().out)
    assert recipe["operator"]["z_um"] == {"start": -17, "stop": -3, "step": 1}
    assert recipe["operator"]["white"] == str(tmp_path / "Radiometry.tif")
    assert recipe["camera"]["dark"] == str(tmp_path / "dark.tif")
    assert recipe["microscope"]["lenslet_shape"] == "round"


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"gridType": "hex"}, [], "type hex"),
        ({"plenoptic": 2}, [], "outside the image plane"),
        ({"NA": "high"}, [], "NA is missing, or is no number"),
        ({}, ["--dark", "a-dark-crop.tif"], "4 x 4 pixels"),
        ({}, ["--microscope", "confocal"], "Leave out --microscope"),
        ({}, ["-o", "s.yaml", "--overwrite"], "an input of this command"),
        ({}, ["-o", "restored.tif"], "Name a file in .yaml"),
    ],
)
def test_a_mistake_is_named(tmp_path, capsys, changes, options, cause):
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(OLAF | changes))
    assert main(["init", "raw.tif", "--settings", "s.yaml", *options]) == 2
    assert cause in capsys.readouterr().err
