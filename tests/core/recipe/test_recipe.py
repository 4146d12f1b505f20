import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refocal import RefocalError, dump_recipe, load_recipe
from refocal.components.locations import Location
from refocal.recipe.dump import leaves, plain
from refocal.recipe.load import load_with_file
from refocal.recipe.yaml_text import format_yaml, parse_yaml
from refocal_psf import Widefield
from refocal_solvers import RichardsonLucy

STACK = """\
input:
  path: cell.tif
  voxel_um: [0.24, 0.1, 0.1]
  z_direction: into-sample
  background: 10
microscope:
  name: widefield
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.33
  emission_nm: 530
operator: strata
solver: {name: dv-em, iterations: 100}
output: out/cell.ome.tif
"""
FILE = Path("project", "cell.yaml")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FILE.parent.mkdir()


def load(text=STACK, *overrides):
    FILE.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_recipe(FILE, overrides)


def built(recipe):
    psf = recipe.channel(0).microscope.build()
    return recipe.input, psf, recipe.build_operator(psf), recipe.build_solver(), recipe.output


def refusal(text, *overrides):
    with pytest.raises(RefocalError) as caught:
        built(load(text, *overrides))
    return str(caught.value)


def test_reads_a_stack_recipe():
    source, psf, operator, solver, _ = built(load())
    assert (source.voxel_um, source.first_focus_um) == ((0.24, 0.1, 0.1), "auto")
    assert psf == Widefield(na=1.4, immersion_index=1.515, sample_index=1.33, emission_nm=530)
    assert (operator.name, solver.name, solver.iterations) == ("strata", "dv-em", 100)


