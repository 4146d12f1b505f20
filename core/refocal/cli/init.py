import codecs
import sys
from pathlib import Path
from typing import Annotated

import typer

from refocal.cli.output import say, tell


def init(
    image: Annotated[
        Path, typer.Argument(metavar="IMAGE", help="A microscope's file, or a folder of planes.")
    ],
    microscope: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The kind of microscope, if the file does not say."),
    ] = None,
    axes: Annotated[
        str | None, typer.Option(metavar="ZCYX", help="The file's axes, if it does not name them.")
    ] = None,
) -> None:
    """Print a commented recipe, filled in from a file's metadata."""
    from refocal.apps.starter import MARK, starter_recipe

    text, blanks = starter_recipe(image, microscope, axes)
    if sys.platform == "win32" or codecs.lookup(sys.stdout.encoding or "utf-8").name != "utf-8":
        # A recipe is UTF-8, but only ASCII outlasts every shell's `>`. YAML reads these escapes.
        text = text.encode("ascii", "backslashreplace").decode()
    say(text)
    if blanks:
        tell(f"Not in the file, and so marked {MARK}: {', '.join(blanks)}")
