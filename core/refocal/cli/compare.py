"""`refocal compare`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from refocal.cli.options import OverwriteOption, RecipeArgument, SetOption

if TYPE_CHECKING:
    from refocal.apps.compare.runner import Report
    from refocal.recipe.sections import Recipe

OF_ONE_ENTRY = ("solver", "time", "jobs", "tiles")
"""Rows of a run's plan that would be taken for the whole comparison's."""


def compare(
    recipe: RecipeArgument, overrides: SetOption = None, overwrite: OverwriteOption = False
) -> None:
    """Run several variants of a recipe, and write a report."""
    from refocal.apps.compare import runner
    from refocal.cli.progress import TerminalReporter

    with closing(TerminalReporter()) as reporter:
        labels = set()

        def watch(label: str, share: float) -> None:
            if label not in labels:
                labels.add(label)
                reporter.start(label)
            reporter.advance(share)

        report = runner.compare(recipe, overrides or (), watch, overwrite=overwrite)
    _summarise(report)


def check_comparison(recipe: Recipe, recipe_file: Path | None, overwrite: bool) -> None:
    """`refocal check` for a comparison: the plan of the entry that gives the grid."""
    from refocal.apps.compare.folder import Folder
    from refocal.apps.compare.planning import plan_comparison
    from refocal.apps.compare.running import planning_notes
    from refocal.apps.overview import overview
    from refocal.cli.output import say, table
    from refocal.outputs.batch import Target
    from refocal.outputs.methods import shown
    from refocal.outputs.names import Outputs

    completed, plans = plan_comparison(recipe)
    folder = Folder.of(recipe, completed, plans, recipe_file, overwrite)
    plan = next(iter(plans.values())).plan
    target = Target(plan.setup.recipe, plan.setup.source, Outputs(folder.path))
    for heading, rows in overview(plan, target):
        if heading != "Notes":
            table(heading, (row for row in rows if row[0] not in OF_ONE_ENTRY))
    setups = {str(it.label): plans[str(it.label)].plan.setup for it in recipe.compare}
    entries = ([key, it.operator.name, shown(it.channels[0].solver)] for key, it in setups.items())
    table("Entries", entries)
    table("Notes", ([note] for note in planning_notes(plans)))
    say("The comparison is ready to run.")


def _summarise(report: Report) -> None:
    from refocal.apps.compare.charts import title
    from refocal.apps.compare.folder import REPORT
    from refocal.apps.compare.report import number
    from refocal.cli.output import say, table
    from refocal.cli.progress import short_path

    if outcomes := report.comparison.outcomes:
        rows = ([each.label, *map(number, each.final.values())] for each in outcomes)
        table("", [["Entry", *map(title, outcomes[0].final)], *rows])
    for figure in report.figures:
        table(figure.name, ([label, number(value)] for label, value in figure.measures.items()))
    for note in report.comparison.notes:
        say(note)
    say(f"The report is {short_path(report.folder / REPORT)}")
