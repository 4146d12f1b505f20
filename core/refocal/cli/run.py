"""`refocal run`."""

from contextlib import closing

from refocal.cli.options import RecipeArgument, SetOption


def run(recipe: RecipeArgument, overrides: SetOption = None) -> None:
    """Restore the images that a recipe names."""
    from refocal.cli.progress import TerminalReporter
    from refocal.pipeline import runner

    with closing(TerminalReporter()) as reporter:
        runner.run(recipe, overrides or (), reporter)
