"""`--set KEY=VALUE`."""

from typing import Any

from pydantic import BaseModel

from refocal.contracts.component import Component
from refocal.recipe.places import Keys, Place, Text
from refocal.recipe.yaml_text import parse_scalar, parse_yaml

MAX_INDEX = 1000
_SET = Place("--set")


def apply_override(recipe: Keys, override: str) -> None:
    """Sets one dotted key. The value is YAML, and its paths start in the working directory."""
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().replace("[", ".").replace("]", "").split(".")
    if not (equals and all(parts)):
        raise _SET.error(f"{override!r} is not KEY=VALUE. An example: solver.iterations=50")
    _set(recipe, parts, text.strip(), _SET)
    if recipe.get("record") and isinstance(channels := recipe.get("channels"), list):
        # A run wrote out what differed by channel, which would now hide the new value.
        for entry in channels:
            _remove(entry, parts[1:] if parts == ["input", "background"] else parts)


def _remove(section: Any, parts: list[str]) -> None:
    if isinstance(section, Keys) and parts[1:]:
        _remove(section.get(parts[0]), parts[1:])
    elif isinstance(section, Keys):
        section.pop(parts[0], None)


def _set(section: Any, parts: list[str], text: str, place: Place) -> Any:
    if not parts:
        return _value(text, place)
    key, here = parts[0], place.child(parts[0])
    if isinstance(section, list) or (section is None and key.isdecimal()):
        if not key.isdecimal() or int(key) > MAX_INDEX:
            raise here.error(f"{place.key} is a list. Give an index from 0, or set the whole list.")
        items, index = section or [], int(key)
        items += [None] * (index + 1 - len(items))
        items[index] = _set(items[index], parts[1:], text, here)
        return items
    if not isinstance(section, Keys):
        section = _as_keys(section, place)
    section.put(key, _set(section.get(key), parts[1:], text, here), here)
    return section


def _as_keys(value: Any, place: Place) -> Keys:
    """A component's bare name becomes its `name` key; any other value gives way."""
    if isinstance(value, BaseModel):
        name = {"name": value.name} if isinstance(value, Component) else {}
        return Keys.of(name | {key: getattr(value, key) for key in value.model_fields_set}, place)
    if not isinstance(value, Text) or value == "auto":
        return Keys(place)
    return Keys.of({"name": value}, value.place)


def _value(text: str, place: Place) -> Any:
    # Only brackets and quotes open YAML, so that `*.tif` and `a #1.tif` stay file names.
    if text.startswith(("[", "{", "'", '"')):
        return parse_yaml(text, place)
    return parse_scalar(text, place)
