"""A comparison, from its recipe to its folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refocal.apps.compare.charts import DrawnFigure, draw_figure
from refocal.apps.compare.folder import Folder
from refocal.apps.compare.planning import plan_comparison
from refocal.apps.compare.results import Comparison
from refocal.apps.compare.running import EntryWatcher, run_comparison
from refocal.recipe.load import load_with_file
from refocal.recipe.sections import Recipe


@dataclass(frozen=True)
class Report:
    folder: Path
    comparison: Comparison
    figures: tuple[DrawnFigure, ...]


def compare(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    overrides: Iterable[str] = (),
    watch: EntryWatcher | None = None,
    *,
    overwrite: bool = False,
) -> Report:
    """Does what `refocal compare` does. It takes the same recipes and overrides as `run`."""
    loaded, file = load_with_file(recipe, overrides)
    completed, plans = plan_comparison(loaded)
    folder = Folder.of(loaded, completed, plans, file, overwrite)
    comparison = run_comparison(completed, plans, watch)
    figures = tuple(draw_figure(figure, comparison) for figure in loaded.figures)
    folder.write(comparison, figures)
    return Report(folder.path, comparison, figures)