@pytest.mark.parametrize(
    ("old", "new", "where", "advice"),
    [
        ("voxel_um", "voxel", "line 3: input.voxel:", "Did you mean 'voxel_um'?"),
        ("  na:", "  NA:", "line 8: microscope.NA:", "Did you mean 'na'?"),
        ("output", "ouput", "line 14: ouput:", "Did you mean 'output'?"),
        ("widefield", "wide-field", "line 7: microscope.name:", "Did you mean 'widefield'?"),
        ("strata", "stratta", "line 12: operator:", "Did you mean 'strata'?"),
        ("strata", "[strata]", "line 12: operator:", "a name, or a mapping"),
        ("operator: strata", "iterations: 5", "line 12: iterations:", "belongs under solver"),
        ("  emission_nm", "emission_nm", "line 11: emission_nm:", "belongs under microscope"),
        ("into-sample", "into_sample", "line 4: input.z_direction:", "Did you mean 'into-sample'?"),
        ("iterations", "iteratons", "line 13: solver.iteratons:", "Did you mean 'iterations'?"),
        ("iterations: 100", "iterations:100", "line 13: solver.", "space after the colon"),
        ("100}", "true}", "line 13: solver.iterations:", "not true"),
        ("100}", "'1:30'}", "line 13: solver.iterations:", "a whole number or 'auto'"),
        ("100}", "2.5}", "line 13: solver.iterations:", "a whole number"),
        ("100}", "0}", "line 13: solver.iterations:", "greater than or equal to 1"),
        ("na: 1.4", "na: 1,4", "line 8: microscope.na:", "with a point"),
        ("na: 1.4", "na: 1.6", "line 8: microscope.na:", "immersion_index"),
        ("na: 1.4", "na: .nan", "line 8: microscope.na:", "a number"),
        ("530", "530 nm", "line 11: microscope.emission_nm:", "Leave the unit out"),
        ("  emission_nm: 530\n", "", "line 6: microscope.emission_nm:", "missing"),
        ("  name: widefield\n", "", "line 6: microscope.name:", "widefield"),
        ("0.24, 0.1, 0.1", "240, 100, 100", "line 3: input.voxel_um.0:", "nanometres"),
        ("0.24, 0.1, 0.1", "0.24, 65, 65", "line 3: input.voxel_um.1:", "nanometres"),
        ("0.24, 0.1, 0.1", "2.4e-7, 1e-7, 1e-7", "line 3: input.voxel_um.0:", "metres"),
        ("0.24,", "-0.24,", "line 3: input.voxel_um.0:", "z_direction"),
        ("0.24,", "true,", "line 3: input.voxel_um.0:", "not true"),
        ("0.24, ", "", "line 3: input.voxel_um:", "[focus step, y, x]"),
        ("background: 10", "background: -1", "line 5: input.background:", "0, not -1"),
        ("background: 10", "background: 10,5", "line 5: input.background:", "with a point"),
        ("background: 10", "background: false", "line 5: input.background:", "not false"),
        ("cell.tif", "''", "line 2: input.path:", "empty"),
        ("cell.tif", '"C:\\data\\cell.tif"', "line 2:", "single quotes"),
        ("cell.tif", "*.tif", "line 2:", "quotes"),
        ("  na: 1.4", "  na: 1.4\n  na: 1.2", "line 9: microscope.na:", "repeated from line 8"),
        ("path: ", "path:\xa0", "line 3:", "no-break spaces"),
        ("  emission_nm", "\xa0\xa0emission_nm", "line 11:", "no-break space"),
        ("input:", "```yaml\ninput:", "line 1:", "backticks"),
        ("  na:", "\tna:", "line 8:", "not tabs"),
        ("strata", "!!python/name:os.getcwd x", "line 12: operator:", "no YAML tags"),
        ("operator: strata", "version: 3\nnovelty: 1", "line 12: version:", "Upgrade refocal"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_remedy(old, new, where, advice):
    message = refusal(STACK.replace(old, new))
    assert message.startswith(f"{FILE}, {where}")
    assert advice in message


def test_mistakes_are_listed_together():
    message = refusal(STACK.replace("path", "pth").replace("dv-em", "dvem"))
    assert [line.split(": ")[1] for line in message.splitlines()] == ["input.pth", "solver.name"]


@pytest.mark.parametrize(
    "text",
    [
        STACK.replace("\n", "\r\n"),
        STACK.encode("utf-8-sig"),
        STACK.encode("utf-16"),
        "---\n" + STACK + "truth:\n",
        STACK.replace("0.1]", "1e-1]"),
        STACK.replace("100", "0100"),
        STACK.replace("100", "1e2"),
        STACK.replace("1.4", "'1.4'").replace("background: 10", "background: '10'"),
        STACK.replace("100}", "100, accelerate: yes}"),
        STACK.replace("  na: 1.4", "  <<: {na: 1.4, emission_nm: 600}"),
    ],
)
def test_other_spellings_mean_the_same(text):
    assert built(load(text)) == built(load())


def test_text_stays_text():
    recipe = load(STACK + "compare: [{label: no}, {label: 010}, {label: 2024-01-02}, {label: 5}]")
    assert [entry.label for entry in recipe.compare] == ["no", "010", "2024-01-02", "5"]


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases"),
        ("input: &loop [*loop]", "levels deep"),
        ("input: " + "[" * 600, "levels deep"),
        ("#" * 2_000_001, "2,000,000 bytes"),
        (b"II*\0\x08\0\0\0", "refocal init"),
        ("", "not a recipe"),
        ("# 0.1 \u00b5m\n".encode("cp1252") + STACK.encode(), "UTF-8"),
    ],
    ids=["bomb", "loop", "deep", "long", "image", "empty", "cp1252"],
)
def test_what_is_not_a_recipe_is_refused(text, cause):
    assert cause in refusal(text)


def test_paths_start_where_they_were_written():
    recipe = load(STACK, "truth=known.tif", "channels.0.background=dark.tif")
    here = Path.cwd()
    assert set(leaves(recipe, Path)) == {
        here / "project/cell.tif",
        here / "project/out/cell.ome.tif",
        here / "known.tif",
        here / "dark.tif",
    }


def test_a_bundled_recipe_writes_in_the_working_directory():
    assert load_recipe("demo").output.is_relative_to(Path.cwd())
    with pytest.raises(RefocalError, match="Did you mean 'demo'"):
        load_recipe("dmeo")


@pytest.mark.parametrize(
    ("solver", "override", "expected"),
    [
        ("solver: rl", "solver.iterations=50", ("rl", 50)),
        ("", "solver.iterations=50", ("map", 50)),
        ("solver: {iterations: 7}", "solver.accelerate=false", ("dv-em", 7)),
        ("solver: {head_start: 9}", "solver.iterations=7", ("dv-em", 7)),
        ("solver: {head_start: 9}", "solver.weight=0.1", ("map", "auto")),
        ("solver: {iterations: 7}", "solver=rl", ("rl", "auto")),
        ("solver: {iterations: 7}", "solver.name=rl", ("rl", 7)),
        ("solver: dv-em", "solver={name: rl, iterations: 1e3}", ("rl", 1000)),
    ],
)
def test_set_reaches_into_a_component(solver, override, expected):
    solver = load(f"device: cpu\n{solver}", override).build_solver()
    assert (solver.name, solver.iterations) == expected


def test_ems_keys_choose_it_in_a_channel_and_in_an_entry():
    parts, keys = [{"solver": {"accelerate": False}}, {}], {"solver": {"iterations": 7}}
    channels, comparison = (load_recipe(keys | {key: parts}) for key in ("channels", "compare"))
    for solvers in (
        [channels.channel(index).solver.build() for index in (0, 1)],
        [comparison.with_entry(entry).build_solver() for entry in comparison.compare],
    ):
        assert [(each.name, each.iterations) for each in solvers] == [("dv-em", 7), ("map", 7)]


def test_set_takes_list_indices_and_file_names():
    recipe = load(STACK, "input.voxel_um.0=0.3", "input.voxel_um[2]=0.2", "input.path=*a=b #1.tif")
    assert recipe.input.voxel_um == (0.3, 0.1, 0.2)
    assert recipe.input.path == Path.cwd() / "*a=b #1.tif"


def test_set_can_skip_channels():
    recipe = load(STACK, "channels.2.background=5")
    assert [recipe.channel(index).background for index in range(3)] == [10, 10, 5]


def test_set_changes_one_use_of_an_alias():
    recipe = load("channels: [&same {background: 1}, *same]", "channels.1.background=2")
    assert [channel.background for channel in recipe.channels] == [1, 2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("solver", "--set: 'solver' is not KEY=VALUE"),
        ("solver.iters=5", "--set: solver.iters: unknown key. Did you mean 'iterations'?"),
        ("input.voxel_um.z=1", "--set: input.voxel_um.z: input.voxel_um is a list"),
        ("input.voxel_um=[1", "--set: input.voxel_um: not valid YAML"),
        ("channels.99999999999.background=1", "--set: channels.99999999999: channels is a list"),
    ],
)
def test_a_mistake_in_set_is_blamed_on_set(override, message):
    assert refusal(STACK, override).startswith(message)


