"""A simulation as files, which `run` and `compare` take like any recording."""

import logging
from pathlib import Path

from refocal.io import atomic_writes, check_output, output_stem, read_mark, write_volume
from refocal.outputs.names import (
    NAME,
    SIMULATED_IMAGE,
    TRUTH,
    Inputs,
    named_inputs,
    read_keys,
    section,
)
from refocal.outputs.ownership import check_own
from refocal.recipe.dump import dump_recipe
from refocal.recipe.merging import merged
from refocal.recipe.sections import Entry, Recipe
from refocal.recipe.simulation import Simulation
from refocal.simulation import simulate

DEFAULT_NAME = "simulation"
ENDINGS = {"image": SIMULATED_IMAGE, "truth": ".truth.ome.tif", "recipe": ".simulated.yaml"}
MARKS = {"image": "simulated", "truth": TRUTH}


def save_simulation(
    recipe: Recipe, recipe_file: Path | None, overwrite: bool = False
) -> dict[str, Path]:
    """Writes beside the recipe's `output`, which is left for the restored volume."""
    output = _output(recipe, recipe_file)
    paths = {what: output.with_name(output_stem(output) + end) for what, end in ENDINGS.items()}
    inputs = Inputs([*named_inputs(recipe.but(truth=None)), *filter(None, [recipe_file])])
    inputs.protect(paths.values(), "simulation")
    check_output(paths["image"])
    check_output(paths["truth"])
    if not overwrite:
        _check_own(paths)

    simulated = simulate(recipe)
    if len(recipe.channels) > 1:
        logging.getLogger("refocal").warning("channels: only the first is simulated.")
    acquisition, grid = simulated.acquisition, simulated.grid
    known = {key: getattr(acquisition, key) for key in ("first_focus_um", "z_direction")}
    geometry = {key: value for key, value in known.items() if value is not None}
    restoring = recipe.but(
        input=recipe.input.but(
            path=paths["image"], simulate=None, axes=None, positions=None, **geometry
        ),
        channels=recipe.channels[:1],
        compare=[_with_full_simulation(entry, simulated.settings) for entry in recipe.compare],
        truth=paths["truth"],
        output=output,
        record=None,
    )
    with atomic_writes({ENDINGS[what]: path for what, path in paths.items()}) as folder:
        image, truth, text = (folder / ending for ending in ENDINGS.values())
        write_volume(image, simulated.image, acquisition.voxel_um, mark=MARKS["image"])
        write_volume(truth, simulated.truth(), grid.voxel_um, mark=MARKS["truth"])
        text.write_text(dump_recipe(restoring, output.parent), "utf-8")
    return paths


def _with_full_simulation(entry: Entry, settings: Simulation) -> Entry:
    """An entry whose own simulation has all keys, since the recipe's is replaced by a file."""
    if not (entry.input and entry.input.simulate):
        return entry
    simulation = merged(settings, entry.input.simulate, "input.simulate")
    return entry.but(input=entry.input.but(simulate=simulation))


def _check_own(paths: dict[str, Path]) -> None:
    """Refuses files that no simulation wrote. Version 0.1.0's are known by their recipe."""
    is_named = section(read_keys(paths["recipe"]), "input").get("path") == paths["image"].name
    own = {paths["recipe"]: is_named}
    for what, mark in MARKS.items():
        own[paths[what]] = read_mark(paths[what]) in (mark, "" if is_named else mark)
    check_own(own, own.__getitem__, "an earlier simulation")


def _output(recipe: Recipe, recipe_file: Path | None) -> Path:
    home = recipe_file.absolute().parent if recipe_file else Path.cwd()
    output = Path(str(recipe.output or home).replace(NAME, DEFAULT_NAME))
    # Beside `output: .` would be outside the user's folder.
    if any(here.resolve().is_relative_to(output.resolve()) for here in (home, Path.cwd())):
        return output / f"{DEFAULT_NAME}.ome.tif"
    return output
