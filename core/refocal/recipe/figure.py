"""Figures that a recipe asks for by name."""

from abc import abstractmethod
from typing import Any

from refocal.components.component import Component
from refocal.model.geometry import Floats, Grid

Page = Any
"""An empty `matplotlib.figure.Figure`. Matplotlib is imported only once something is drawn."""


class Figure(Component):
    """A picture with the numbers behind it. Its docstring is its caption in the report."""

    plugin_hook = "figure", "refocal_figures"

    def check(self, recipe: Any) -> None:
        """Raises `RefocalError` for a `Recipe` that it cannot draw, before anything is solved."""

    def track(self, volume: Floats, grid: Grid) -> dict[str, float]:
        """Further columns for metrics.csv, from each iteration's volume (if tiled, the last)."""
        return {}

    @abstractmethod
    def draw(self, page: Page, comparison: Any) -> dict[str, float]:
        """Fills the page from a `Comparison`, and returns what it measured by label."""