def test_metadata_fills_a_draft_and_takes_the_blame_for_its_own_values():
    draft = load("microscope: {sample_index: 1.33, na: 1.2}").microscope
    facts = {"name": "widefield", "na": 1.4, "immersion_index": 1.515, "pinhole_au": 1}
    assert draft.build(facts | {"emission_nm": 500}).na == 1.2
    with pytest.raises(RefocalError, match=r"^cell.nd2: microscope.emission_nm"):
        draft.build(facts | {"emission_nm": 0.5}, "cell.nd2")


def test_channels_override_the_recipe():
    text = STACK + "channels:\n- {microscope: {emission_nm: 700}, background: 0}\n-\n"
    channels = [load(text).channel(index) for index in range(3)]
    assert [each.microscope.build().emission_nm for each in channels] == [700, 530, 530]
    assert [each.background for each in channels] == [0, 10, 10]
    assert "line 16: channels.0.microscope.emission_nm" in refusal(text.replace("700", "0.7"))


def test_null_falls_back_unless_it_means_something():
    overrides = "channels.0.microscope.emission_nm=null", "compare.0.operator.spacing_um=null"
    recipe = load(STACK, "operator.spacing_um=0.3", *overrides)
    _, psf, operator, *_ = built(recipe.with_entry(recipe.compare[0]))
    assert (psf.emission_nm, operator.spacing_um) == (530, None)


def test_an_entry_replaces_a_component_or_changes_its_keys():
    recipe = load(STACK + "compare: [{solver: rl}, {solver: {accelerate: false}}]")
    named, changed = (recipe.with_entry(entry).build_solver() for entry in recipe.compare)
    assert (named.name, named.iterations) == ("rl", "auto")
    assert (changed.name, changed.iterations, changed.accelerate) == ("dv-em", 100, False)


