import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml

import refocal
from refocal.cli import main
from runs import GEOMETRY, OPTICS, Echo, Identity, names, recipe, record, result, save, spots

FORMAT_1 = Path(__file__).parents[1] / "recipe/format-1"
SIMULATION = {"simulate": {"specimen": "beads", "shape": [8, 16, 16], "oversample": 1}}


@pytest.fixture(autouse=True)
def cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "cell.tif", spots())


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def refused(tmp_path, capsys):
    """Asserts that a command changes nothing and says why, and that `check` foretells a run's."""

    def run(reason, command, *words):
        before = contents(tmp_path)
        for each in [command, *["check"] * (command in ("run", "compare"))]:
            capsys.readouterr()
            assert main([each, *words]) == 2
            said = capsys.readouterr()
            assert reason in said.err
            assert "Restoring" not in said.out
            assert contents(tmp_path) == before

    return run


@pytest.mark.parametrize("name", ["cell.ome.tif", "cell.run.yaml", "cell.before-after.png"])
def test_a_strangers_file_is_replaced_only_on_request(tmp_path, refused, name):
    save(tmp_path / "out" / name, spots(seed=1)).chmod(0o444)
    refused("--overwrite", "run", recipe(tmp_path))
    assert main(["check", recipe(tmp_path), "--overwrite"]) == 0
    assert main(["run", recipe(tmp_path), "--overwrite"]) == 0
    assert main(["run", recipe(tmp_path), "--set", "solver.iterations=2"]) == 0
    assert record(tmp_path)["record"]["iterations"] == 2
    assert len(names(tmp_path / "out")) == 3


def test_a_store_that_no_run_wrote_is_kept(tmp_path, refused):
    refocal.write_volume("out/cell.ome.zarr", spots())
    path = recipe(tmp_path, output="out/cell.ome.zarr")
    refused("nothing shows", "run", path)
    (tmp_path / "out/cell.ome.zarr/labels").mkdir()
    refocal.run(path, overwrite=True)
    assert names(tmp_path / "out/cell.ome.zarr") == ["0", "1", "zarr.json"]


def test_raw_files_of_the_same_names_are_kept(tmp_path, refused):
    for seed, name in enumerate(["day1/a", "day1/b", "day2/a", "day2/b"]):
        save(tmp_path / f"{name}.ome.tif", spots(seed=seed))
    refused("2 of 2", "run", recipe(tmp_path, "day1/*.ome.tif", output="day2"))


def test_overwrite_spares_an_input(tmp_path, refused):
    refused("is an input", "run", recipe(tmp_path, output="cell.tif"), "--overwrite")


@pytest.mark.parametrize("seed", [0, 1])
def test_the_result_of_another_input_with_an_equal_stem_is_kept(tmp_path, refused, seed):
    save(tmp_path / "ctrl/a.tif", spots())
    save(tmp_path / "drug/a.tif", spots(seed=seed))
    refocal.run(recipe(tmp_path, "ctrl/*.tif", output=None))
    refused("another input", "run", recipe(tmp_path, "drug/*.tif", output=None))


def test_a_moved_input_is_known_by_its_contents(tmp_path, cell, refused):
    refocal.run(recipe(tmp_path))
    cell.rename("moved.tif")
    refused("another input", "run", recipe(tmp_path, save(tmp_path / "b.tif", spots(seed=1)).name))
    assert main(["run", recipe(tmp_path, "moved.tif")]) == 0


def test_another_position_is_another_input(tmp_path, refused):
    with tifffile.TiffWriter("cell.tif", ome=True) as file:
        for seed in (1, 2):
            file.write(spots(seed=seed), metadata={"axes": "ZYX"})
    refocal.run(recipe(tmp_path, input={"positions": [0]}))
    refused("other positions", "run", recipe(tmp_path, input={"positions": [1]}))


def test_a_record_does_not_vouch_for_a_protected_or_exchanged_volume(tmp_path, refused):
    (output,) = refocal.run(recipe(tmp_path))
    output.path.chmod(0o444)
    refused("read-only", "run", recipe(tmp_path))
    output.path.chmod(0o644)
    save(output.path, spots(seed=1))
    refused("nothing shows", "run", recipe(tmp_path))


