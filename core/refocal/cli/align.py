"""`refocal align`."""

from pathlib import Path
from typing import Annotated

import typer

from refocal.cli.options import OverwriteOption, SetOption


def align(
    source: Annotated[
        str,
        typer.Argument(
            metavar="BEADS|RECIPE",
            help="A stack or a plane of beads that glow in every channel, or a recipe for one.",
        ),
    ],
    overrides: SetOption = None,
    reference: Annotated[int, typer.Option(help="The channel that stays put, from 0.")] = 0,
    output: Annotated[
        Path | None, typer.Option(help="By default, BEADS-alignment.yaml in the working directory.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure the map between channels from beads, for a recipe's input.alignment."""
    from refocal.apps.align import align_channels
    from refocal.cli.output import say, table

    maps, acquisition, path = align_channels(source, overrides or (), reference, output, overwrite)
    is_stack = acquisition.shape[0] > 1
    for channel, found in maps.items():
        z, y, x = found.map.shift_um
        rows = {
            "beads": str(found.pairs),
            "shift y, x": f"{y:.3f}, {x:.3f} um",
            "shift z": f"{z:.3f} um" if is_stack else "not measured: that takes a stack",
            "gradient": "measured" if found.has_gradient else "none: too few beads span the field",
        }
        for label, (along, across) in ("before", found.before), ("after", found.after):
            planes = f", {along:.2f} planes" if is_stack else ""
            rows[f"median distance {label}"] = f"{across:.2f} pixels{planes}"
        table(f"Channel {channel}, against channel {reference}", rows.items())
    say(f"Wrote {path}\nTo use it, give a recipe `input: {{alignment: {path.name}}}`.")
