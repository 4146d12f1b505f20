"""`refocal check`."""

from refocal.cli.options import RecipeArgument, SetOption


def check(recipe: RecipeArgument, overrides: SetOption = None) -> None:
    """Validate a recipe and print its plan, without restoring anything."""
    from refocal.cli.compare import check_comparison
    from refocal.cli.output import say, table
    from refocal.pipeline.batch import Batch
    from refocal.pipeline.failures import Failures
    from refocal.pipeline.overview import overview
    from refocal.pipeline.plan import make_plan
    from refocal.pipeline.workers import local_allowance
    from refocal.recipe.load import load_with_file

    loaded, file = load_with_file(recipe, overrides or ())
    if loaded.is_comparison:
        check_comparison(loaded, file)
        return
    failures, ready = Failures(), 0
    for target in Batch.of(loaded, file).targets(failures):
        with failures.isolating(target.label):
            plan = make_plan(target.recipe, target.source, local_allowance(loaded))
            for title, rows in overview(plan, target):
                table(title, rows)
            ready += 1
    failures.raise_any(ready)
    say("The recipe is ready to run.")
