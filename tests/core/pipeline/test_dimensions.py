"""Channels, time points, positions, crops and batches."""

import numpy as np
import pytest
import tifffile
from ome_types import from_tiff

import refocal
from refocal.cli import main
from runs import KEYS, OPTICS, Echo, Identity, assert_same, recipe, record, result, save, spots

ECHO = KEYS | {"operator": Identity(), "solver": Echo()}


def test_each_channel_has_its_own_optics_on_one_grid(tmp_path):
    image = spots((2, 6, 24, 28))
    save(tmp_path / "cell.tif", image)
    red = {
        "microscope": {"emission_nm": 700},
        "background": 8,
        "solver": {"name": "dv-em", "iterations": 2},
    }
    assert main(["run", recipe(tmp_path, channels=[{}, red])]) == 0
    both, keys = result(tmp_path), record(tmp_path)
    # The longer wavelength needs the wider margins, so the grid is the one that it has alone.
    own = {"microscope": OPTICS | red["microscope"], "background": 8, "solver": red["solver"]}
    alone = refocal.restore(image[1], **KEYS | own)
    assert_same(both[1], alone)
    assert keys["record"]["voxel_um"] == pytest.approx(alone.voxel_um, abs=1e-6)
    assert keys["record"]["iterations"] == [3, 2]
    assert [entry["microscope"]["emission_nm"] for entry in keys["channels"]] == [530, 700]
    assert main(["run", tmp_path / "out/cell.run.yaml"]) == 0
    assert_same(result(tmp_path), both)


@pytest.mark.parametrize(
    ("override", "keys"),
    [
        (
            "solver.iterations=5",
            {"solver": {"name": "dv-em", "iterations": 5}, "channels": [{}, {"background": 8}]},
        ),
        (
            "solver={name: dv-em, iterations: 1}",
            {"solver": {"name": "dv-em", "iterations": 1}, "channels": [{}, {"background": 8}]},
        ),
        (
            "input.background=4",
            {"background": 4, "channels": [{}, {"solver": {"name": "dv-em", "iterations": 2}}]},
        ),
    ],
)
def test_an_override_of_a_record_reaches_every_channel(tmp_path, override, keys):
    image = spots((2, 6, 24, 28))
    save(tmp_path / "cell.tif", image)
    (first,) = refocal.run(
        recipe(
            tmp_path, channels=[{}, {"background": 8, "solver": {"name": "dv-em", "iterations": 2}}]
        )
    )
    refocal.run(first.record_path, [override])
    assert_same(result(tmp_path), refocal.restore(image, **KEYS | keys))


def test_an_override_that_every_channel_hides_is_refused(tmp_path):
    save(tmp_path / "cell.tif", spots())
    path = recipe(tmp_path, channels=[{"microscope": {"emission_nm": 600}}])
    with pytest.raises(refocal.RefocalError, match=r"Set channels\.0\.microscope\.emission_nm"):
        refocal.run(path, ["microscope.emission_nm=500"])


