"""Figures that a recipe asks for by name."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from refocal.comparison.results import Comparison
from refocal.contracts.component import Component
from refocal.contracts.geometry import Grid
from refocal.contracts.psf import Floats

if TYPE_CHECKING:
    from refocal.recipe.sections import Recipe

Page = Any
"""An empty `matplotlib.figure.Figure`. Matplotlib is imported only once something is drawn."""


class Figure(Component):
    """A picture with the numbers behind it. Its docstring is its caption in the report."""

    def check(self, recipe: "Recipe") -> None:
        """Raises `RefocalError` for a recipe that it could not draw, before anything is solved."""

    def track(self, volume: Floats, grid: Grid) -> dict[str, float]:
        """Further columns for metrics.csv, given each iteration's volume."""
        return {}

    @abstractmethod
    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        """Fills the page, and returns what it measured by label."""
