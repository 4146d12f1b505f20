import codecs
import sys
from pathlib import Path
from typing import Annotated

import typer

from refocal.cli.options import OverwriteOption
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
    white: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A light field's evenly lit frame.")
    ] = None,
    dark: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A frame that was taken with no light.")
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A light field's optics: the YAML file of oLaF, or napari-LF's metadata.txt.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="RECIPE", help="Write the recipe to this file."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Print or write a commented recipe, filled in from a file's metadata."""
    from refocal.apps.starter.lines import MARK
    from refocal.apps.starter.request import Request

    request = Request(image, microscope, axes, white, dark, settings, output, overwrite)
    text, blanks = request.start()
    if output:
        say(f"Wrote {output}.")
    elif sys.platform == "win32" or codecs.lookup(sys.stdout.encoding or "utf-8").name != "utf-8":
        # A recipe is UTF-8, but only ASCII outlasts every shell's `>`. YAML reads these escapes.
        say(text.encode("ascii", "backslashreplace").decode())
    else:
        say(text)
    if blanks:
        tell(f"Not in the file, and so marked {MARK}: {', '.join(blanks)}")
