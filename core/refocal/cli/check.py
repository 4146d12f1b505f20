"""`refocal check`."""

from refocal.cli.options import OverwriteOption, RecipeArgument, SetOption


def check(
    recipe: RecipeArgument, overrides: SetOption = None, overwrite: OverwriteOption = False
) -> None:
    """Validate a recipe and print its plan, without restoring anything."""
    from refocal.apps.overview import overview
    from refocal.apps.stages import dry_run
    from refocal.cli.compare import check_comparison
    from refocal.cli.output import say, table
    from refocal.outputs.batch import Batch
    from refocal.outputs.failures import Failures
    from refocal.outputs.shared import SharedEstimates
    from refocal.recipe.load import load_with_file

    loaded, file = load_with_file(recipe, overrides or ())
    if loaded.is_comparison:
        check_comparison(loaded, file, overwrite)
        return
    batch, failures, ready = Batch.of(loaded, file, overwrite), Failures(), 0
    for target in batch.targets(failures):
        with failures.isolating(target.label):
            for title, rows in overview(dry_run(target, SharedEstimates(batch)), target):
                table(title, rows)
            ready += 1
    failures.raise_any(ready)
    say("The recipe is ready to run.")
