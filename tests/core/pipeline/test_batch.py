"""What the files of a batch share, and what stays their own."""

import os
import sys

import numpy as np
import pytest
import tifffile
import yaml

import refocal
from light_fields import SMALL_OPTICS, binned, fine_image
from refocal.cli import main
from refocal.pipeline.parts import PartsOnDisk
from runs import GEOMETRY, OPTICS, Echo, Identity, assert_same, recipe, record, result, save, spots

SOLVER = {"name": "map", "weight": 0.02, "iterations": 4}
SHAPE = (6, 40, 40)


def cell(seed, brightness=1.0, offset=100):
    photons = np.random.default_rng(seed).poisson(brightness * spots(SHAPE, seed))
    return (2 * photons + offset).astype(np.uint16)


def dark(seed):
    return np.random.default_rng(seed).normal(100, 2, SHAPE).astype(np.uint16)


def batch(folder, input=None, **keys):
    keys = {"solver": SOLVER, "output": "out"} | keys
    return recipe(folder, "raw/*.tif", {"background": "auto", **(input or {})}, **keys)


def level(folder, name):
    return record(folder, name)["solver"]["prior"]["level_counts"]


def test_a_new_file_gets_the_stored_values_and_changes_no_result(tmp_path, capsys):
    images = {"b": dark(0), "c": cell(1, 0.3), "d": cell(2, 1, offset=300), "e": cell(3, 3)}
    for name, image in images.items():
        save(tmp_path / f"raw/{name}.tif", image)
    path = batch(tmp_path)
    assert main(["run", path]) == 0
    said, own = " ".join(capsys.readouterr().out.split()), record(tmp_path, "c")
    assert "as chosen on d.tif" in said
    assert f"background {own['input']['background']:g}" in said
    assert own["record"]["estimated"]["solver.prior.level_counts"] == level(tmp_path, "d")
    assert "solver.weight" not in own["record"]["estimated"]
    assert record(tmp_path, "d")["input"]["background"] > own["input"]["background"] + 150
    before = {name: result(tmp_path, name) for name in images}

    save(tmp_path / "raw/a.tif", cell(4, 8))
    refocal.run(path)
    assert len({level(tmp_path, name) for name in "abcde"}) == 1
    (gain,) = {record(tmp_path, name)["camera"]["gain"] for name in "abcde"}
    assert gain
    for name, volume in before.items():
        assert_same(result(tmp_path, name), volume)

    refocal.run(tmp_path / "out/c.run.yaml", [f"output={tmp_path / 'alone/out/c.ome.tif'}"])
    assert_same(result(tmp_path / "alone", "c"), before["c"])
    (output, *_) = refocal.run(path, ["solver.weight=0.03"])
    assert "as chosen on e.tif" in output.record["notes"][0]


def test_workers_share_the_count_and_the_direction_but_not_the_depth(tmp_path):
    for name, first in {"a": -0.5, "b": 6}.items():
        simulation = {"specimen": "beads", "shape": [16, 40, 40], "oversample": 1}
        given = {"simulate": simulation, "voxel_um": [0.3, 0.1, 0.1], "first_focus_um": first}
        image = refocal.simulate(refocal.load_recipe({"input": given, "microscope": OPTICS})).image
        save(tmp_path / f"raw/{name}.tif", image[::-1])
    geometry = {"first_focus_um": "auto", "z_direction": "auto"}
    path = batch(tmp_path, geometry, solver={"name": "dv-em"}, cluster={"workers": 2})
    a, b = (output.record["estimated"] for output in refocal.run(path))
    assert a["solver.iterations"] == b["solver.iterations"]
    assert a["input.z_direction"] == b["input.z_direction"] == "toward-coverslip"
    assert b["input.first_focus_um"] > a["input.first_focus_um"] + 3


