"""What a form has to know: the components to choose from, and whether a recipe is sound."""

from typing import Any

from refocal.components import registry
from refocal.io import Recording
from refocal.pipeline.resolve import resolve
from refocal.pipeline.source import Source
from refocal.recipe.sections import Recipe


def installed_components(base: type[Any]) -> dict[str, type[Any]]:
    """The classes that a recipe can name for a base such as `Solver`, by their names."""
    return registry.installed().components(base).usable


def check_recipe(recipe: Recipe, recording: Recording) -> None:
    """Raises the `RefocalError` that a run would before it reads a pixel of this recording.

    Each of its lines begins with the dotted key at fault, after any file that gave the value.
    """
    source = Source(recording.path, recipe.input)
    vars(source)["recording"] = source.as_asked(recording)
    setup = resolve(recipe, source)
    _ = setup.times, setup.planes
    if setup.preprocessor.is_identity:
        _ = setup.acquisition.spacing_um, setup.window
