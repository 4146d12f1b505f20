import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from refocal import dump_recipe, load_recipe
from refocal.cli import main
from refocal.components.registry import installed
from refocal.recipe.reference import reference_page
from refocal.recipe.schema import recipe_schema

ROOT = Path(__file__).parents[3]
STACK = """
input: {path: a.tif, voxel_um: [0.24, 0.1, 0.1], z_direction: auto, background: dark.tif}
microscope: {name: confocal, na: 1.4, immersion_index: 1.515, sample_index: water, pinhole_au: 1}
channels:
  - {microscope: {emission_nm: 525, excitation_nm: 488}}
  - {microscope: {emission_nm: 700, excitation_nm: 561}, background: 104}
operator: strata
solver: {name: dv-em, iterations: 100}
compare:
  - {label: plain, solver: {name: dv-em, accelerate: false, iterations: auto}}
  - {label: one, operator: {name: convolution, depth_um: 0}}
truth: specimen.ome.tif
output: out
device: auto
memory_gb: 8
"""
LIGHT_FIELD = """
input: {path: frame.tif, background: 0}
microscope:
  {name: light-field, magnification: 20, na: 0.5, immersion_index: 1.33, sample_index: 1.33,
   emission_nm: 525, lenslet_pitch_um: 125, lenslet_focal_length_um: 2500}
operator: {name: light-field, z_um: {start: -40, stop: 40, step: 5}, supersample: 8, white: w.tif}
solver: {name: rl, iterations: 30}
"""


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(recipe_schema())


def test_the_command_prints_a_valid_schema(capsys):
    assert main(["schema"]) == 0
    jsonschema.Draft202012Validator.check_schema(json.loads(capsys.readouterr().out))


@pytest.mark.parametrize("text", [STACK, LIGHT_FIELD], ids=["stack", "light field"])
def test_accepts_a_recipe_and_its_record(validator, text):
    keys = yaml.safe_load(text)
    validator.validate(keys)
    recipe = load_recipe(keys)
    psf = recipe.channel(0).microscope.build()
    record = recipe.but(
        microscope=psf,
        operator=recipe.build_operator(psf),
        solver=recipe.build_solver(),
        record={"origin_um": [-0.82, 0, 0]},
    )
    validator.validate(yaml.safe_load(dump_recipe(record)))


def test_accepts_every_bundled_recipe(validator):
    bundled = installed().recipes().usable
    assert "demo" in bundled
    for name, path in bundled.items():
        validator.validate(yaml.safe_load(path.read_bytes()))
        validator.validate(yaml.safe_load(dump_recipe(load_recipe(name))))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("voxel_um", "voxel"),
        ("confocal", "confocl"),
        ("confocal", "widefield"),
        ("strata", "strat"),
        ("iterations: 100", "iterations: many"),
        ("emission_nm: 525", "emision_nm: 525"),
        ("depth_um", "spacing_um"),
        ("memory_gb: 8", "memory_gb: -8"),
    ],
)
def test_rejects_a_typo(validator, old, new):
    assert not validator.is_valid(yaml.safe_load(STACK.replace(old, new)))


def test_includes_installed_plugins(install, validator):
    install("refocal_starter", (ROOT / "examples/starter/refocal_starter.py").read_text())
    keys = yaml.safe_load((ROOT / "examples/starter/recipe.yaml").read_text())
    jsonschema.Draft202012Validator(recipe_schema()).validate(keys)
    assert not validator.is_valid(keys)


def test_the_reference_is_current():
    written = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert written == reference_page() + "\n", "run: refocal schema --markdown > docs/reference.md"
