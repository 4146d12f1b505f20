"""`refocal run`."""

from contextlib import closing

from refocal.cli.options import RecipeArgument, SetOption


def run(recipe: RecipeArgument, overrides: SetOption = None) -> None:
    """Restore the images that a recipe names; with `compare` or `figures`, do as compare does."""
    from refocal.cli.compare import compare
    from refocal.cli.progress import TerminalReporter
    from refocal.pipeline import runner
    from refocal.recipe.load import load_recipe

    if load_recipe(recipe, overrides or ()).is_comparison:
        compare(recipe, overrides)
        return
    with closing(TerminalReporter()) as reporter:
        runner.run(recipe, overrides or (), reporter)
