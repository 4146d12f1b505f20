import hashlib
import io
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from ome_types import from_tiff
from PIL import Image

import refocal
from refocal.cli import main
from runs import KEYS, OPTICS, assert_same, names, recipe, record, result, save, spots


@pytest.fixture
def cell(tmp_path):
    return save(tmp_path / "cell.tif", spots())


def test_a_run_writes_a_calibrated_volume_a_record_and_a_picture(tmp_path, cell):
    assert main(["run", recipe(tmp_path)]) == 0
    out = tmp_path / "out"
    assert names(out) == ["cell.before-after.png", "cell.ome.tif", "cell.run.yaml"]
    volume, section = result(tmp_path), record(tmp_path)["record"]
    assert (volume.dtype, volume.shape) == (np.float32, (6, 24, 28))
    pixels = from_tiff(out / "cell.ome.tif").images[0].pixels
    sizes = [pixels.physical_size_z, pixels.physical_size_y, pixels.physical_size_x]
    assert sizes == pytest.approx(section["voxel_um"], rel=1e-5)
    assert 0.7 * 0.3 < sizes[0] < 0.88 * 0.3
    digest = hashlib.sha256(cell.read_bytes()).hexdigest()
    assert section["input_hashes"] == {str(cell): f"sha256:{digest}"}
    assert section["iterations"] == 3
    assert section["versions"]["numpy"] == np.__version__
    assert all(word in section["methods"] for word in ("widefield", "na 1.4", "3 iterations"))
    assert np.ptp(Image.open(out / "cell.before-after.png")) > 200


def test_the_command_and_the_api_agree(tmp_path, cell):
    (output,) = refocal.run(recipe(tmp_path))
    restored = refocal.restore(spots(), **KEYS)
    assert_same(restored, tifffile.imread(output.path))
    assert restored.origin_um == pytest.approx(output.record["origin_um"], abs=1e-6)


def test_a_record_repeats_its_run_from_anywhere_after_a_move(tmp_path, monkeypatch):
    first, moved = tmp_path / "first", tmp_path / "moved"
    save(first / "cell.tif", spots())
    assert main(["run", recipe(first, input={"background": "auto"})]) == 0
    volume, keys = result(first), record(first)
    assert ": auto" not in (first / "out/cell.run.yaml").read_text().partition("\nrecord:")[0]
    first.rename(moved)
    (moved / "out/cell.ome.tif").unlink()
    monkeypatch.chdir(tmp_path)
    assert main(["run", "moved/out/cell.run.yaml"]) == 0
    assert_same(result(moved), volume)
    assert record(moved) | {"record": None} == keys | {"record": None}


def test_planes_toward_the_coverslip_keep_their_order(tmp_path):
    geometry = {"first_focus_um": 2.5, "z_direction": "toward-coverslip"}
    backward = refocal.restore(spots()[::-1], **KEYS | geometry)
    forward = refocal.restore(spots(), **KEYS)
    assert_same(backward.volume[::-1], forward)
    assert backward.voxel_um[0] == pytest.approx(-forward.voxel_um[0])


def _symlink(folder):
    (folder / "link.tif").symlink_to("cell.tif")
    return {"output": "link.tif"}


def _hard_link(folder):
    (folder / "link.tif").hardlink_to(folder / "cell.tif")
    return {"output": "link.tif"}


def _linked_folder(folder):
    (folder / "here").symlink_to(".")
    return {"output": "here/cell.tif"}


def _background(folder):
    save(folder / "dark.tif", np.full((24, 28), 10, np.uint16))
    return {"channels": [{"background": "dark.tif"}], "output": "dark.tif"}


def _picture(folder):
    Image.fromarray(np.full((24, 28), 10, np.uint8)).save(folder / "a.before-after.png")
    return {"input": {"background": "a.before-after.png"}, "output": "a.ome.tif"}


def _folder_of_planes(folder):
    (folder / "planes").mkdir()
    for z, plane in enumerate(spots()):
        tifffile.imwrite(folder / "planes" / f"z{z}.tif", plane)
    return {"path": "planes", "output": "planes/new.tif"}


def _another_match(folder):
    save(folder / "cell-2.tif", spots())
    return {"path": "cell*.tif", "output": "{name}.tif"}


@pytest.mark.parametrize(
    "arrange",
    [
        lambda _: {"output": "cell.tif"},
        lambda _: {"output": "absent/../cell.tif"},
        *(_symlink, _hard_link, _linked_folder, _background, _picture),
        *(_folder_of_planes, _another_match),
    ],
)
def test_no_output_replaces_an_input(tmp_path, cell, capsys, arrange):
    path = recipe(tmp_path, **arrange(tmp_path))
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert main(["run", path]) == 2
    assert "is an input of this run" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_a_recipe_with_a_records_name_is_not_replaced(tmp_path, cell, capsys):
    path = recipe(tmp_path, output="a.ome.tif").rename(tmp_path / "a.run.yaml")
    assert main(["run", path]) == 2
    assert "is an input of this run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"path": None}, "input.path: missing"),
        ({"path": "absent.tif"}, "absent.tif"),
        ({"path": "*.nd2"}, "matches no file"),
        ({"input": {"voxel_um": None}}, "input.voxel_um"),
        ({"input": {"crop": {"y": [0, 25]}}}, "input.crop.y"),
        ({"input": {"crop": {"z": [3, 3]}}}, "input.crop.z"),
        ({"input": {"positions": [1]}}, "input.positions"),
        ({"input": {"simulate": {"shape": [4, 8, 8]}}}, "both path and simulate"),
        ({"microscope": {"name": "widefield"}}, "microscope.na"),
        ({"channels": [{}, {}]}, "has 2 entries"),
        ({"channels": [{"action": "skip"}]}, "no channel"),
        ({"output": "out/cell.png"}, "does not name a format"),
        ({"output": "cell.tif/out/cell.tif"}, "cannot write in"),
        ({"output": "/"}, "names no file"),
        ({"input": {"voxel_um": 0.1}}, "square brackets. [focus step, y, x]"),
        ({"memory_gb": 0.01}, "Raise memory_gb"),
        ({"cluster": {"threads": 1}}, "either workers"),
    ],
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_a_mistake_is_named_at_once_and_leaves_no_file(
    tmp_path, cell, capsys, monkeypatch, command, keys, named
):
    monkeypatch.delattr(hashlib, "file_digest")  # Reading all of a large input takes minutes.
    assert main([command, recipe(tmp_path, **keys)]) == 2
    assert named in capsys.readouterr().err
    assert names(tmp_path) == ["cell.tif", "recipe.yaml"]


