"""Writing a recipe, or some of its keys, as text."""

from collections.abc import Iterator, Mapping
from enum import Enum
from os.path import relpath
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from refocal.components.component import Component
from refocal.components.draft import component_keys
from refocal.recipe.sections import Recipe
from refocal.recipe.yaml_text import format_yaml


def dump_recipe(recipe: Recipe, folder: Path | None = None) -> str:
    """The recipe as YAML, with the format version and every default.

    Given the folder that it will be saved in, paths under that folder's parent are written
    relative to it, so that a project can be moved whole. Other paths are absolute.
    """
    keys = {key: value for key, value in plain(recipe, folder).items() if value not in _EMPTY}
    return format_yaml(keys)


_EMPTY: tuple[object, ...] = (None, [], {})


def plain(value: Any, folder: Path | None = None) -> Any:
    """Settings converted to the plain types of YAML and JSON."""
    match value:
        case Component():
            return plain(component_keys(value), folder)
        case BaseModel():
            return plain(value.model_dump(), folder)
        case Mapping():
            return {k if type(k) is int else str(k): plain(v, folder) for k, v in value.items()}
        case list() | tuple() | set() | frozenset():
            return [plain(item, folder) for item in value]
        case np.generic() | np.ndarray():
            return value.tolist()
        case Enum():
            return plain(value.value)
        case Path():
            return _portable(value, folder)
        case None | int() | float():
            return value
        case _:
            return str(value)


def _portable(path: Path, folder: Path | None) -> str:
    if folder is not None:
        home, target = folder.resolve(), path.parent.resolve() / path.name
        if target.is_relative_to(home.parent):
            relative = Path(relpath(target, home)).as_posix()
            is_ambiguous = relative.startswith("~") or "." not in relative  # Such as `auto`.
            return f"./{relative}" if is_ambiguous else relative
    return str(path)


def leaves(value: Any, kind: Any) -> Iterator[Any]:
    """Every value of a type, such as a path, in a recipe, a section or a component."""
    match value:
        case _ if isinstance(value, kind):
            yield value
        case BaseModel():
            yield from leaves(value.model_dump(), kind)
        case Mapping():
            yield from leaves(list(value.values()), kind)
        case list() | tuple():
            for item in value:
                yield from leaves(item, kind)


def in_words(keys: dict[str, Any], sign: str, separator: str) -> str:
    """Plain keys as short text: `key`, sign, `value` for each, and a `name` by itself."""
    pairs = ((key, _in_words(item, sign, separator)) for key, item in keys.items())
    return separator.join(text if key == "name" else f"{key}{sign}{text}" for key, text in pairs)


def _in_words(value: object, sign: str, separator: str) -> str:
    if isinstance(value, dict):
        text = in_words(value, sign, separator)
        return text if value.keys() == {"name"} else f"({text})"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def changed_keys(before: object, after: object) -> dict[str, Any]:
    """The keys of a component that differ from an earlier copy's, as plain values."""
    old = plain(before)
    return {key: value for key, value in plain(after).items() if value != old[key]}
