import csv
from collections.abc import Iterator
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import kl_div

import refocal
from refocal import RefocalError, load_recipe
from refocal.apps.compare import charts
from refocal.apps.compare.folder import file_names
from refocal.apps.compare.planning import plan_comparison
from refocal.apps.compare.report import report
from refocal.apps.compare.running import run_comparison
from refocal.cli import main
from refocal_operators import Strata
from runs import OPTICS, save, spots
from runs import recipe as stack_recipe
from simulations import saved, small_recipe

ODD_LABEL = '=HYPERLINK("x") <script>alert(1)</script> $x^$ ../細胞'
ENTRIES = [
    {"label": "plain", "solver": {"accelerate": False, "iterations": 4}},
    {"label": ODD_LABEL, "operator": {"name": "convolution", "depth_um": 0}},
    {"label": "fast", "operator": "strata"},
]


class Halving(refocal.Solver):
    """A stranger's solver, whose prediction is no use and which may go wrong."""

    name = "halving"
    factor: float = 0.5

    def steps(self, problem) -> Iterator[refocal.Step]:
        estimate = problem.start()
        while True:
            estimate *= self.factor
            yield refocal.Step(estimate, problem.data)


class Identity(refocal.Operator):
    """A stranger's operator, with no margins and no true depths."""

    name = "identity"

    def build(self, psf, acquisition, grid, device):
        import pylops

        return pylops.Identity(grid.shape, dtype="float32")


def compared(entries, **keys):
    return run_comparison(*plan_comparison(load_recipe(small_recipe(compare=entries, **keys))))


def first_plan(recipe):
    return next(iter(plan_comparison(recipe)[1].values()))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(charts, "convergence", lambda *_: b"")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("comparison")
    assert main(["run", saved(home, small_recipe(compare=ENTRIES, output="out"))]) == 0
    return home / "out"


def test_the_table_has_a_row_for_each_iteration_and_no_formula(folder):
    with (folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["plain"] * 4 + [f"'{ODD_LABEL}"] * 3 + ["fast"] * 3
    assert [row["iteration"] for row in rows] == list("1234123123")
    assert np.all(np.diff([float(row["seconds"]) for row in rows[:4]]) > 0)
    assert np.all(np.diff([float(row["deviance"]) for row in rows[:4]]) < 0)
    truth = refocal.simulate(load_recipe(small_recipe())).truth()
    divergence = kl_div(truth, tifffile.imread(folder / "plain.ome.tif")).sum()
    assert float(rows[3]["i_divergence"]) == pytest.approx(divergence, rel=1e-4)


def test_the_report_stands_alone_and_shows_labels_as_text(folder):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed((folder / "report.html").read_text("utf-8"))
    assert ODD_LABEL in text
    assert not [tag for tag, attributes in tags if tag == "script" or "href" in attributes]
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    views = [text[at] for at in range(text.index("Views"), len(text)) if text[at].strip()][2:7]
    assert views == ["Image", "Truth", "plain", ODD_LABEL, "fast"]
    assert len(sources) == 3 + [tag for tag, _ in tags].count("figure")  # Measures, then views.
    assert all(source.startswith("data:image/png;base64,iVBOR") for source in sources)


def test_an_entry_gives_what_a_run_gives(folder, tmp_path):
    (output,) = refocal.run(small_recipe(output=str(tmp_path / "alone.ome.tif")))
    (alone, voxel), (entry, same) = map(refocal.read_volume, (output.path, folder / "fast.ome.tif"))
    assert refocal.relative_error(entry, alone) < 1e-4
    assert voxel == same
    assert len(list(folder.glob("*.ome.tif"))) == 3


def test_the_record_repeats_the_comparison(folder, no_charts):
    before = tifffile.imread(folder / "fast.ome.tif")
    again = refocal.compare(folder / "compare.run.yaml", [f"output={folder.parent / 'again'}"])
    assert refocal.relative_error(again.comparison.outcomes[2].volume, before) < 1e-4


def test_check_lists_the_entries(folder, capsys):
    assert main(["check", folder.parent / "recipe.yaml"]) == 0
    plan, entries = capsys.readouterr().out.split("Entries")
    assert "convolution" in entries and "iterations 4" in entries
    assert "iterations" not in plan and "of solving" not in plan


def test_a_dim_baseline_neither_burns_out_its_rival_nor_stays_black(no_charts):
    entries = [
        {"solver": {"name": "dv-em", "iterations": 30}},
        {"label": "dim", "solver": "back-projection"},
    ]
    comparison = replace(compared(entries), truth=None)
    alone = replace(comparison, outcomes=comparison.outcomes[:1])
    assert charts.common_levels(comparison) == charts.common_levels(alone)
    assert report(comparison, (), "").count("<figcaption>dim") == 2


def test_the_table_says_what_tells_the_operators_apart(no_charts):
    recipe = light_field(compare=[{"label": "a"}, {"label": "b", "operator": {"supersample": 2}}])
    page = report(run_comparison(*plan_comparison(load_recipe(recipe))), (), "")
    table = page.partition("</table>")[0]
    assert "supersample:\u00a04" in table and "z_um" not in table


def test_an_entry_without_a_label_is_named_in_the_recipes_words():
    entries = [
        {"solver": {"accelerate": False}},
        {"solver": {"name": "map", "prior": {"name": "hessian"}}},
    ]
    recipe = load_recipe(small_recipe(compare=entries))
    assert [it.label for it in recipe.compare] == ["accelerate=false", "map prior=hessian"]


def test_a_long_list_of_keys_gives_a_label_that_the_record_can_hold():
    entry = {"operator": {"z_um": [5 + plane / 7 for plane in range(32)], "supersample": 1}}
    comparison = run_comparison(*plan_comparison(load_recipe(light_field(compare=[entry]))))
    assert comparison.recipe.compare[0].label.startswith("z_um=[5")


@pytest.mark.parametrize("output", ["out/{name}.ome.tif", "out/*.tif"])
def test_a_batch_is_compared_on_its_first_file(tmp_path, no_charts, output):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"{name}.tif", spots(seed=seed))
    found = refocal.compare(stack_recipe(tmp_path, "*.tif", compare=[{}], output=output))
    assert found.folder == tmp_path / "out/a"
    assert np.array_equal(found.comparison.image, spots(seed=0))
    assert "a.tif only, the first of 2 files" in found.comparison.notes[-1]


