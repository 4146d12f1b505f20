"""`refocal compare`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from refocal.cli.options import OverwriteOption, RecipeArgument, SetOption

if TYPE_CHECKING:
    from refocal.apps.compare.runner import Report
    from refocal.recipe.sections import Recipe

OF_ONE_ENTRY = ("solver", "time", "jobs")
"""Rows of a run's plan that would be taken for the whole comparison's."""


def compare(
    recipe: RecipeArgument, overrides: SetOption = None, overwrite: OverwriteOption = False
) -> None:
    """Run several solvers or operators on one image, and write a report."""
    from refocal.apps.compare import runner
    from refocal.cli.progress import TerminalReporter
    from refocal.solving.stopping import Progress

    with closing(TerminalReporter()) as reporter:
        labels = set()

        def watch(label: str, progress: Progress) -> None:
            if label not in labels:
                labels.add(label)
                reporter.start(label)
            reporter.advance(progress.iteration / progress.total)

        report = runner.compare(recipe, overrides or (), watch, overwrite=overwrite)
    _summarise(report)


def check_comparison(recipe: "Recipe", recipe_file: Path | None, overwrite: bool) -> None:
    """`refocal check` for a comparison: the plan of the operator that gives the grid."""
    from refocal.apps.compare.folder import Folder
    from refocal.apps.compare.planning import plan_comparison
    from refocal.apps.overview import overview
    from refocal.arrays.memory import GB, budget_bytes
    from refocal.cli.output import say, table
    from refocal.outputs.batch import Target
    from refocal.outputs.methods import shown
    from refocal.outputs.names import Outputs
    from refocal.pipeline.plan import Plan, Resources
    from refocal.pipeline.tiles import Tiles

    contest = plan_comparison(recipe)
    setup, device = contest.setups[0], contest.device
    limit_gb = budget_bytes(recipe.memory_gb, device) / GB
    plan = Plan(setup, Tiles.whole(setup.prepared.shape[1:]), 1, Resources(), limit_gb, device.name)
    target = Target(
        contest.recipe, setup.source, Outputs(Folder.of(contest, recipe_file, overwrite).path)
    )
    for heading, rows in overview(plan, target):
        table(heading, (row for row in rows if row[0] not in OF_ONE_ENTRY))
    table("Entries", ([it.label, it.operator.name, shown(it.solver)] for it in contest.contenders))
    for note in contest.notes[len(setup.notes) :]:
        say(note)
    say("The comparison is ready to run.")


def _summarise(report: "Report") -> None:
    from refocal.apps.compare.charts import title
    from refocal.apps.compare.folder import REPORT
    from refocal.apps.compare.report import number
    from refocal.cli.output import say, table
    from refocal.cli.progress import short_path

    if outcomes := report.comparison.outcomes:
        rows = ([each.label, *map(number, each.final.values())] for each in outcomes)
        table("", [["Entry", *map(title, outcomes[0].final)], *rows])
    for plate in report.plates:
        table(plate.name, ([label, number(value)] for label, value in plate.measures.items()))
    for note in report.comparison.notes:
        say(note)
    say(f"The report is {short_path(report.folder / REPORT)}")