@pytest.mark.parametrize("name", ["cell.tif", "cell.ome.zarr"])
def test_other_formats_are_written_and_replaced(tmp_path, cell, name):
    for iterations in (1, 3):
        path = recipe(
            tmp_path, output=f"out/{name}", solver={"name": "dv-em", "iterations": iterations}
        )
        (output,) = refocal.run(path)
    assert_same(refocal.read_volume(output.path)[0], refocal.restore(spots(), **KEYS))
    assert len(names(tmp_path / "out")) == 3


def test_a_log_that_lacks_a_names_letters_does_not_stop_the_run(tmp_path, monkeypatch):
    save(tmp_path / "細胞.tif", spots())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["run", recipe(tmp_path, "細胞.tif")]) == 0


def test_without_an_output_the_result_goes_beside_the_recipe(tmp_path, cell):
    (output,) = refocal.run(recipe(tmp_path, output=None))
    assert output.path == tmp_path / "restored/cell.ome.tif"


def test_a_simulation_is_scored_against_its_specimen(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    smaller = ["input.simulate.shape=[32,48,48]", "input.simulate.oversample=1"]
    options = [f"--set={key}" for key in (*smaller, "solver.iterations=20")]
    assert main(["run", "demo", *options]) == 0
    said = capsys.readouterr().out
    assert "times closer" in said
    assert (tmp_path / said.partition("picture")[2].split()[0]).is_file()


def test_check_says_where_each_value_came_from_and_writes_nothing(tmp_path, capsys):
    image = spots()
    image[2, 5:8, 5:8] = 65535
    sizes = {"PhysicalSizeZ": 0.3, "PhysicalSizeY": 0.2, "PhysicalSizeX": 0.2}
    save(tmp_path / "cell.tif", image, Channel={"EmissionWavelength": [610.0]}, **sizes)
    optics = {key: value for key, value in OPTICS.items() if key != "emission_nm"}
    assert main(["check", recipe(tmp_path, input={"voxel_um": None}, microscope=optics)]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "610" in rows["microscope.emission_nm"]
    assert "OME" in rows["microscope.emission_nm"]
    assert "OME" in rows["voxel_um"]
    assert "the recipe" in rows["microscope.na"]
    assert f"xy {0.2 / (0.61 / 4 / 1.4):.2f}" in rows["Nyquist"]
    assert "9 saturated" in rows["saturation"]
    assert {"grid", "memory", "time"} <= rows.keys()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("step", "said"), [(0.30001, "recipe, as in"), (0.31, "recipe, against")])
def test_check_says_whether_the_file_bears_the_recipe_out(tmp_path, capsys, step, said):
    save(tmp_path / "cell.tif", spots(), PhysicalSizeZ=step, PhysicalSizeY=0.1, PhysicalSizeX=0.1)
    assert main(["check", recipe(tmp_path)]) == 0
    assert said in capsys.readouterr().out


def test_a_psf_without_a_calibration_takes_the_inputs_with_one_warning(tmp_path, capsys):
    with tifffile.TiffWriter(tmp_path / "cell.tif", ome=True) as file:
        for seed in (1, 2):
            file.write(spots(seed=seed), metadata={"axes": "ZYX"})
    z, y, x = np.ogrid[-7:8, -10:11, -10:11]
    tifffile.imwrite(tmp_path / "psf.tif", np.exp(-(z**2 + y**2 + x**2) / 4).astype(np.float32))
    assert main(["run", recipe(tmp_path, microscope={"name": "measured", "path": "psf.tif"})]) == 0
    assert "".join(capsys.readouterr()).count("microscope.voxel_um is not given") == 1
    assert record(tmp_path, "cell-position-1")["microscope"]["voxel_um"] == [0.3, 0.1, 0.1]


def test_a_terminal_gets_a_bar_and_a_small_run_loads_nothing_heavy(tmp_path, cell):
    script = "import sys; from refocal.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    terminal, inside = pty.openpty()
    with os.fdopen(terminal, "rb", buffering=0) as screen, os.fdopen(inside, "wb") as stderr:
        done = subprocess.run(
            [sys.executable, "-c", script, "run", recipe(tmp_path)],
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=os.environ | {"TERM": "xterm"},
            text=True,
            check=True,
        )
        assert b"s left" in screen.read(1 << 16)
    heavy = {"pylops", "matplotlib", "numba", "dask", "distributed", "zarr", "scipy.ndimage"}
    assert not heavy & set(done.stdout.split())