def test_a_changed_input_keeps_the_first_result(tmp_path, cell, refused, capsys):
    (first,) = refocal.run(recipe(tmp_path))
    save(cell, spots(seed=1))
    refused("cell.tif has changed", "run", first.record_path)
    refused("has changed", "run", recipe(tmp_path))
    assert main(["run", first.record_path, "--set", "output=out/second.ome.tif"]) == 0
    assert "cell.tif has changed" in capsys.readouterr().err
    assert "cell.tif has changed" in record(tmp_path, "second")["record"]["notes"][-1]


def test_a_changed_background_stops_a_record_and_not_its_recipe(tmp_path, refused):
    save(tmp_path / "dark.tif", np.full((24, 28), 10, np.uint16))
    (first,) = refocal.run(path := recipe(tmp_path, input={"background": "dark.tif"}))
    save(tmp_path / "dark.tif", np.full((24, 28), 9, np.uint16))
    refused("dark.tif has changed", "run", first.record_path)
    assert main(["run", path]) == 0


def test_an_older_versions_result_yields_to_its_recipe_and_not_to_its_record(tmp_path, refused):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    refused("version of refocal was 0.1.0", "run", "results/stack.run.yaml")
    with pytest.raises(refocal.RefocalError, match="only the results"):
        refocal.run(recipe(tmp_path, "results/*.tif"))
    assert main(["run", "stack.yaml", "--set", "output=results/stack.ome.tif"]) == 0


def test_a_record_keeps_its_tiles_where_they_fit(tmp_path, refused):
    save(tmp_path / "cell.tif", spots((8, 400, 400)))
    keys = {"solver": {"name": "dv-em", "iterations": 1}, "input": {"voxel_um": [0.1, 0.2, 0.2]}}
    (whole,) = refocal.run(recipe(tmp_path, memory_gb=1, **keys))  # Without the compiler.
    tight = f"memory_gb={whole.record['predicted_memory_gb']}"
    refused("the tiling was [1, 1]", "run", whole.record_path, "--set", tight)
    (tiled,) = refocal.run(recipe(tmp_path, **keys), [tight])
    first = result(tmp_path)
    (again,) = refocal.run(tiled.record_path, ["memory_gb=4"])
    assert again.record["tiles"] == tiled.record["tiles"] != [1, 1]
    np.testing.assert_allclose(result(tmp_path), first, atol=1e-4 * first.max())


def test_each_format_of_a_stem_has_its_record_and_no_result_is_an_input(tmp_path):
    endings = (".ome.tif", ".tif", ".ome.zarr")
    for ending in endings * 2:
        (output,) = refocal.run(recipe(tmp_path, "cell*", output=f"{{name}}-dec{ending}"))
        assert yaml.safe_load(output.record_path.read_bytes())["output"] == f"cell-dec{ending}"
    records = sorted(tmp_path.glob("*.run.yaml"))
    stems = [each.name.removesuffix(".run.yaml") for each in records]
    assert stems == ["cell-dec.ome.zarr", "cell-dec", "cell-dec.tif"]
    for each in records:
        each.unlink()
    assert len(refocal.run(recipe(tmp_path, "cell*", output="out"))) == 1


@pytest.mark.parametrize(
    ("volume", "held"),
    [
        *(("cell.tif", held) for held in ("cell.tif", "cell.run.yaml", "cell.before-after.png")),
        ("cell.ome.zarr", "cell.ome.zarr"),
    ],
)
def test_both_results_are_kept_while_a_viewer_holds_the_old(tmp_path, monkeypatch, volume, held):
    path = recipe(tmp_path, output=f"out/{volume}")
    refocal.run(path)
    before, replace = contents(tmp_path / "out"), os.replace

    def as_on_windows(source, target):
        if tmp_path / "out" / held in (Path(source), Path(target)):
            raise PermissionError(errno.EACCES, "Access is denied", str(source), 5, str(target))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", as_on_windows)
        with pytest.raises(refocal.RefocalError, match=f"(?s){held} cannot be .*new-{volume}"):
            refocal.run(path, ["solver.iterations=5"])
    assert before.items() <= contents(tmp_path / "out").items()
    assert len(names(tmp_path / "out")) == 6
    assert record(tmp_path, "new-cell")["record"]["iterations"] == 5
    (output,) = refocal.run(path, ["solver.iterations=5"])
    kept, placed = (refocal.read_volume(each)[0] for each in (f"out/new-{volume}", output.path))
    np.testing.assert_allclose(kept, placed, atol=1e-4 * placed.max())


