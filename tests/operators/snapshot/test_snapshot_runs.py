"""Whole restorations of frames from a simulation that shares no code with refocal."""

import numpy as np
import pytest
import tifffile
import yaml
from scipy.signal import fftconvolve

import refocal
from fourier_optics import PIXEL, Microscope, double_helix, recorded
from refocal.cli import main
from runs import assert_same, record, result

SMALL = {"pitch_px": 44.3, "depths_um": (-6, -4, -2, 0, 2, 4, 6)}
QUICK = {"name": "rl", "iterations": 5}


@pytest.mark.parametrize(
    ("layout", "psf_photons", "photons"), [("seven", 3e4, 1e4), ("three", 3e5, 3e5)]
)
def test_beads_come_back_in_their_places(layout, psf_photons, photons):
    microscope = Microscope(layout, **SMALL)
    beads, psf = microscope.beads(6), recorded(psf_photons * microscope.psf(), seed=1)
    frame = recorded(photons * microscope.frame(beads))
    found = refocal.restore(frame, **microscope.keys(psf))
    assert found.volume.shape == (7, 44, 44)
    assert microscope.error(found, beads) < 0.1
    assert found.volume.sum() == pytest.approx(photons * beads[:, 3].sum(), rel=0.1)


@pytest.fixture(scope="module")
def scene():
    microscope = Microscope("four", 30.2, depths_um=(4, 0, -4))
    frames = [recorded(2e4 * microscope.frame(microscope.beads(3, seed))) for seed in range(5)]
    return microscope, recorded(1e5 * microscope.psf()), np.array(frames)


def test_a_series_is_its_frames(scene):
    microscope, psf, frames = scene
    keys = microscope.keys(psf) | {"solver": QUICK, "background": 102}
    keys["camera"] = {"zero_variance": 96}
    series = refocal.restore(frames, **keys)
    assert (series.axes, series.voxel_um) == ("TZYX", (-4, PIXEL, PIXEL))
    assert series.predicted.shape == frames.shape
    for time in 1, 4:
        assert_same(series.volume[time], refocal.restore(frames[time], **keys).volume)


def test_too_little_memory_gets_a_remedy_that_applies(scene):
    microscope, psf, frames = scene
    with pytest.raises(refocal.RefocalError, match="cannot be cut into tiles") as refusal:
        refocal.restore(frames[0], memory_gb=0.02, **microscope.keys(psf))
    assert "input.crop" not in str(refusal.value)


def test_the_commands(scene, tmp_path, capsys):
    microscope, psf, frames = scene
    tifffile.imwrite(tmp_path / "psf.tif", psf, photometric="minisblack")
    tifffile.imwrite(tmp_path / "frames.tif", frames)
    assert main(["init", str(tmp_path / "frames.tif"), "--microscope", "fourier-light-field"]) == 0
    text, blanks = capsys.readouterr()
    assert all(key in blanks for key in ("input.voxel_um", "microscope.path", "microscope.z_um"))
    keys, recipe = yaml.safe_load(text), tmp_path / "recipe.yaml"
    keys["input"]["voxel_um"] = [None, PIXEL, PIXEL]
    keys |= {"microscope": microscope.keys("psf.tif")["microscope"], "solver": QUICK}
    recipe.write_text(yaml.safe_dump(keys))
    assert main(["psf", str(recipe)]) == main(["run", str(recipe)]) == 0
    folder = tmp_path / "restored"
    assert tifffile.imread(folder / "frames-psf.ome.tif").shape == psf.shape
    first = tifffile.imread(folder / "frames.ome.tif")
    assert first.shape == (5, 3, 30, 30)
    assert (
        main(["run", str(folder / "frames.run.yaml"), "--set", f"output={folder}/again.tif"]) == 0
    )
    assert_same(tifffile.imread(folder / "again.tif"), first)


def test_a_double_helix_is_restored_whole_on_tiles_and_in_a_crop(tmp_path):
    psf = double_helix((96, 128))
    points = 500.0 * (np.random.default_rng(0).random(psf.shape) < 0.002)
    light = fftconvolve(points, psf, axes=(1, 2)).sum(axis=0)[48:144, 64:192]
    tifffile.imwrite(tmp_path / "frame.tif", recorded(np.maximum(light, 0)))
    tifffile.imwrite(tmp_path / "psf.tif", psf.astype(np.float32), photometric="minisblack")
    keys = Microscope(depths_um=(-1, 0, 1)).keys(tmp_path / "psf.tif")
    keys["input"] = {"path": tmp_path / "frame.tif", "voxel_um": keys.pop("voxel_um")}
    keys |= {"solver": {"name": "rl", "iterations": 30}, "output": tmp_path / "out/cell.ome.tif"}
    refocal.run(keys)
    whole = result(tmp_path)
    inner = (each[:, 4:-4, 4:-4] for each in (whole, points))  # Where both lobes are seen.
    assert refocal.smoothed_error(*inner, (1, PIXEL, PIXEL), (0.1, 0.4, 0.4)) < 0.15

    repeat = record(tmp_path) | {"output": "tiled.ome.tif"}
    repeat["record"]["tiles"] = [2, 2]
    (tmp_path / "out/repeat.yaml").write_text(yaml.safe_dump(repeat))
    refocal.run(tmp_path / "out/repeat.yaml")
    assert record(tmp_path, "tiled")["record"]["tiles"] == [2, 2]
    assert refocal.relative_error(result(tmp_path, "tiled"), whole) < 0.05

    keys["input"]["crop"] = {"y": [20, 80], "x": [31, 100]}
    refocal.run(keys | {"output": tmp_path / "out/part.ome.tif"})
    inner = result(tmp_path, "part")[:, 10:-10, 10:-10]
    assert refocal.relative_error(inner, whole[:, 30:70, 41:90]) < 0.05


def test_the_demo_restores_its_specimen(tmp_path):
    keys = [f"output={tmp_path / 'out/cell.ome.tif'}", "solver={name: rl, iterations: 20}"]
    refocal.run(refocal.load_recipe("demo-fourier-light-field", keys))
    errors = record(tmp_path)["record"]["errors"]
    assert errors["restored"] < errors["refocused"] / 2
