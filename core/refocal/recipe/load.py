"""Reading a recipe."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from typing import Any

from refocal.components import registry
from refocal.components.locations import Keys, Location, Text
from refocal.components.spelling import suggest
from refocal.components.validation import validate
from refocal.errors import RefocalError
from refocal.recipe.migration import migrate
from refocal.recipe.overrides import apply_override
from refocal.recipe.sections import FORMAT_VERSION, Recipe
from refocal.recipe.sweeps import expand_entries
from refocal.recipe.yaml_text import parse_yaml

MAX_BYTES = 2_000_000


def load_recipe(source: str | Path | Mapping[str, Any], overrides: Iterable[str] = ()) -> Recipe:
    """A recipe from a file, a run record, a bundled recipe's name or a mapping.

    In a mapping, components may be instances. `overrides` are `KEY=VALUE`, as for `--set`.
    """
    keys = Keys.of(source, Location()) if isinstance(source, Mapping) else _read(source)
    migrate(keys)
    for override in overrides:
        apply_override(keys, override)
    # First, as a newer format's keys would otherwise be reported as typing mistakes.
    if isinstance(version := keys.get("version"), int) and version > FORMAT_VERSION:
        raise keys.locations["version"].error(
            f"this recipe is in format {version}, and this refocal reads up to format "
            f"{FORMAT_VERSION}. Upgrade refocal."
        )
    expand_entries(keys)
    return validate(Recipe, keys)


def load_with_file(
    recipe: str | Path | Mapping[str, Any] | Recipe, overrides: Iterable[str] = ()
) -> tuple[Recipe, Path | None]:
    """The recipe and its file. The file is None for a mapping or a bundled recipe."""
    if isinstance(recipe, Recipe):
        recipe = {key: getattr(recipe, key) for key in recipe.model_fields_set}
    is_own_file = not isinstance(recipe, Mapping) and find_recipe(recipe) == _as_typed(recipe)
    return load_recipe(recipe, overrides), _as_typed(str(recipe)) if is_own_file else None


def find_recipe(name: str | Path) -> Path:
    """The file of that name, or else the bundled recipe."""
    path = _as_typed(name)
    if path.exists() and not path.is_dir():
        return path
    bundled = registry.installed().recipes()
    if str(name) in bundled.claims:
        return Path(bundled[str(name)])
    nearby = [str(file) for file in path.parent.glob("*.y*ml")][:20]
    advice = suggest(str(name), [*bundled.claims, *nearby])
    raise RefocalError(f"{name}: there is no such recipe file or bundled recipe. {advice}")


def _as_typed(name: str | Path) -> Path:
    return Path(expanduser(name))  # noqa: PTH111 (pathlib's raises for a file such as ~old.yaml)


def _read(name: str | Path) -> Keys:
    path = find_recipe(name)
    location = Location(str(name), folder=path.absolute().parent)
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise location.error(f"cannot be read: {error.strerror}.") from None
    start = "To start a recipe from an image, run `refocal init IMAGE`."
    if len(text) > MAX_BYTES or b"\0\0\0" in text:
        raise location.error(f"not a recipe, which is text of up to {MAX_BYTES:,} bytes. {start}")
    keys = parse_yaml(text, replace(location, line=1))
    if not isinstance(keys, Keys):
        raise location.error(f"not a recipe, which has keys such as `input:`. {start}")
    keys.location = location
    is_bundled = path != _as_typed(name)
    if is_bundled and isinstance(output := keys.get("output"), Text):
        output.location = replace(output.location, folder=None)
    return keys
