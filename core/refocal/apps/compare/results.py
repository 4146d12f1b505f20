"""What a comparison found."""

from dataclasses import dataclass
from typing import Any

from refocal.model.geometry import Floats, Grid
from refocal.model.operator import Operator
from refocal.model.solver import Solver
from refocal.recipe.sections import Recipe


@dataclass(frozen=True)
class EntryResult:
    """What became of one entry."""

    label: str
    operator: Operator[Any]
    solver: Solver
    """With every `auto` settled."""
    volume: Floats
    """On the written part of the comparison's grid."""
    history: dict[str, Floats]
    """The columns of metrics.csv, with one value for each iteration."""
    final: dict[str, float]
    """The same measures for `volume` itself, and those too slow to take at every iteration."""


@dataclass(frozen=True)
class Comparison:
    recipe: Recipe
    """Resolved, so that running it repeats the comparison."""
    image: Floats
    """The counts that were fitted, with axes (z, y, x)."""
    image_voxel_um: tuple[float, float, float]
    grid: Grid
    truth: Floats | None
    """On the written part of the grid."""
    outcomes: tuple[EntryResult, ...]
    notes: tuple[str, ...]