def test_other_sampling_shares_nothing_and_an_empty_channel_gives_nothing(tmp_path):
    pixels = {"PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}
    save(tmp_path / "raw/a.tif", np.stack([cell(1), dark(1)]), PhysicalSizeZ=0.3, **pixels)
    save(tmp_path / "raw/b.tif", np.stack([dark(2), cell(2)]), PhysicalSizeZ=0.30001, **pixels)
    save(tmp_path / "raw/c.tif", np.stack([cell(3), cell(4)]), PhysicalSizeZ=0.2, **pixels)
    a, b, c = (each.record for each in refocal.run(batch(tmp_path, {"voxel_um": None})))
    levels = [each["estimated"]["solver.prior.level_counts"] for each in (a, b, c)]
    assert levels[0] == levels[1] != levels[2]
    assert 0.5 < levels[0][0] / levels[0][1] < 2


def test_a_stain_that_only_later_files_have_is_shared_among_them(tmp_path):
    save(tmp_path / "raw/control.tif", np.stack([cell(1), dark(1)]))
    refocal.run(path := batch(tmp_path))
    before = result(tmp_path, "control")
    for name, brightness in {"a": 1, "b": 3}.items():
        save(tmp_path / f"raw/{name}.tif", np.stack([cell(2), cell(3, brightness)]))
    for _ in range(2):
        a, b, _ = (each.record["estimated"] for each in refocal.run(path))
        assert a["solver.prior.level_counts"] == b["solver.prior.level_counts"]
        assert_same(result(tmp_path, "control"), before)


def test_a_thin_file_does_not_impose_an_assumed_direction(tmp_path):
    simulation = {"specimen": "beads", "shape": [16, 40, 40], "oversample": 1}
    given = {"simulate": simulation, "voxel_um": [0.3, 0.1, 0.1], "first_focus_um": 6}
    image = refocal.simulate(refocal.load_recipe({"input": given, "microscope": OPTICS})).image
    save(tmp_path / "raw/thin.tif", 5 * image[9:6:-1])
    path = batch(tmp_path, {"first_focus_um": "auto", "z_direction": "auto"})
    (thin,) = refocal.run(path, [f"output={tmp_path / 'alone'}"])
    assert "give input.z_direction" in " ".join(thin.record["notes"])
    assert "(focus and direction assumed)" in thin.record["methods"]

    save(tmp_path / "raw/whole.tif", image[::-1])
    for output in refocal.run(path):
        assert "as chosen on thin.tif" in output.record["notes"][0]
        assert output.record["estimated"]["input.z_direction"] == "toward-coverslip"


def test_an_interrupted_series_goes_on_with_the_shared_values(tmp_path, monkeypatch):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"raw/{name}.tif", np.stack([cell(seed), cell(seed + 2)])[:, None])
    keep = PartsOnDisk.keep

    def interrupting(parts, plan, job, *rest):
        if plan.setup.source.path.name == "b.tif" and job.times.start:
            raise KeyboardInterrupt
        keep(parts, plan, job, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PartsOnDisk, "keep", interrupting)
        refocal.run(batch(tmp_path))
    a, b = (output.record for output in refocal.run(batch(tmp_path)))
    assert b["jobs_resumed"] == 1
    assert level(tmp_path, "a") == level(tmp_path, "b")
    assert a["notes"][0] == b["notes"][0]
    assert b["estimated"]["solver.prior.level_counts"] == level(tmp_path, "a")


def test_light_fields_share_their_calibration_but_not_a_flat_specimens_depth(tmp_path):
    random = np.random.default_rng(0)
    for name, depth in {"b": 6.0, "c": -9.0}.items():
        emitters = [(depth, 10.8, 14.4, 1e5), (depth, 18.0, 9.0, 1e5)]
        frame = binned(fine_image(SMALL_OPTICS, emitters, (9, 9), 32), 4)
        save(tmp_path / f"raw/{name}.tif", random.poisson(frame + 10).astype(np.uint16))
    keys = {
        "input": {"path": tmp_path / "raw/*.tif"},
        "microscope": {"name": "light-field", **SMALL_OPTICS},
        "operator": {"z_um": "auto", "pixels_per_lenslet": 8, "supersample": 2},
        "solver": SOLVER,
    }
    outputs = refocal.run(keys | {"output": tmp_path / "out"})
    assert "pupil_scale" in outputs[0].record["notes"][0]
    b, c = (record(tmp_path, name)["operator"] for name in "bc")
    assert b | {"z_um": 0} == c | {"z_um": 0}
    assert np.ravel([b["z_um"], c["z_um"]]) == pytest.approx([6, -9], abs=1.5)


@pytest.mark.skipif(sys.platform == "win32", reason="A closed pipe is another error there.")
def test_a_closed_pipe_fails_no_file(tmp_path, monkeypatch):
    save(tmp_path / "raw/a.tif", cell(1))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", buffering=1) as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["run", batch(tmp_path)]) == 0
    assert result(tmp_path, "a").any()


def test_damaged_estimates_are_refused(tmp_path):
    save(tmp_path / "raw/a.tif", cell(1))
    refocal.run(path := batch(tmp_path))
    (stored,) = (tmp_path / "out").glob(".shared-estimates-*")
    stored.write_text(stored.read_text()[:40])
    with pytest.raises(refocal.RefocalError, match="delete it to have them estimated anew"):
        refocal.run(path)


def test_the_quadrants_of_a_real_stack_have_one_scale(tmp_path, data):
    image = tifffile.imread(data / "stacks/nucleus-confocal.tif")
    halves = np.array_split(image, 2, axis=1)
    parts = [part for half in halves for part in np.array_split(half, 2, axis=2)]
    for number, part in enumerate(parts):
        save(tmp_path / f"{number}.tif", part)
    optics = {"name": "confocal", "emission_nm": 526, "excitation_nm": 488, "pinhole_au": 1}
    keys = {"input": {"path": "*.tif", "voxel_um": [0.52, 0.13, 0.13]}, "output": "out"}
    (path := tmp_path / "recipe.yaml").write_text(yaml.dump(keys | {"microscope": OPTICS | optics}))
    refocal.run(path)
    backgrounds = [record(tmp_path, number)["input"]["background"] for number in range(4)]
    restored = np.array([result(tmp_path, number).mean() for number in range(4)])
    scales = restored / np.subtract([part.mean() for part in parts], backgrounds)
    assert scales.max() < 1.05 * scales.min()
    assert max(backgrounds) < 1.25 * min(backgrounds)  # They have one detector.


def test_a_pattern_of_folders_leaves_out_that_of_its_results(tmp_path):
    for z, plane in enumerate(spots((2, 8, 8))):
        save(tmp_path / "cell" / f"z{z}.tif", plane)
    keys = {"input": {"path": tmp_path / "*", **GEOMETRY}, "microscope": OPTICS}
    keys |= {"operator": Identity(), "solver": Echo(), "output": tmp_path / "restored"}
    for _ in range(2):
        assert [output.path.name for output in refocal.run(keys)] == ["cell.ome.tif"]
