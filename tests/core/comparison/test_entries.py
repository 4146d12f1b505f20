"""Entries that differ in more than their solver and operator."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import refocal
from refocal import RefocalError, load_recipe, relative_error
from refocal.apps.compare import charts, planning
from refocal.cli import main
from refocal.outputs.resampling import resampled
from refocal.pipeline.plan import HEADROOM
from runs import OPTICS, save, spots
from runs import recipe as stack_recipe
from simulations import saved, small_recipe


@pytest.fixture(autouse=True)
def no_charts(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(charts, "convergence", lambda *_: b"")


def repeated(report):
    """The outcomes, after checking that the record gives them again."""
    again = refocal.compare(report.folder / "compare.run.yaml", ["output=again"]).comparison
    for first, second in zip(report.comparison.outcomes, again.outcomes, strict=True):
        assert (first.label, first.tiles) == (second.label, second.tiles)
        assert relative_error(second.volume, first.volume) < 1e-4
    return report.comparison.outcomes


def alone(recipe):
    (output,) = refocal.run(recipe, ["output=alone.ome.tif"], overwrite=True)
    return tifffile.imread(output.path)


def test_entries_restore_one_simulated_image_through_their_own_optics():
    report = refocal.compare(small_recipe(compare=[{"microscope": {"emission_nm": [450, 600]}}]))
    for outcome, emission_nm in zip(repeated(report), (450, 600), strict=True):
        optics = OPTICS | {"emission_nm": emission_nm}
        own = small_recipe({"microscope": OPTICS}, microscope=optics)
        volume = resampled(alone(own), refocal.simulate(load_recipe(own)).grid, outcome.grid)
        assert relative_error(outcome.volume, volume) < 1e-4
    table = (report.folder / "report.html").read_text("utf-8").partition("</table>")[0]
    assert "microscope.emission_nm:\u00a0450" in table and "microscope.na" not in table


def test_an_entry_with_its_own_simulation_has_its_own_truth(tmp_path):
    entries = [{"label": "a"}, {"input": {"simulate": {"seed": 5, "shape": [8, 12, 24]}}}]
    recipe = saved(tmp_path, small_recipe(compare=entries, figures=["restorations"], output="c"))
    _, other = repeated(refocal.compare(recipe))
    own = small_recipe(entries[1]["input"]["simulate"])
    assert np.array_equal(other.truth, refocal.simulate(load_recipe(own)).truth())
    assert relative_error(other.volume, alone(own)) < 1e-4

    assert main(["simulate", recipe]) == 0
    _, from_files = repeated(refocal.compare("c.simulated.yaml", overwrite=True))
    assert relative_error(from_files.volume, other.volume) < 1e-4
    assert np.array_equal(from_files.truth, other.truth)


def test_a_swept_background_overrules_a_channels_and_so_does_its_record(tmp_path):
    save(tmp_path / "a.tif", spots() + 20)
    entries, channels = [{"input": {"background": [0, 20]}}], [{"background": 9}]
    recipe = stack_recipe(tmp_path, "a.tif", compare=entries, channels=channels, output="c")
    recipe = load_recipe(recipe, ["input.background=0"])
    none, right = repeated(refocal.compare(recipe))
    assert [each.recipe.input.background for each in (none, right)] == [0, 20]
    assert none.volume.sum() > right.volume.sum()


def test_entries_may_restore_other_files_which_are_hashed_and_kept(tmp_path):
    (tmp_path / "c").mkdir()
    save(tmp_path / "a.tif", spots(seed=0))
    save(tmp_path / "c/b.ome.tif", spots(seed=1))
    tifffile.imwrite("t.tif", spots(seed=1), photometric="minisblack")
    entries = [{"label": "a"}, {"label": "b", "input": {"path": "c/b*.tif"}, "truth": "t.tif"}]
    with pytest.raises(RefocalError, match=r"would change .*b\.ome\.tif"):
        refocal.compare(
            stack_recipe(tmp_path, "a.tif", compare=entries, output="c"), overwrite=True
        )
    report = refocal.compare(stack_recipe(tmp_path, "a.tif", compare=entries, output="d"))
    a, b = repeated(report)
    assert relative_error(b.volume, alone(stack_recipe(tmp_path, "c/b.ome.tif"))) < 1e-4
    assert np.isnan(a.final["relative_error"]) and b.final["relative_error"] > 0
    hashes = load_recipe("d/compare.run.yaml").record["input_hashes"]
    assert list(hashes) == [str(tmp_path / name) for name in ("a.tif", "c/b.ome.tif", "t.tif")]


def test_entries_may_choose_their_channel(tmp_path):
    both = np.stack([spots(seed=0), spots(seed=1)])
    tifffile.imwrite(tmp_path / "a.tif", both, photometric="minisblack", metadata={"axes": "CZYX"})
    save(tmp_path / "b.tif", both[1])
    entries = [{"label": "0"}, {"label": "1", "channels": [{"action": "skip"}]}]
    entries += [{"label": "b", "input": {"path": "b.tif"}}]
    report = refocal.compare(stack_recipe(tmp_path, "a.tif", compare=entries, output="c"))
    first, second, single = repeated(report)
    assert relative_error(second.volume, single.volume) < 1e-4
    assert relative_error(second.volume, first.volume) > 0.5


def test_the_model_is_estimated_once_for_the_entries_that_agree_on_it(monkeypatch):
    calls, estimate = [], planning.estimate_model
    monkeypatch.setattr(planning, "estimate_model", lambda *it: calls.append(1) or estimate(*it))
    entry = {"microscope": {"na": [1.1, 1.2]}, "solver": {"name": "dv-em", "iterations": [1, 2, 3]}}
    assert len(planning.plan_comparison(load_recipe(small_recipe(compare=[entry])))[1]) == 6
    assert len(calls) == 2


def test_entries_that_share_an_estimate_give_what_their_runs_give():
    assert main(["simulate", saved(Path(), small_recipe({"background_counts": 30}))]) == 0
    unknown = ["input.background=auto", "input.first_focus_um=auto", "solver.iterations=auto"]
    recipe = dict(load_recipe("simulation.simulated.yaml", [*unknown, "truth=null"]))
    entries = [{"solver": {"name": "map", "iterations": 20}}, {"operator": "strata"}]
    entries += [{"operator": {"name": "strata", "spacing_um": 0.5}}]
    fitted, default, coarse = repeated(
        refocal.compare(recipe | {"compare": entries, "output": "c"})
    )
    assert relative_error(fitted.volume, alone(recipe | entries[0])) < 1e-4
    assert relative_error(default.volume, alone(recipe)) < 1e-4
    assert (coarse.recipe.input, coarse.recipe.camera) == (
        default.recipe.input,
        default.recipe.camera,
    )


def test_a_tiled_entry_is_measured_as_a_whole_one_is():
    simulation = {"shape": [6, 32, 600], "oversample": 1, "specimen": {"name": "beads"}}
    recipe = small_recipe(simulation, compare=[{"label": "whole"}, {"label": "tiled"}])
    recipe["figures"] = [{"name": "visibility", "depths_um": [0.2, 0.8]}]
    recipe["compare"][1]["memory_gb"] = 1  # So that its plan does without the compiler too.
    plan = planning.plan_comparison(load_recipe(recipe))[1]["tiled"].plan
    recipe["compare"][1]["memory_gb"] = 0.999 * HEADROOM * plan.peak_bytes / 1e9
    report = refocal.compare(recipe)
    whole, tiled = repeated(report)
    assert whole.tiles == (1, 1) != tiled.tiles
    assert "Solved in tiles: tiled." in report.comparison.notes
    for column in "deviance", "i_divergence", "relative_error":
        assert tiled.history[column] == pytest.approx(whole.history[column], rel=0.05)
    assert tiled.final["relative_error"] == relative_error(tiled.volume, tiled.truth)
    assert np.isnan(tiled.history["visibility"][:-1]).all()
    assert tiled.history["visibility"][-1] == tiled.final["visibility"]