@pytest.mark.parametrize(("scale", "is_doubted"), [(1, False), (1e-4, True), (1e3, True)])
def test_a_truth_in_other_units_is_pointed_out(tmp_path, scale, is_doubted):
    truth = refocal.simulate(load_recipe(small_recipe())).truth()
    tifffile.imwrite(path := tmp_path / "t.tif", scale * truth)
    assert bool(compared([{}], truth=str(path)).notes) == is_doubted


def test_entries_that_share_an_operator_build_it_once(monkeypatch):
    planned, built, build = (
        plan_comparison(load_recipe(small_recipe(compare=ENTRIES))),
        [],
        Strata.build,
    )
    monkeypatch.setattr(Strata, "build", lambda *given: built.append(1) or build(*given))
    assert [each.label for each in run_comparison(*planned).outcomes] == [
        "plain",
        ODD_LABEL,
        "fast",
    ]
    assert len(built) == 1


def test_trials_count_in_the_seconds_and_not_in_the_rows(monkeypatch):
    def slow(setup, workers):
        (channel,) = setup.channels
        solver = channel.solver.but(iterations=3)
        return replace(setup, channels=(replace(channel, solver=solver, trial_seconds=100),))

    monkeypatch.setattr("refocal.apps.compare.running.estimate_solvers", slow)
    (outcome,) = compared([{"solver": {"name": "dv-em", "iterations": "auto"}}]).outcomes
    assert list(outcome.history["iteration"]) == [1, 2, 3]
    assert 100 < outcome.history["seconds"][0] < outcome.final["seconds"] < 110


def test_a_strangers_solver_and_operator_take_part():
    entries = [{"label": "em"}, {"solver": Halving(iterations=2), "operator": Identity()}]
    comparison = compared(entries)
    stranger, counts = comparison.outcomes[1], comparison.image
    deviances = [2 * kl_div(counts, counts.mean() * share).mean() for share in (0.5, 0.25)]
    assert stranger.history["deviance"] == pytest.approx(deviances, rel=1e-4)
    assert stranger.volume.shape == comparison.truth.shape
    assert "resampled" in comparison.notes[-1]


