"""The starter plugin, and the pages on plugins and recipes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from plugging import write_distribution
from refocal import load_recipe
from refocal.cli import main

ROOT = Path(__file__).parents[1]
STARTER = ROOT / "examples/starter"


def blocks(page, language, until=None):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    text = text[: text.index(until)] if until else text
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def test_the_guide_shows_the_code_of_the_starter():
    source = "".join(path.read_text() for path in STARTER.glob("*.*") if path.is_file())
    for block in blocks("plugins.md", "(?:python|toml)", until="## The contracts"):
        assert block in source


def test_the_starter_conforms(tmp_path):
    write_distribution(tmp_path, "refocal_starter")
    paths = {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, STARTER]))}
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", STARTER]
    finished = subprocess.run(
        command, cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout


def test_the_starter_recipe_runs(install, tmp_path):
    install("refocal_starter", (STARTER / "refocal_starter.py").read_text())
    output = f"output={tmp_path / 'starter.ome.tif'}"
    assert main(["run", STARTER / "recipe.yaml", "--set", output]) == 0
    assert load_recipe(tmp_path / "starter.run.yaml").build_solver().name == "isra"


@pytest.mark.parametrize("text", blocks("recipes.md", "yaml"), ids=lambda text: text[:12])
def test_the_recipes_in_the_manual_are_valid(text, tmp_path):
    (tmp_path / "shown.yaml").write_text(text)
    recipe = load_recipe(tmp_path / "shown.yaml")
    for each in (recipe, *map(recipe.with_entry, recipe.compare)):
        assert each.build_solver().name in (("dv-em", "rl") if recipe.solver.name else ("map",))
    if recipe.microscope.name:
        assert recipe.channel(1).microscope.build().emission_nm == 460


def test_the_overrides_in_the_manual_work():
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    for override in re.findall(r"^\| `(\S+=\S+)`", page, re.MULTILINE):
        assert load_recipe("demo", [override]) != load_recipe("demo")
