"""`refocal check`."""

from refocal.cli.options import RecipeArgument, SetOption


def check(recipe: RecipeArgument, overrides: SetOption = None) -> None:
    """Validate a recipe and print its plan, without restoring anything."""
    from refocal.cli.compare import check_comparison
    from refocal.cli.output import say, table, tell
    from refocal.errors import RefocalError
    from refocal.pipeline.batch import Batch
    from refocal.pipeline.overview import overview
    from refocal.pipeline.plan import make_plan
    from refocal.pipeline.runner import load_with_file
    from refocal.pipeline.workers import local_allowance

    loaded, file = load_with_file(recipe, overrides or ())
    if loaded.is_comparison:
        check_comparison(loaded, file)
        return
    batch, failures = Batch.of(loaded, file), 0
    for own in batch.recipes:
        try:
            for target in batch.targets(own):
                plan = make_plan(target.recipe, target.source, local_allowance(own))
                for title, rows in overview(plan, target):
                    table(title, rows)
        except RefocalError as error:
            if not batch.is_pattern:
                raise
            failures += 1
            tell(f"error: {own.input.path}: {error}")
    if failures:
        raise RefocalError(f"{failures} of {len(batch.recipes)} files could not be restored.")
    say("The recipe is ready to run.")
