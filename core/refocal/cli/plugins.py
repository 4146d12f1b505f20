"""`refocal plugins`."""

from textwrap import fill
from typing import Annotated, Any

import typer

from refocal.cli.output import say, table
from refocal.errors import RefocalError


def plugins(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A component whose keys to show.")
    ] = None,
) -> None:
    """List what is installed, or the keys of one microscope, operator, solver or prior."""
    if name is None:
        _list_all()
    else:
        _list_keys(name)


def _list_all() -> None:
    from refocal.cli.app import plugin_commands
    from refocal.components.registry import installed, summary
    from refocal.io.reader import readers
    from refocal.recipe.sections import KINDS

    registry = installed()
    catalogues: list[Any] = [registry.components(base) for base in KINDS.values()]
    plugin_commands()  # Reports the broken ones.
    for catalogue in (*catalogues, registry.commands(), registry.recipes()):
        rows = [
            (name, plugin.distribution, summary(item) if callable(item) else "")
            for name, claims in catalogue.claims.items()
            for item, plugin in claims.items()
        ]
        table(f"{catalogue.kind.capitalize()}s", rows)
    claims = [claim for each in readers().claims.values() for claim in each.items()]
    table("Readers", ((r.name, plugin.distribution, " ".join(r.suffixes)) for r, plugin in claims))
    table("Plugins", ((each.name, each.distribution, each.version) for each in registry.plugins))
    table("Problems", ([problem] for problem in registry.problems))
    say("For a component's keys: refocal plugins NAME")


def _list_keys(name: str) -> None:
    from refocal.components.registry import installed, summary
    from refocal.components.spelling import suggest
    from refocal.recipe.reference import keys_of
    from refocal.recipe.sections import KINDS

    catalogues = [installed().components(base) for base in KINDS.values()]
    found = [catalogue for catalogue in catalogues if name in catalogue.claims]
    if not found:
        names = {each for catalogue in catalogues for each in catalogue.claims}
        raise RefocalError(f"There is no component named {name!r}. {suggest(name, names)}")
    for catalogue in found:
        say(f"{catalogue.kind} {name}: {summary(catalogue[name])}\n")
        for key, takes, default, meaning in keys_of(catalogue[name]):
            note = default if default in ("", "required") else f"default: {default}"
            say(_wrapped(f"{key}: {takes.replace('`', '')}" + (note and f" ({note})"), "  "))
            say(_wrapped(meaning, "      "))
        say()


def _wrapped(text: str, indent: str) -> str:
    return fill(text, 100, initial_indent=indent, subsequent_indent="      ")
