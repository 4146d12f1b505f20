"""`--set KEY=VALUE`."""

from typing import Any

from refocal.recipe.places import Keys, Place, Text
from refocal.recipe.yaml_text import parse_scalar, parse_yaml

_SET = Place("--set")


def apply_override(recipe: Keys, override: str) -> None:
    """Sets one dotted key. The value is YAML, and its paths start in the working directory."""
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().replace("[", ".").replace("]", "").split(".")
    if not (equals and all(parts)):
        raise _SET.error(f"{override!r} is not KEY=VALUE. An example: solver.iterations=50")
    _set(recipe, parts, text.strip(), _SET)


def _set(section: Any, parts: list[str], text: str, place: Place) -> Any:
    if not parts:
        return _value(text, place)
    key, here = parts[0], place.child(parts[0])
    if isinstance(section, list) or (section is None and key.isdecimal()):
        items = section or []
        if not key.isdecimal() or int(key) > len(items):
            raise here.error(
                f"{place.key} is a list of {len(items)} here. Give an index from 0 to "
                f"{len(items)}, or set the whole list."
            )
        index = int(key)
        items[index : index + 1] = [_set(next(iter(items[index:]), None), parts[1:], text, here)]
        return items
    if not isinstance(section, Keys):
        section = _as_keys(section, place)
    section.put(key, _set(section.get(key), parts[1:], text, here), here)
    return section


def _as_keys(value: Any, place: Place) -> Keys:
    """A component's bare name becomes its `name` key; any other value gives way."""
    if not isinstance(value, Text) or value == "auto":
        return Keys(place)
    keys = Keys(value.place)
    keys.put("name", value, value.place)
    return keys


def _value(text: str, place: Place) -> Any:
    # Only brackets and quotes open YAML, so that `*.tif` and `a #1.tif` stay file names.
    if text.startswith(("[", "{", "'", '"')):
        return parse_yaml(text, place)
    return parse_scalar(text, place)
