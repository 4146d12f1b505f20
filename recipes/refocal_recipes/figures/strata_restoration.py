"""Preza and Conchello's restorations in xz: their Figs. 3 to 9."""

import numpy as np
from pydantic import Field

from refocal import Comparison, Figure, Floats, Grid, Page, Position, Recipe, RefocalError
from refocal_recipes.figures.common import (
    centred,
    depths_of,
    literal,
    on_axis,
    require_truth,
    show,
    truth_of,
    xz,
)

PEAK_PROMINENCE = 0.1
"""The least prominence of a peak, as a fraction of the highest value on the axis."""


def visibility(section: Floats, depths_um: Floats, centres_um: tuple[float, float]) -> float:
    """Eq. 15: 3 x 3 pixels at each of two depths on the axis, against those halfway between."""
    column = section.shape[1] // 2
    rows = [int(np.abs(depths_um - at).argmin()) for at in (*centres_um, np.mean(centres_um))]
    upper, lower, gap = (
        section[max(row - 1, 0) : row + 2, column - 1 : column + 2].mean() for row in rows
    )
    bright = (upper + lower) / 2
    return float((bright - gap) / (bright + gap)) if bright + gap else 0.0


class Restorations(Figure):
    """Restorations in xz, their profiles along the axis, and their I-divergence.

    Preza and Conchello, Figs. 3 to 8. Each section has its own grey scale. The I-divergence
    (Eq. 14) is over the specimen's total light, which the paper does not give.
    """

    name = "restorations"
    width_um: float = Field(5.8, gt=0, description="The side of the square that is shown.")

    def check(self, recipe: Recipe) -> None:
        require_truth(self, recipe)

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        truth, outcomes = truth_of(comparison), comparison.outcomes
        depths = depths_of(comparison.grid)
        x = centred(truth.shape[2], comparison.grid.pixel_um[1])
        middle, half = np.average(depths, weights=truth.sum(axis=(1, 2))), self.width_um / 2
        shown = [("truth", truth), ("image", comparison.image)]
        shown += [(outcome.label, outcome.volume) for outcome in outcomes]
        page.set_size_inches(12, 7)
        top, bottom = page.subfigures(2, height_ratios=(3.2, 3.8))
        for axes, (title, volume) in zip(top.subplots(1, len(shown)), shown, strict=True):
            show(axes, xz(volume), depths, x, title)
            axes.set(xlim=(-half, half), ylim=(middle + half, middle - half), xlabel="x (um)")
            axes.set_ylabel("depth (um)")
            axes.label_outer()
        profiles, curves = bottom.subplots(1, 2)
        profiles.fill_between(depths, on_axis(truth) / truth.max(), color="0.85")
        profiles.set(xlim=(middle - half, middle + half), xlabel="depth (um)", ylabel="dye on axis")
        curves.set(xlabel="iterations", ylabel="I-divergence / total light")
        measures: dict[str, float] = {}
        goal = outcomes[0].final["i_divergence"]
        for outcome in outcomes:
            light = float(truth_of(outcome).sum())
            iterations, divergence = (outcome.history[key] for key in ("iteration", "i_divergence"))
            profiles.plot(depths, on_axis(outcome.volume) / truth_of(outcome).max())
            curves.loglog(iterations, divergence / light, label=literal(outcome.label))
            measures |= {
                f"{outcome.label}: last I-divergence": divergence[-1] / light,
                f"{outcome.label}: least I-divergence": float(divergence.min()) / light,
                f"{outcome.label}: iteration of the least": iterations[divergence.argmin()],
            }
            if outcome is not outcomes[0] and (reached := iterations[divergence <= goal]).size:
                measures[f"{outcome.label}: iterations to match {outcomes[0].label}"] = reached[0]
        curves.legend()
        return measures


class Visibility(Figure):
    """How well two objects on the axis are told apart.

    Preza and Conchello, Eq. 15 and Fig. 9, with the depths of the peaks along the axis.
    """

    name = "visibility"
    depths_um: tuple[Position, Position] = Field(description="The two objects' true depths.")

    def check(self, recipe: Recipe) -> None:
        if not recipe.compare:
            raise RefocalError(f"figures: {self.name} needs entries under `compare`.")

    def track(self, volume: Floats, grid: Grid) -> dict[str, float]:
        return {"visibility": visibility(xz(volume), depths_of(grid), self.depths_um)}

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        from scipy.signal import find_peaks

        page.set_size_inches(6, 3.8)
        axes, measures = page.subplots(), {}
        for outcome in comparison.outcomes:
            curve = outcome.history["iteration"], outcome.history["visibility"]
            axes.semilogx(*curve, label=literal(outcome.label))
            profile = on_axis(outcome.volume)
            peaks, _ = find_peaks(profile, prominence=PEAK_PROMINENCE * profile.max())
            for order, depth in enumerate(depths_of(comparison.grid)[peaks], 1):
                measures[f"{outcome.label}: depth of peak {order} (um)"] = depth
        axes.set(xlabel="iterations", ylabel="visibility")
        axes.legend()
        return measures
