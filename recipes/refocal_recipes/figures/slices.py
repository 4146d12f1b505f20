"""Planes of a volume side by side: Broxton et al.'s Fig. 8."""

import numpy as np
from pydantic import Field

from refocal import Canvas, Comparison, Figure, Page, Position, Recipe
from refocal_recipes.figures.common import literal, require_truth, show, truth_of

GAMMA = 0.6
WHITE_PERCENTILE = 99.9


class Slices(Figure):
    """Projections and single planes of each volume.

    Broxton et al., Fig. 8, with their gamma of 0.6. The panels in a row share one grey scale.
    """

    name = "slices"
    z_um: tuple[Position, ...] = Field(description="The depths of the planes.")

    def check(self, recipe: Recipe) -> None:
        require_truth(self, recipe)

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        truth, outcomes = truth_of(comparison), comparison.outcomes
        z, y, x = (axis.centres for axis in Canvas.written(comparison.grid).axes)
        planes = [int(np.abs(z - depth).argmin()) for depth in self.z_um]
        volumes = [("truth", truth), *((each.label, each.volume) for each in outcomes)]
        page.set_size_inches(1.8 * (len(planes) + 2), 1.95 * len(volumes))
        cells = page.subplots(len(volumes), len(planes) + 2)
        for row, (label, volume) in zip(cells, volumes, strict=True):
            grey = np.maximum(volume, 0) ** GAMMA
            views = [("brightest along z", grey.max(axis=0), y), ("along y", grey.max(axis=1), z)]
            views += [(f"z = {z[plane]:.4g} um", grey[plane], y) for plane in planes]
            white = np.percentile(views[0][1], WHITE_PERCENTILE)
            for axes, (title, view, down) in zip(row, views, strict=True):
                show(axes, view, down, x, title, vmin=0, vmax=white)
                axes.set(xticks=[], yticks=[])
            row[0].set_ylabel(literal(label))
        parts = {"volume": slice(None)} | {f"z = {z[plane]:.4g} um": plane for plane in planes}
        return {
            f"{outcome.label}: correlation with the truth, {name}": float(
                np.corrcoef(outcome.volume[part].ravel(), truth_of(outcome)[part].ravel())[0, 1]
            )
            for outcome in outcomes
            for name, part in parts.items()
            if truth[part].any()
        }
