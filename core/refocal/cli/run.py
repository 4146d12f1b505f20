"""`refocal run`."""

from contextlib import closing

from refocal.cli.options import OverwriteOption, RecipeArgument, SetOption


def run(
    recipe: RecipeArgument, overrides: SetOption = None, overwrite: OverwriteOption = False
) -> None:
    """Restore the images that a recipe names; with `compare` or `figures`, do as compare does."""
    from refocal.apps.run import run_batch
    from refocal.cli.compare import compare
    from refocal.cli.progress import TerminalReporter
    from refocal.outputs.batch import Batch
    from refocal.recipe.load import load_with_file

    loaded, file = load_with_file(recipe, overrides or ())
    if loaded.is_comparison:
        compare(recipe, overrides, overwrite)
        return
    with closing(TerminalReporter()) as reporter:
        run_batch(Batch.of(loaded, file, overwrite), reporter)