def test_channels_may_differ_in_modality(tmp_path):
    save(tmp_path / "cell.tif", spots((2, 6, 24, 28)))
    confocal = OPTICS | {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
    channels = [{"microscope": "widefield"}, {}]
    assert main(["run", recipe(tmp_path, microscope=confocal, channels=channels)]) == 0
    first, entries = result(tmp_path), record(tmp_path)["channels"]
    assert [entry["microscope"]["name"] for entry in entries] == ["widefield", "confocal"]
    assert_same(first[0], refocal.restore(spots((2, 6, 24, 28))[0], **KEYS))
    assert main(["run", tmp_path / "out/cell.run.yaml"]) == 0
    assert_same(result(tmp_path), first)


def test_transmitted_light_passes_through_and_a_channel_can_be_left_out(tmp_path):
    image = spots((3, 6, 24, 28))
    save(tmp_path / "cell.tif", image, Channel={"Name": ["DAPI", "DIC", "GFP"]})
    assert main(["run", recipe(tmp_path, channels=[{"action": "skip"}])]) == 0
    copied, restored = result(tmp_path)
    np.testing.assert_array_equal(copied, image[1])
    assert_same(restored, refocal.restore(image[2], **KEYS))
    channels = from_tiff(tmp_path / "out/cell.ome.tif").images[0].pixels.channels
    assert [channel.name for channel in channels] == ["DIC", "GFP"]


def test_a_series_is_batched_on_one_operator_and_keeps_its_order():
    image = spots((5, 2, 3, 8, 8))
    Identity.builds.clear()
    restored = refocal.restore(image, **ECHO)
    assert restored.axes == "TCZYX"
    np.testing.assert_array_equal(restored, image - 10.0)
    assert len(Identity.builds) == 1


def test_a_series_takes_one_automatic_choice_for_each_channel():
    image = spots((1, 2, 3, 8, 8)) + np.arange(10, dtype=np.uint16).reshape(5, 2, 1, 1, 1) * 500
    restored = refocal.restore(image, **ECHO | {"solver": Echo(factor="auto")})
    factors = [solver.factor for solver in restored.solvers]
    assert factors == [image[0, c].max() for c in range(2)]
    assert_same(restored, (image - 10.0) * np.reshape(factors, (2, 1, 1, 1)))


@pytest.mark.parametrize("side", [8, 64])
def test_a_series_that_starts_dark_takes_the_choice_of_a_bright_frame(side):
    image = spots((7, 1, 3, side, side))
    image[:4] = 10
    image[5, 0, :, 2:5, 2:5] = 30_000
    keys = {"solver": Echo(factor="auto"), "camera": {"saturation": 65_535}}
    restored = refocal.restore(image, **ECHO | keys)
    assert restored.solvers[0].factor == 30_000
    assert_same(restored, 30_000 * (image - 10.0))


@pytest.mark.parametrize("camera", [{}, {"flat": "flat.tif", "offset": 4, "read_noise": 2}])
def test_a_record_repeats_a_run_in_which_everything_was_automatic(tmp_path, camera):
    image = spots((2, 2, 6, 24, 28))
    image[:, 1, 2, 5:8, 5:8] = 4095  # So that the channels' cameras differ in one key.
    save(tmp_path / "cell.tif", image)
    save(tmp_path / "flat.tif", np.tile(np.arange(100, 156, 2, np.uint16), (24, 1)))
    keys = {"input": {"background": "auto"}, "camera": camera, "solver": "dv-em"}
    assert main(["run", recipe(tmp_path, **keys)]) == 0
    first, text = result(tmp_path), (tmp_path / "out/cell.run.yaml").read_text()
    assert ": auto" not in text
    assert main(["run", tmp_path / "out/cell.run.yaml"]) == 0
    assert_same(result(tmp_path), first)


def test_the_leading_axis_is_time_for_a_microscope_that_records_single_frames():
    class Snapshot(refocal.PsfModel):
        name = "snapshot"
        frame_axes = "YX"

    restored = refocal.restore(spots((3, 8, 8)), **ECHO | {"microscope": Snapshot()})
    assert restored.axes == "TYX"
    np.testing.assert_array_equal(restored, spots((3, 8, 8)) - 10.0)


def test_a_crop_is_the_same_as_a_cropped_file_and_knows_its_place():
    image = spots((3, 1, 8, 30, 30))
    crop = {"t": [1, 2], "z": [2, 7], "y": [4, 24], "x": [10, 30]}
    cropped = refocal.restore(image, crop=crop, **KEYS)
    alone = refocal.restore(image[1, 0, 2:7, 4:24, 10:], **KEYS | {"first_focus_um": 1.6})
    assert_same(cropped.volume[0, 0], alone)
    assert cropped.origin_um == pytest.approx((alone.origin_um[0], 0.4, 1.0))


def test_each_position_gets_its_own_outputs_which_repeat_alone(tmp_path):
    images = [spots(seed=1), spots((5, 20, 20), seed=2)]
    with tifffile.TiffWriter(tmp_path / "cell.tif", ome=True) as file:
        for image in images:
            file.write(image, metadata={"axes": "ZYX"})
    assert main(["run", recipe(tmp_path)]) == 0
    assert len(list((tmp_path / "out").iterdir())) == 6 + 1  # The shared estimates.
    (output,) = refocal.run(tmp_path / "out/cell-position-1.run.yaml")
    assert output.path.name == "cell-position-1.ome.tif"
    for position, image in enumerate(images):
        assert_same(result(tmp_path, f"cell-position-{position}"), refocal.restore(image, **KEYS))


def test_a_bad_file_stops_no_other_and_only_it_is_left_to_do(tmp_path, capsys):
    for seed, name in enumerate("abc"):
        save(tmp_path / f"raw/{name}.tif", spots(seed=seed))
    bad = tmp_path / "raw/b.tif"
    bad.write_bytes(bad.read_bytes()[:900])
    path = recipe(tmp_path, "raw/*.tif", output="out")
    assert main(["run", path]) == 2
    assert "1 of 3 could not be restored" in capsys.readouterr().err
    assert [file.name for file in sorted(tmp_path.glob("out/*.tif"))] == ["a.ome.tif", "c.ome.tif"]

    save(bad, spots(seed=1))
    save(tmp_path / "raw/c.tif", spots(seed=9))
    assert main(["run", path]) == 0
    started = [
        line.split()[1] for line in capsys.readouterr().out.splitlines() if "Restoring" in line
    ]
    assert started == ["b.tif", "c.tif"]
    assert_same(result(tmp_path, "c"), refocal.restore(spots(seed=9), **KEYS))
    assert len(list((tmp_path / "out").iterdir())) == 9 + 1  # The shared estimates.


def test_a_second_batch_does_not_restore_the_first_ones_results(tmp_path):
    folder = tmp_path / "day [1]"
    save(folder / "a.tif", spots())
    path = recipe(folder, "*.tif", output="{name}.ome.tif")
    for _ in range(2):
        assert [output.path.name for output in refocal.run(path)] == ["a.ome.tif"]


def test_a_pattern_passes_over_the_recipes_other_inputs(tmp_path):
    save(tmp_path / "a.tif", spots())
    save(tmp_path / "dark.tif", np.full((24, 28), 10, np.uint16))
    path = recipe(tmp_path, "*.tif", input={"background": "dark.tif"}, output="out")
    assert [output.path.name for output in refocal.run(path)] == ["a.ome.tif"]


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_bad_position_stops_no_other(tmp_path, capsys, command):
    with tifffile.TiffWriter(tmp_path / "cell.tif", ome=True) as file:
        for planes in (4, 6):
            file.write(spots((planes, 20, 20)), metadata={"axes": "ZYX"}, photometric="minisblack")
    assert main([command, recipe(tmp_path, input={"crop": {"z": [0, 6]}})]) == 2
    said = capsys.readouterr()
    assert "1 of 2 could not be restored" in said.err
    assert "cell-position-1.ome.tif" in said.out


def test_a_folder_of_planes_has_one_hash_which_each_plane_changes(tmp_path):
    hashes = set()
    for last in (0, 1):
        for z in range(4):
            (tmp_path / "planes").mkdir(exist_ok=True)
            tifffile.imwrite(tmp_path / f"planes/z{z}.tif", spots()[z] + last * (z == 3))
        (output,) = refocal.run(recipe(tmp_path, "planes"), overwrite=True)
        (only,) = output.record["input_hashes"].values()
        hashes.add(only)
    assert len(hashes) == 2


def test_files_with_one_stem_get_names_of_their_own(tmp_path):
    for name in ("x/a.tif", "x/a.tiff", "y/a.tif"):
        save(tmp_path / name, spots((2, 8, 8)))
    names = [output.path.name for output in refocal.run(recipe(tmp_path, "[xy]/a.*"))]
    assert names == ["cell-x-a-tif.ome.tif", "cell-x-a-tiff.ome.tif", "cell-y-a.ome.tif"]
