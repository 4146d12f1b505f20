"""The results of a comparison."""

from dataclasses import dataclass
from typing import Any

from refocal.model.geometry import Floats, Grid
from refocal.model.operator import Operator
from refocal.model.solver import Solver
from refocal.recipe.sections import Recipe


@dataclass(frozen=True)
class EntryResult:
    """One entry's volume and measures."""

    label: str
    recipe: Recipe
    """The entry as an ordinary recipe, with every estimated value."""
    volume: Floats
    grid: Grid
    """The volume's grid: the comparison's, unless the entry has its own image or crop."""
    truth: Floats | None
    history: dict[str, Floats]
    """The columns of metrics.csv, with one value for each iteration. NaN is not measured."""
    final: dict[str, float]
    """The same measures for `volume` itself, and those too slow to take at every iteration."""
    tiles: tuple[int, int]

    @property
    def operator(self) -> Operator[Any]:
        return self.recipe.operator.build()

    @property
    def solver(self) -> Solver:
        return self.recipe.solver.build()


@dataclass(frozen=True)
class Comparison:
    recipe: Recipe
    """The recipe with every estimated value, which repeats the comparison."""
    image: Floats
    """The counts that were fitted, with axes (z, y, x)."""
    image_voxel_um: tuple[float, float, float]
    grid: Grid
    truth: Floats | None
    """The true specimen, on the written part of the grid."""
    outcomes: tuple[EntryResult, ...]
    notes: tuple[str, ...]