def light_field(**keys):
    lens = {key: value for key, value in OPTICS.items() if key != "aberrations"}
    optics = {"magnification": 20, "na": 0.5, "immersion_index": 1.33, "lenslet_pitch_um": 60}
    return {
        "input": {"simulate": {"specimen": "beads", "shape": [1, 63, 63]}, "background": 0},
        "microscope": lens | optics | {"name": "light-field", "lenslet_focal_length_um": 1200},
        "operator": {"z_um": [5, 10], "pixels_per_lenslet": 9, "supersample": 4},
        "solver": {"name": "dv-em", "iterations": 5},
        **keys,
    }


@pytest.mark.parametrize("order", [1, -1])
def test_a_light_field_is_compared_on_the_finest_voxels_in_any_order(order):
    recipe = light_field(compare=[{}, {"operator": {"supersample": 2}}][::order])
    fine, coarse = run_comparison(*plan_comparison(load_recipe(recipe))).outcomes[::order]
    assert (fine.label, coarse.label) == ("recipe", "supersample=2")
    assert coarse.volume.shape == fine.volume.shape == (2, 28, 28)
    assert coarse.volume.sum() == pytest.approx(fine.volume.sum(), rel=0.05)


def test_a_truth_may_overlay_a_coarser_entry(tmp_path):
    coarse = np.random.default_rng(0).random((2, 14, 14), np.float32)
    tifffile.imwrite(path := tmp_path / "t.tif", coarse)
    recipe = light_field(compare=[{"operator": {"supersample": 2}}, {}], truth=str(path))
    truth = first_plan(load_recipe(recipe)).truth
    assert truth.reshape(2, 14, 2, 14, 2).sum(axis=(2, 4)) == pytest.approx(coarse, abs=1e-4)


@pytest.mark.parametrize("direction", ["into-sample", "toward-coverslip"])
def test_a_truth_keeps_its_depth_when_planes_are_cropped(tmp_path, direction):
    sphere = {"name": "spheres", "centres_um": [[0.6, 0, 0]], "diameter_um": 0.5}
    recipe = small_recipe({"specimen": sphere}, {"z_direction": direction}, compare=[{}])
    assert main(["simulate", saved(tmp_path, recipe)]) == 0
    cropped = load_recipe(tmp_path / "simulation.simulated.yaml", ["input.crop.z=[1,8]"])
    entry = first_plan(cropped)
    grid, light = entry.grid, entry.truth.sum(axis=(1, 2))
    assert np.average(grid.depths_um[grid.crop[0]], weights=light) == pytest.approx(0.6, abs=0.02)


def test_a_truth_of_the_whole_image_is_cropped_with_it(tmp_path):
    whole = np.random.default_rng(0).random((10, 16, 20), np.float32)
    tifffile.imwrite(path := tmp_path / "t.tif", whole)
    recipe = small_recipe(given={"crop": {"y": [2, 12], "x": [5, 20]}}, compare=[{}])
    truth = first_plan(load_recipe(recipe | {"truth": str(path)})).truth
    assert truth == pytest.approx(whole[:, 2:12, 5:], abs=1e-4)


@pytest.mark.parametrize("step_um", [None, 0.25, 0.2])
def test_a_truth_of_the_inputs_shape_overlays_the_result(tmp_path, step_um):
    truth = np.random.default_rng(0).random((10, 16, 20), np.float32)
    refocal.write_volume(tmp_path / "t.ome.tif", truth, (step_um, 0.1, 0.1))
    recipe = load_recipe(small_recipe(compare=[{}], truth=str(tmp_path / "t.ome.tif")))
    assert np.array_equal(first_plan(recipe).truth, truth)


