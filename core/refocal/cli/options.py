"""Arguments that commands share: `load_recipe(recipe, overrides or ())` takes both."""

from typing import Annotated

import typer

RecipeArgument = Annotated[
    str,
    typer.Argument(
        metavar="RECIPE", help="A recipe file, a bundled recipe's name or a run record."
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override one key, as in solver.iterations=50. Repeatable.",
    ),
]
OverwriteOption = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace an output that would otherwise be refused. Never an input."
    ),
]
