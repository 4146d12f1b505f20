"""`refocal simulate`."""

from refocal.cli.options import OverwriteOption, RecipeArgument, SetOption


def simulate(
    recipe: RecipeArgument, overrides: SetOption = None, overwrite: OverwriteOption = False
) -> None:
    """Image a known specimen. Writes the image, the truth and a recipe that restores the image."""
    from refocal.apps.simulate import save_simulation
    from refocal.cli.output import table
    from refocal.cli.progress import short_path
    from refocal.recipe.load import load_with_file

    paths = save_simulation(*load_with_file(recipe, overrides or ()), overwrite)
    table("Simulated:", ([what, short_path(path)] for what, path in paths.items()))
