"""`--set KEY=VALUE`."""

from typing import Any

from pydantic import BaseModel

from refocal.components.component import Component
from refocal.components.draft import Draft
from refocal.components.locations import Keys, Location, Text
from refocal.recipe.yaml_text import parse_scalar, parse_yaml

MAX_INDEX = 1000
_SET = Location("--set")


def apply_override(recipe: Keys, override: str) -> None:
    """Sets one dotted key. The value is YAML, and its paths start in the working directory."""
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().replace("[", ".").replace("]", "").split(".")
    if not (equals and all(parts)):
        raise _SET.error(f"{override!r} is not KEY=VALUE. An example: solver.iterations=50")
    _set(recipe, parts, text.strip(), _SET)
    if recipe.get("record") and isinstance(channels := recipe.get("channels"), list):
        # A record lists the values that differ by channel, and they would hide the new one.
        own = parts[1:] if parts == ["input", "background"] else parts
        channels[:] = [_without(entry, own) for entry in channels]


def _without(section: Any, parts: list[str]) -> Any:
    if not isinstance(section, Keys | BaseModel | Draft):
        return section
    keys = as_keys(section, Location())
    if parts[1:] and parts[0] in keys:
        keys[parts[0]] = _without(keys[parts[0]], parts[1:])
    else:
        keys.pop(parts[0], None)
    return keys


def _set(section: Any, parts: list[str], text: str, location: Location) -> Any:
    if not parts:
        return _value(text, location)
    key, here = parts[0], location.child(parts[0])
    is_index = key.isdecimal() and not location.key.endswith("zernike")  # Its keys are numbers.
    if isinstance(section, list) or (section is None and is_index):
        if not key.isdecimal() or int(key) > MAX_INDEX:
            raise here.error(
                f"{location.key} is a list. Give an index from 0, or set the whole list."
            )
        items, index = section or [], int(key)
        items += [None] * (index + 1 - len(items))
        items[index] = _set(items[index], parts[1:], text, here)
        return items
    section = as_keys(section, location)
    section.put(key, _set(section.get(key), parts[1:], text, here), here)
    return section


def as_keys(value: Any, location: Location) -> Keys:
    """A section as editable keys. A bare name becomes `name`, and any other value is dropped."""
    if isinstance(value, Keys):
        return value
    if isinstance(value, Draft):
        return Keys.of(value.as_keys(), value.location)
    if isinstance(value, BaseModel):
        name = {"name": value.name} if isinstance(value, Component) else {}
        given = {key: getattr(value, key) for key in value.model_fields_set}
        return Keys.of(name | given, Location(key=location.key))
    if not isinstance(value, Text) or value in ("auto", "none"):
        return Keys(location)
    return Keys.of({"name": value}, value.location)


def _value(text: str, location: Location) -> Any:
    # Only brackets and quotes open YAML, so that `*.tif` and `a #1.tif` stay file names.
    if text.startswith(("[", "{", "'", '"')):
        return parse_yaml(text, location)
    return parse_scalar(text, location)