@pytest.mark.parametrize("shape", [(10, 16, 20), (10, 32, 40)])
def test_a_truth_on_another_grid_needs_its_place(tmp_path, shape):
    path = tmp_path / "t.ome.tif"
    refocal.write_volume(path, np.ones(shape), (0.1, 0.05, 0.05))
    with pytest.raises(RefocalError, match=r"truth: .*t.ome.tif is on another grid.*origin_um"):
        compared([{}], truth=str(path))
    truth = compared([{}], truth={"path": str(path), "origin_um": [0, -0.025, -0.025]}).truth
    assert truth.sum() == pytest.approx(np.prod(shape), rel=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "compare: missing"),
        ({"compare": [{"label": "a"}, {"label": "a"}]}, "compare.1.label"),
        ({"compare": [{}, {"solver": {"name": "dv-em", "iterations": -1}}]}, "iterations"),
        ({"compare": [{}], "truth": "absent.tif"}, "absent.tif"),
        ({"compare": [{}], "output": "recipe.yaml"}, "is not a folder"),
        ({"figures": ["restorations"]}, "needs entries"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, capsys, keys, message):
    recipe = saved(tmp_path, small_recipe(**{"output": "out", **keys}))
    assert main(["compare", recipe]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [recipe]


@pytest.mark.parametrize(
    ("figure", "keys", "message"),
    [
        ({"name": "slices", "z_um": [1]}, {"input": {"path": "cell.tif"}}, "and a truth"),
        ("axial-asymmetry", {"input": {"path": "cell.tif"}}, "needs input.simulate"),
        ("superposition", {}, "with the specimen spheres"),
        ({"name": "strata-count", "thickness_um": 2}, {}, "operator.spacing_um"),
        ({"name": "usaf-through-depth", "z_um": [1], "shown_um": [1]}, {}, "the specimen usaf"),
    ],
)
def test_a_figure_refuses_before_anything_is_solved(tmp_path, capsys, figure, keys, message):
    recipe = saved(tmp_path, small_recipe(compare=[{}], figures=[figure], **keys))
    assert main(["check", recipe]) == 2
    assert message in capsys.readouterr().err


class Blot(refocal.Figure):
    name = "blot"

    def draw(self, page, comparison):
        raise ValueError("no ink")


class Blank(refocal.Specimen):
    name = "blank"

    def draw(self, canvas, view, random):
        raise ValueError("no dye")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"figures": [Blot()]}, "figure blot failed.*ValueError: no ink"),
        ({"simulate": {"specimen": Blank()}}, "specimen blank failed.*ValueError: no dye"),
    ],
)
def test_a_strangers_fault_is_named(tmp_path, keys, message):
    with pytest.raises(RefocalError, match=message):
        refocal.compare(small_recipe(compare=[{}], output=str(tmp_path), **keys))
    assert not contents(tmp_path)


def test_a_failure_leaves_the_earlier_comparison_as_it_was(folder, monkeypatch):
    before = contents(folder)
    entries = [{}, {"label": "wild", "solver": Halving(factor=1e30, iterations=3)}]
    with pytest.raises(RefocalError, match="'wild' failed"), np.errstate(all="ignore"):
        refocal.compare(small_recipe(compare=entries, output=str(folder)))

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(charts, "convergence", full)
    for output in folder, folder.parent / "new":
        with pytest.raises((OSError, RefocalError), match="No space"):
            refocal.compare(small_recipe(compare=[{}], output=str(output)))
    assert contents(folder) == before
    assert not (folder.parent / "new").exists()


def test_only_a_comparisons_own_files_are_replaced(tmp_path, no_charts):
    def run(label, **keys):
        return main(
            [
                "compare",
                saved(tmp_path, small_recipe(compare=[{"label": label}], output=".", **keys)),
            ]
        )

    (tmp_path / "mine.ome.tif").write_text("not refocal's")
    assert run("mine") == 2
    assert run("first") == run("second") == 0
    assert run("second", truth="second.ome.tif") == 2
    assert run("third", truth="second.ome.tif") == 0
    volumes = {path.name for path in tmp_path.glob("*.tif")}
    assert volumes == {"mine.ome.tif", "second.ome.tif", "third.ome.tif"}
    assert (tmp_path / "mine.ome.tif").read_text() == "not refocal's"


@given(st.lists(st.text(max_size=300) | st.sampled_from(["a", "A", "a-2", "..", "a/"]), max_size=8))
def test_any_labels_give_distinct_plain_file_names(labels):
    names = file_names(labels, ".ome.tif")
    assert len({name.casefold() for name in names}) == len(labels)
    assert all(len(name.encode()) < 255 and name[0] not in ".-" for name in names)
    assert not set("".join(names)) & set('/\\:*?"<>|\0\n')


def test_file_names_keep_to_the_letters_that_the_locale_has(monkeypatch):
    assert file_names(["Zürich"], "") == ["Zürich"]
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "ascii")
    assert file_names(["Zürich", "細胞"], "") == ["Z-rich", "entry"]
