"""Checks, simulations and plotting helpers for the figures."""

from typing import Any

import numpy as np

from refocal import (
    Comparison,
    EntryResult,
    Figure,
    Floats,
    Grid,
    PsfModel,
    Recipe,
    RefocalError,
    Simulated,
    Specimen,
    simulate,
)

Axes = Any
"""A `matplotlib.axes.Axes`."""


def require_simulation(figure: Figure, recipe: Recipe, kind: type[Specimen] = Specimen) -> None:
    settings = recipe.input.simulate
    if settings is None or not isinstance(settings.specimen, kind):
        specimen = "" if kind is Specimen else f", with the specimen {kind.name}"
        raise RefocalError(f"figures: {figure.name} needs input.simulate{specimen}.")


def require_truth(figure: Figure, recipe: Recipe) -> None:
    if not (recipe.compare and (recipe.truth or recipe.input.simulate)):
        raise RefocalError(f"figures: {figure.name} needs entries under `compare`, and a truth.")


def simulated(recipe: Recipe, **changes: Any) -> Simulated:
    """The recipe's simulation, with some of its keys changed."""
    assert recipe.input.simulate
    settings = recipe.input.simulate.but(**changes)
    return simulate(recipe.but(input=recipe.input.but(simulate=settings)))


def imaging_optics(recipe: Recipe) -> PsfModel:
    """The microscope that forms the simulated image."""
    assert recipe.input.simulate
    return recipe.input.simulate.microscope.over(recipe.channel(0).microscope).build()


def truth_of(result: Comparison | EntryResult) -> Floats:
    if result.truth is None:
        raise RefocalError("figures: the specimen lies outside the result. Move it into view.")
    return result.truth


def literal(label: str) -> str:
    """A label that Matplotlib neither reads as mathematics nor leaves out of a legend."""
    return " " * label.startswith("_") + label.replace("$", r"\$")


def depths_of(grid: Grid) -> Floats:
    """The depths of the result's planes, in micrometres."""
    return np.array(grid.depths_um[grid.crop[0]])


def xz(volume: Floats) -> Floats:
    """The section through the middle of the field."""
    return volume[:, volume.shape[1] // 2]


def on_axis(volume: Floats) -> Floats:
    return xz(volume)[:, volume.shape[2] // 2]


def centred(count: int, step: float) -> Floats:
    """Positions along an axis, from its middle voxel."""
    return step * (np.arange(count) - count // 2)


def show(axes: Axes, view: Floats, down: Floats, across: Floats, title: str, **style: Any) -> None:
    """Draws an image at true aspect, from its row and column positions in micrometres."""
    axes.pcolormesh(across, down, view, **{"cmap": "gray", "rasterized": True, **style})
    axes.set(aspect="equal", ylim=(down.max(), down.min()))
    axes.set_title(literal(title), fontsize="medium")
