"""The report's pictures, as PNG. No label is drawn into one: the page's own text names them."""

import inspect
from dataclasses import dataclass, replace
from io import BytesIO
from statistics import median_high

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis

from refocal.apps.compare.results import Comparison, EntryResult
from refocal.errors import naming_failure
from refocal.io.picture import Panel, Projections, draw_panels, grey_levels
from refocal.model.geometry import Floats
from refocal.outputs.resampling import have_same_voxels
from refocal.recipe.figure import Figure

TITLES = {
    "iteration": "Iterations",
    "seconds": "Seconds",
    "deviance": "Deviance",
    "i_divergence": "I-divergence",
    "relative_error": "Relative error",
    "smoothed_error": "Smoothed error",
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
LINES = ("solid", "dashed", "dotted")
"""Line styles, by names that Matplotlib and CSS share."""
DOTS_PER_INCH = 130
OFF_SCALE = 4
"""A volume this many times dimmer or brighter than the common white shows little on that scale."""


@dataclass(frozen=True)
class DrawnFigure:
    """A figure's picture, caption and numbers."""

    name: str
    caption: str
    png: bytes
    measures: dict[str, float]


def title(column: str) -> str:
    return TITLES.get(column, column.replace("_", " ").capitalize())


def line_style(index: int) -> tuple[str, str]:
    """An entry's colour and dashes."""
    return COLOURS[index % len(COLOURS)], LINES[index // len(COLOURS) % len(LINES)]


def convergence(outcomes: tuple[EntryResult, ...], column: str) -> bytes:
    """One measure, against iterations and against seconds."""
    page = _page()
    page.set_size_inches(10, 3.3)
    left, right = page.subplots(1, 2, sharey=True)
    left.set_ylabel(title(column))
    for axes, across in (left, "iteration"), (right, "seconds"):
        for index, outcome in enumerate(outcomes):
            colour, dashes = line_style(index)
            curve = outcome.history[across], outcome.history[column]
            kept = [int(outcome.final["iteration"]) - 1]
            axes.plot(*curve, color=colour, linestyle=dashes, marker="o", ms=5, markevery=kept)
        axes.set(xlabel=title(across), xscale="log")
        axes.grid(alpha=0.3)
        _plain_ticks(axes.xaxis)
    values = np.concatenate([outcome.history[column] for outcome in outcomes])
    if np.nanmax(values) > 10 * np.nanmin(values) > 0:
        left.set_yscale("log")
        _plain_ticks(left.yaxis)
    return _png(page)


def common_levels(comparison: Comparison) -> tuple[float, float]:
    """Black and white for all views: the truth's levels, or else the entries' median."""
    volumes = [outcome.volume for outcome in comparison.outcomes]
    volumes = volumes if comparison.truth is None else [comparison.truth]
    # The brighter of the middle two, as a baseline is dim and would burn out its one rival.
    return 0.0, median_high(map(_white, volumes))


def is_off_scale(volume: Floats, levels: tuple[float, float]) -> bool:
    return not levels[1] / OFF_SCALE <= _white(volume) <= levels[1] * OFF_SCALE


def _white(volume: Floats) -> float:
    return grey_levels(Projections.of(volume))[1]


def views(
    volume: Floats, voxel_um: tuple[float, float, float], levels: tuple[float, float] | None
) -> bytes:
    png = BytesIO()
    draw_panels([[Panel("", Projections.of(volume), voxel_um, levels=levels)]]).save(png, "png")
    return png.getvalue()


def draw_figure(figure: Figure, comparison: Comparison) -> DrawnFigure:
    """A figure is given the entries whose volumes lie on the comparison's grid."""
    outcomes = [it for it in comparison.outcomes if have_same_voxels(it.grid, comparison.grid)]
    comparison = replace(comparison, outcomes=tuple(outcomes))
    with (
        naming_failure(f"The figure {figure.name}", "cpu"),
        matplotlib.rc_context({"axes.prop_cycle": f"cycler(color={list(COLOURS)})"}),
    ):
        page = _page()
        measures = figure.draw(page, comparison)
        return DrawnFigure(figure.name, inspect.getdoc(figure) or "", _png(page), measures)


def _plain_ticks(axis: Axis) -> None:
    """Matplotlib's own labels run into each other on a short logarithmic axis."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:,.9g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _page() -> matplotlib.figure.Figure:
    return matplotlib.figure.Figure(layout="constrained")


def _png(page: matplotlib.figure.Figure) -> bytes:
    png = BytesIO()
    page.savefig(png, format="png", dpi=DOTS_PER_INCH)
    return png.getvalue()
