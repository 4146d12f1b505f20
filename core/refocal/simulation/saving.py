"""A simulation as files, which `run` and `compare` take like any recording."""

import logging
from pathlib import Path

from refocal.errors import RefocalError
from refocal.files import check_output, output_stem, whole, write_volume
from refocal.pipeline.outputs import NAME, Inputs, named_inputs
from refocal.recipe.dump import dump_recipe
from refocal.recipe.sections import Recipe
from refocal.simulation.microscope import simulate

DEFAULT_NAME = "simulation"
ENDINGS = {"image": ".image.ome.tif", "truth": ".truth.ome.tif", "recipe": ".simulated.yaml"}


def save_simulation(recipe: Recipe, recipe_file: Path | None) -> dict[str, Path]:
    """Writes beside the recipe's `output`, which is left for the restored volume."""
    output = _output(recipe, recipe_file)
    paths = {what: output.with_name(output_stem(output) + end) for what, end in ENDINGS.items()}
    inputs = Inputs([*named_inputs(recipe.but(truth=None)), *filter(None, [recipe_file])])
    for path in paths.values():
        if source := inputs.changed_by(path):
            raise RefocalError(
                f"output: writing {path} would change {source}, which is an input of this "
                "simulation. Choose another name or folder."
            )
    check_output(paths["image"])
    check_output(paths["truth"])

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
        truth=paths["truth"],
        output=output,
        record=None,
    )
    # Nested, so that none of the three replaces an earlier one unless all could be written.
    with (
        whole(paths["recipe"]) as text,
        whole(paths["truth"]) as truth,
        whole(paths["image"]) as image,
    ):
        write_volume(image, simulated.image, acquisition.voxel_um)
        write_volume(truth, simulated.truth(), grid.voxel_um)
        text.write_text(dump_recipe(restoring, output.parent), "utf-8")
    return paths


def _output(recipe: Recipe, recipe_file: Path | None) -> Path:
    home = recipe_file.absolute().parent if recipe_file else Path.cwd()
    output = Path(str(recipe.output or home).replace(NAME, DEFAULT_NAME))
    # Beside `output: .` would be outside the user's folder.
    if any(here.resolve().is_relative_to(output.resolve()) for here in (home, Path.cwd())):
        return output / f"{DEFAULT_NAME}.ome.tif"
    return output
