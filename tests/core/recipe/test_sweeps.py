import time

import jsonschema
import pytest
import yaml

from refocal import RefocalError, dump_recipe, load_recipe
from refocal.recipe.schema import recipe_schema

RECIPE = """\
input: {simulate: {specimen: {name: beads, count: 5}, shape: [8, 16, 16], seed: 3}, background: 7}
microscope: {name: widefield, na: 1.4, immersion_index: 1.515, sample_index: 1.33, emission_nm: 530}
camera: {offset: 100, gain: 2}
solver: {iterations: 5}
compare:
"""
LABELS = {
    "{solver: {iterations: [10, 20]}}": ["iterations=10", "iterations=20"],
    "{label: 5, solver: [rl, map]}": ["5 solver=rl", "5 solver=map"],
    "{solver: {name: [rl, map], iterations: 2}}": [
        "iterations=2 solver=rl",
        "iterations=2 solver=map",
    ],
    "{solver: {name: map, prior: [hessian, total-variation]}}": [
        "map prior=hessian",
        "map prior=total-variation",
    ],
    "{solver: [rl, {name: map, weight: [1, 2]}]}": [
        "solver=rl",
        "solver=(map weight=1)",
        "solver=(map weight=2)",
    ],
    "{microscope: {na: [1.2, 1.4]}, input: {background: [100, auto]}}": [
        "na=1.2 background=100",
        "na=1.2 background=auto",
        "na=1.4 background=100",
        "na=1.4 background=auto",
    ],
    "{microscope: {na: [1]}, input: {simulate: {microscope: {na: [1.2]}}}}": [
        "microscope.na=1 input.simulate.microscope.na=1.2"
    ],
    "{operator: {z_um: [[1, 2], [3]]}}": ["z_um=[1, 2]", "z_um=[3]"],
    "{operator: {z_um: [1, 2]}}": ["z_um=[1, 2]"],
    "{input: {voxel_um: [null, 0.1, 0.1]}, label: a}": ["a"],
    "{input: {background: [[0, 100], [5, 110]]}, label: a}": ["a"],
    "{input: {crop: {z: [[0, 4], [4, 8]], y: [0, 8]}}, label: a}": ["a z=[0, 4]", "a z=[4, 8]"],
    "{camera: {plane_gains: [auto, null]}}": ["plane_gains=auto", "plane_gains=null"],
    "{channels: [{background: [1, 2]}], label: a}": ["a background=1", "a background=2"],
    "{memory_gb: [1, 2], device: cpu}": ["device=cpu memory_gb=1", "device=cpu memory_gb=2"],
    "{input: {simulate: {specimen: {count: [1, 2]}}}}": ["count=1", "count=2"],
}


def load(folder, *entries, head=""):
    path = folder / "recipe.yaml"
    path.write_text(head + RECIPE + "".join(f"  - {entry}\n" for entry in entries))
    return load_recipe(path)


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(recipe_schema())


@pytest.mark.parametrize("entry", LABELS)
def test_a_list_is_a_sweep_unless_its_key_takes_it(tmp_path, validator, entry):
    recipe = load(tmp_path, entry)
    assert [each.label for each in recipe.compare] == LABELS[entry]
    validator.validate(yaml.safe_load(f"{RECIPE}  - {entry}".replace("label: 5", "label: a")))
    text = dump_recipe(recipe)
    validator.validate(yaml.safe_load(text))
    assert load_recipe(yaml.safe_load(text)).compare == recipe.compare
    assert load_recipe(dict(recipe)).compare == recipe.compare


@pytest.mark.parametrize("entry", ["{solver: {iterations: [2, many]}}", "{label: [a, b]}"])
def test_the_schema_checks_what_is_swept(validator, entry):
    assert not validator.is_valid(yaml.safe_load(f"{RECIPE}  - {entry}"))


def test_an_entry_changes_only_the_keys_that_it_gives(tmp_path):
    entry = "{input: {simulate: {specimen: {diameter_um: 1}}}, camera: {gain: 3, flat: f.tif}}"
    written = load(tmp_path, entry)
    for recipe in written, load_recipe(yaml.safe_load(dump_recipe(written))):
        own = recipe.with_entry(recipe.compare[0])
        simulation, camera = own.input.simulate, own.camera
        assert (simulation.specimen.count, simulation.specimen.diameter_um) == (5, 1)
        assert (simulation.seed, own.input.background) == (3, 7)
        assert (camera.offset, camera.gain, camera.flat) == (100, 3, tmp_path / "f.tif")


def test_an_entry_overrules_a_channel(tmp_path):
    channel = "{name: confocal, excitation_nm: 488, pinhole_au: 1, na: 1.3}"
    head = f"channels: [{{action: skip}}, {{microscope: {channel}, background: 1}}]\n"
    entry = "{microscope: {pinhole_au: 2, na: 1.2}, input: {background: 2}, "
    recipe = load(tmp_path, entry + "channels: [{}, {microscope: {na: 1.1}}]}", head=head)
    own = recipe.with_entry(recipe.compare[0], 1)
    psf = own.channel(1).microscope.build()
    assert (psf.name, psf.pinhole_au, psf.na, own.channel(1).background) == ("confocal", 2, 1.1, 2)
    assert own.channel(0).action == "skip"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{microscope: {nq: [1, 2]}}", r"microscope.nq: unknown key"),
        ("{input: {background: [1, -1]}}", r"input.background"),
        ("{input: {voxel_um: [0.2um, 0.1, 0.1]}}", r"input.voxel_um.0: .*Leave the unit out"),
        ("{input: {simulate: {sead: 1}}}", r"input.simulate.sead: .*'seed'"),
        ("{camera: {saturation: 50}}", r"camera.saturation: .*above offset"),
        ("{solver: {iterations: []}}", r"solver.iterations: .*empty"),
        ("{solver: {iterations: [1, 1]}}", r"label: 'iterations=1' already"),
        ("{label: [a, b]}", r"label: should be text"),
        ("{output: a}", r"output: unknown key"),
    ],
)
def test_a_mistake_names_the_entrys_line(tmp_path, entry, message):
    with pytest.raises(RefocalError, match=rf"line 7: compare\.1\.{message}"):
        load(tmp_path, "{solver: [rl, map]}", entry)


def test_too_large_a_product_is_refused_at_once(tmp_path):
    values = list(range(1, 11))
    assert len(load(tmp_path, {"camera": {"gain": values, "offset": values}}).compare) == 100
    camera = {key: list(range(1, 100)) for key in ["gain", "offset", "read_noise", "blank"]}
    start = time.process_time()
    with pytest.raises(RefocalError, match=r"line 6: compare\.0: .*at most 100 entries"):
        load(tmp_path, {"camera": camera})
    assert time.process_time() - start < 2