def test_a_file_that_appears_during_the_run_is_kept_too(tmp_path, cell):
    class Overtaken(Echo):
        def steps(self, problem):
            shutil.copy(cell, "out/cell.ome.tif")
            return super().steps(problem)

    keys = {"input": {"path": cell, **GEOMETRY}, "microscope": OPTICS, "operator": Identity()}
    with pytest.raises(refocal.RefocalError, match=r"new-cell\.ome\.tif"):
        refocal.run(keys | {"solver": Overtaken(), "output": "out/cell.ome.tif"})
    np.testing.assert_array_equal(result(tmp_path), spots())
    assert result(tmp_path, "new-cell").dtype == np.float32


@pytest.mark.parametrize("stem", ["a", "a" * 100])
def test_no_draft_is_much_longer_than_the_output(tmp_path, monkeypatch, stem):
    save(tmp_path / "cell.tif", spots((2, 6, 24, 28)), "CZYX")
    drafts, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: drafts.append(paths[0]) or replace(*paths))
    (output,) = refocal.run(recipe(tmp_path, output=f"out/{stem}.ome.tif"))
    longest = max(len(str(each)) for each in drafts if Path(each).is_relative_to(tmp_path))
    assert longest <= len(str(output.path)) + 36


def test_a_drive_that_numbers_no_files_tells_them_apart(tmp_path, monkeypatch, refused):
    stat = Path.stat

    def unnumbered(path, **options):
        mode, _, *rest = stat(path, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(Path, "stat", unnumbered)
    for _ in range(2):
        assert main(["run", recipe(tmp_path)]) == 0
    refused("is an input", "run", recipe(tmp_path, output="out/../cell.tif"), "--overwrite")
    refused("another input", "run", recipe(tmp_path, save(tmp_path / "b.tif", spots()).name))


def test_a_truth_is_scored_in_the_first_frame_of_the_first_restored_channel(tmp_path, refused):
    save(tmp_path / "cell.tif", spots((2, 2, 6, 24, 28)))
    path = recipe(tmp_path, truth="truth.tif", channels=[{"action": "copy"}, {}])
    refused("truth.tif", "run", path)
    save(tmp_path / "truth.tif", truth := np.float32(spots(seed=1)))
    (output,) = refocal.run(path)
    error = refocal.smoothed_error(result(tmp_path)[0, 1], truth, output.record["voxel_um"])
    assert output.record["errors"]["restored"] == pytest.approx(error, abs=1e-4)


def test_a_simulation_replaces_only_a_simulation(tmp_path, refused):
    path = recipe(tmp_path, None, input=SIMULATION)
    save(tmp_path / "out/cell.image.ome.tif", spots())
    refused("an earlier simulation", "simulate", path)
    assert main(["simulate", path, "--overwrite"]) == 0
    assert main(["run", path]) == 0
    for seed in (1, 2):
        assert main(["simulate", path, "--set", f"input.simulate.seed={seed}"]) == 0
        assert main(["run", "out/cell.simulated.yaml"]) == 0
    refused("another input", "run", recipe(tmp_path))


def test_a_psf_replaces_only_that_of_its_source(tmp_path, refused):
    z, y, x = np.ogrid[-7:8, -12:13, -12:13]
    for day in ("day1", "day2"):
        refocal.write_volume(f"{day}/bead.tif", np.exp(-(z**2 + y**2 + x**2) / 8), (0.2, 0.1, 0.1))
    for _ in range(2):
        assert main(["psf", "day1/bead.tif"]) == 0
    refused("--overwrite", "psf", "day2/bead.tif")
    refused("--overwrite", "psf", "day1/bead.tif", "--set", "output=cell.tif")
    assert main(["psf", "day2/bead.tif", "--overwrite"]) == 0


def test_a_comparison_replaces_only_that_of_its_input(tmp_path, cell, refused):
    keys = {"compare": [{"label": "em"}], "output": "report"}
    refocal.compare(recipe(tmp_path, **keys))
    other = save(tmp_path / "other.tif", spots(seed=1))
    refused("another input", "compare", recipe(tmp_path, other.name, **keys))
    assert main(["run", recipe(tmp_path, other.name, **keys), "--overwrite"]) == 0
    shutil.copy(cell, other)
    refused("other.tif has changed", "compare", "report/compare.run.yaml")
