"""`refocal psf`."""

from typing import Annotated

import typer

from refocal.cli.options import OverwriteOption, SetOption


def psf(
    source: Annotated[
        str,
        typer.Argument(metavar="RECIPE|BEADS", help="A recipe, or a stack of one bead or of many."),
    ],
    overrides: SetOption = None,
    depth_um: Annotated[
        list[float] | None,
        typer.Option(min=0, max=10_000, help="The point's depth below the coverslip. Repeatable."),
    ] = None,
    fit: Annotated[
        bool,
        typer.Option("--fit", help="Fit a pupil to the beads, and write it for recipes to name."),
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a recipe's PSF, or one distilled from beads, with a picture and its widths."""
    import math

    from refocal.apps.psf import export_psf
    from refocal.cli.output import say, table

    descriptions, views, others = export_psf(
        source, overrides or (), depth_um or (), overwrite, fit
    )
    for title, description in descriptions.items():
        table(title, description)
    widths = [
        [view.title, *("too wide" if math.isnan(um) else f"{um:.3f}" for um in view.widths_um)]
        for view in views.values()
        if view.widths_um
    ]
    if widths:
        table("Full width at half maximum, um", [["", "z", "y", "x"], *widths])
    for path in (*views, *others):
        say(f"Wrote {path}")
