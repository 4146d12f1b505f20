"""`refocal schema`."""

from typing import Annotated

import typer

from refocal.cli.output import say


def schema(
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the keys as a page for people instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of recipes, installed plugins included."""
    import json

    from refocal.recipe.reference import reference_page
    from refocal.recipe.schema import recipe_schema

    say(reference_page() if markdown else json.dumps(recipe_schema(), indent=2))
