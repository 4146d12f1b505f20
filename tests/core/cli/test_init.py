import numpy as np
import pytest
import tifffile
import yaml

from refocal import load_recipe, open_positions, write_volume
from refocal.cli import main

ANSWERS = {
    "input.voxel_um": "[0.5, 0.2, 0.2]",
    "microscope.name": "widefield",
    "microscope.na": 0.75,
    "microscope.immersion_index": "air",
    "microscope.sample_index": "vectashield",
    "microscope.emission_nm": 600,
    "microscope.excitation_nm": 488,
    "microscope.pinhole_au": 1,
}
QUICK = [
    "solver.iterations=2",
    "solver.weight=0.02",
    "input.first_focus_um=0",
    "input.z_direction=into-sample",
]


@pytest.fixture
def init(capsys):
    def printed(*arguments):
        capsys.readouterr()
        assert main(["init", *arguments]) == 0
        out, err = capsys.readouterr()
        return out, err.strip().split(": ")[-1].split(", ")

    return printed


def test_every_sample_runs_once_its_blanks_are_given(data, tmp_path, init, capsys):
    recipe = tmp_path / "elsewhere.yaml"
    for row in yaml.safe_load((data / "formats/MANIFEST.yaml").read_text()):
        path = data / "formats" / row["file"]
        text, blanks = init(path)
        assert "microscope.sample_index" in blanks
        recipe.write_text(text)
        positions = open_positions(path)
        sizes = dict(zip("tczyx", positions[-1].shape, strict=True))
        crop = {axis: [0, min(sizes[axis], 1 if axis == "t" else 8)] for axis in "tzyx"}
        keys = [f"{key}={ANSWERS[key]}" for key in blanks] + QUICK
        keys += [f"input.crop={crop}", f"input.positions=[{len(positions) - 1}]"]
        code = main(["run", recipe, *(word for key in keys for word in ("--set", key))])
        assert code == 0, capsys.readouterr().err
        assert (tmp_path / yaml.safe_load(text)["output"]).is_file()


def test_the_file_fills_the_recipe_and_the_rest_is_blank(data, init):
    text, blanks = init(data / "formats/nd2/cluster.nd2")
    recipe = yaml.safe_load(text)
    assert recipe["input"]["voxel_um"] == [0.5, 0.167809, 0.167809]
    stated = {"name": "confocal", "na": 0.95, "immersion_index": 1}
    assert recipe["microscope"] == stated | {"sample_index": None, "pinhole_au": None}
    assert recipe["channels"] == [
        {"microscope": {"excitation_nm": 488, "emission_nm": 525}},
        {"microscope": {"excitation_nm": 561, "emission_nm": 700}},
    ]
    assert blanks == ["microscope.sample_index", "microscope.pinhole_au"]


def test_what_differs_between_positions_is_left_to_the_file(data, init):
    recipe = yaml.safe_load(init(data / "formats/lif/LeicaLASX_xz-plane_example.lif")[0])
    assert "voxel_um" not in recipe["input"]
    assert "pinhole_au" not in recipe["microscope"]


def test_nothing_is_guessed_for_a_bare_file(tmp_path, init, capsys):
    write_volume(tmp_path / "a.tif", np.ones((4, 8, 8)))
    text, blanks = init(tmp_path / "a.tif")
    assert set(yaml.safe_load(text)["microscope"].values()) == {None}
    assert "input.voxel_um" in blanks
    (tmp_path / "a.yaml").write_text(text)
    assert main(["run", tmp_path / "a.yaml"]) == 2
    assert "microscope.name" in capsys.readouterr().err


def test_a_named_microscope_brings_its_own_keys(tmp_path, init):
    write_volume(tmp_path / "a.tif", np.ones((8, 8)))
    text, blanks = init(tmp_path / "a.tif", "--microscope", "light-field")
    assert {"microscope.lenslet_pitch_um", "operator.z_um"} <= set(blanks)
    assert "z_direction" not in text


def test_channels_keep_their_own_modality(tmp_path, init):
    channels = {
        "Name": ["GFP", "DAPI", "DIC"],
        "AcquisitionMode": ["LaserScanningConfocalMicroscopy", "WideField", "WideField"],
    }
    metadata = {"axes": "CZYX", "Channel": channels}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.ones((3, 5, 8, 8), "u2"), metadata=metadata)
    confocal, widefield, lamp = yaml.safe_load(init(tmp_path / "a.ome.tif")[0])["channels"]
    assert confocal["microscope"].keys() == {"name", "excitation_nm", "emission_nm", "pinhole_au"}
    assert widefield["microscope"] == {"name": "widefield", "emission_nm": None}
    assert lamp == {"action": "copy"}


def test_names_stay_text(tmp_path, init, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "~µ #1: [a] 'b'.tif"
    metadata = {"axes": "CYX", "Labels": ["a\rdevice: gpu", "b\u2028device: gpu"]}
    tifffile.imwrite(name, np.ones((2, 8, 8), "u2"), imagej=True, metadata=metadata)
    (tmp_path / "a.yaml").write_text(init(name)[0], "utf-8")
    recipe = load_recipe("a.yaml")
    assert (recipe.input.path, recipe.device) == (tmp_path / name, "auto")


def test_an_unreadable_file_prints_no_recipe(tmp_path, capsys):
    (tmp_path / "a.nd2").write_text("text")
    assert main(["init", tmp_path / "a.nd2"]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert "a.nd2" in err


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "utf-8"])
def test_a_recipe_saved_from_any_code_page_names_its_file(tmp_path, monkeypatch, encoding):
    image = tmp_path / "0.1µm_細胞_\U00020bb7.tif"
    tifffile.imwrite(image, np.ones((5, 8, 8), np.uint16), imagej=True, metadata={"axes": "ZYX"})
    with (tmp_path / "r.yaml").open("w", encoding=encoding) as redirected:
        monkeypatch.setattr("sys.stdout", redirected)
        assert main(["init", image]) == 0
    keys = yaml.safe_load((tmp_path / "r.yaml").read_bytes())
    assert keys["input"]["path"] == str(image)
    assert image.stem in keys["output"]