def test_a_mapping_may_hold_instances():
    solver = RichardsonLucy(iterations=3)
    assert load_recipe({"solver": solver}).build_solver() is solver
    changed = load_recipe({"solver": solver}, ["solver.accelerate=false"]).build_solver()
    assert changed == solver.but(accelerate=False)


@pytest.mark.parametrize("complete", [False, True])
def test_a_dump_loads_to_the_same_thing_after_the_project_has_moved(complete):
    recipe = load(STACK + "channels: [{background: ./auto}]\nrecord: {hash: '1e5', z: [-0.8]}")
    if complete:
        recipe = recipe.but(microscope=built(recipe)[1], solver=recipe.build_solver())
    text = dump_recipe(pickle.loads(pickle.dumps(recipe)), FILE.parent)
    assert text.startswith("version: 2\n")
    assert ("accelerate" in text) == complete
    assert plain(load(text)) == plain(recipe)
    moved = FILE.parent.rename("moved")
    assert load_recipe(moved / FILE.name).input.path == moved.absolute() / "cell.tif"


WRAPPER = """
    import refocal

    class Wrapper(refocal.Solver):
        name = "wrapper"
        inner: refocal.Solver
        mask: refocal.RecipePath | None = None
        def steps(self, problem):
            return self.inner.steps(problem)

    @refocal.hookimpl
    def refocal_solvers():
        return [Wrapper]
"""


def test_components_nest(install):
    install("wrapping", WRAPPER)
    text = STACK.replace("dv-em,", "wrapper, mask: m.tif,\n  inner: rl,")
    recipe = load(text, "solver.inner.iterations=4")
    solver = recipe.build_solver()
    assert solver.inner == RichardsonLucy(iterations=4)
    for each in (recipe, recipe.but(solver=solver)):
        Path("copy.yaml").write_text(dump_recipe(each))
        assert load_recipe("copy.yaml").build_solver() == solver
    assert "line 14: solver.inner: there is no solver" in refusal(text.replace("rl", "nothing"))


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**20), 10**20),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=8),
    st.sampled_from(["no", "010", "1e3", "tRue", "NULL", "1:30", "~", "+1", "1.", "<<"]),
)


@given(st.lists(SCALARS, max_size=20))
def test_any_value_survives_yaml(values):
    data = {"values": values, "word": "tRue"}
    assert repr(plain(parse_yaml(format_yaml(data), Location()))) == repr(data)


@pytest.mark.parametrize("record", [None, {"iterations": [7, 9]}])
@pytest.mark.parametrize(
    "override",
    [
        "microscope.na=1.1",
        "solver.iterations=2",
        "operator.depth_um=1",
        "input.voxel_um.0=0.2",
        "input.background=1",
        "channels.1.microscope.na=1.1",
    ],
)
def test_an_override_does_the_same_to_a_loaded_recipe_and_leaves_it_alone(override, record):
    keys = {
        "input": {"path": "cell.tif", "voxel_um": [0.3, 0.1, 0.1]},
        "microscope": {"name": "confocal", "na": 1.2, "emission_nm": 500},
        "operator": "convolution",
        "solver": {"name": "rl", "accelerate": False},
        "channels": [
            {},
            {"microscope": {"emission_nm": 600}, "solver": {"iterations": 9}, "background": 3},
        ],
        "record": record,
    }
    loaded = load_recipe(keys)
    assert load_with_file(loaded, [override])[0] == load_recipe(keys, [override])
    assert loaded == load_recipe(keys)


@pytest.mark.parametrize(
    ("shared", "own", "blamed"),
    [
        ("na:", "emission_nm: 500", "line 5: microscope.na"),
        ("na: 1.2", "emission_nm:", "line 8: channels.0.microscope.emission_nm"),
    ],
)
def test_a_required_key_that_is_blank_is_blamed_on_its_own_line(tmp_path, shared, own, blamed):
    lines = ["microscope:", "name: widefield", "immersion_index: 1.5", "sample_index: 1.4", shared]
    text = "\n  ".join(lines) + f"\nchannels:\n  - microscope:\n      {own}\n"
    (tmp_path / "blank.yaml").write_text(text)
    with pytest.raises(RefocalError, match=f"{blamed}: missing"):
        load_recipe(tmp_path / "blank.yaml").channel(0).microscope.build()
