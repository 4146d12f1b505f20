"""Figures that a recipe asks for by name."""

from abc import abstractmethod
from typing import Any

from refocal.comparison.results import Comparison
from refocal.contracts.component import Component
from refocal.contracts.geometry import Grid
from refocal.contracts.psf import Floats

Page = Any
"""An empty `matplotlib.figure.Figure`. Matplotlib is imported only once something is drawn."""


class Figure(Component):
    """A picture with the numbers behind it. Its docstring is its caption in the report."""

    def track(self, volume: Floats, grid: Grid) -> dict[str, float]:
        """Further columns for metrics.csv, given each iteration's volume."""
        return {}

    @abstractmethod
    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        """Fills the page, and returns what it measured by label."""
