"""Expanding the sweeps in a comparison's entries, and labelling the entries.

A list is a sweep unless the type of its key takes that list as one value.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from refocal.camera.settings import Camera
from refocal.components.locations import Keys, Location
from refocal.components.validation import models_for, validate
from refocal.recipe.dump import in_words, plain
from refocal.recipe.merging import given_keys
from refocal.recipe.overrides import as_keys
from refocal.recipe.sections import MAX_ENTRIES, MAX_LABEL, Entry

KeyPath = tuple[Any, ...]
"""The keys and list indices that lead from an entry to a value."""
_WORD_ORDER = ("solver", "operator", "microscope", "camera", "input")
"""The sections whose keys stand in a label without the section's name."""


def expand_entries(recipe: Keys) -> None:
    """Replaces `compare`, before it is validated, by labelled entries that have no sweeps."""
    if not isinstance(written := recipe.get("compare"), list):
        return
    entries: dict[str, Keys] = {}
    for index, item in enumerate(written):
        location = getattr(item, "location", recipe.locations["compare"].child(index))
        if not isinstance(item, Keys | Entry):
            raise location.error("should be a mapping of keys, such as {solver: rl}.")
        for entry, swept in _variants(as_keys(item, location), recipe):
            if len(entries) == MAX_ENTRIES:
                raise _too_many(location)
            label = _label(entry, swept)
            if label in entries:
                raise entry.locations.get("label", location.child("label")).error(
                    f"{label!r} already names an entry. Give each entry a label of its own, "
                    "and each value of a sweep once."
                )
            entries[label] = _with(_completed(entry, recipe), ("label",), label)
    recipe["compare"] = list(entries.values())


def _too_many(location: Location) -> Exception:
    return location.error(
        f"a comparison holds at most {MAX_ENTRIES} entries, and the lists in one entry give every "
        "combination of their values. Shorten them, or make several comparisons."
    )


def _variants(entry: Keys, recipe: Keys) -> Iterator[tuple[Keys, list[KeyPath]]]:
    """Each combination of the swept values, and where they are. The last list varies fastest."""
    stack: list[tuple[Keys, list[KeyPath]]] = [(entry, [])]
    while stack:
        keys, swept = stack.pop()
        if (path := next(_sweeps(keys, [Entry], recipe, ()), None)) is None:
            yield keys, swept
            continue
        values, location = _at(keys, path), _at(keys, path[:-1]).locations[path[-1]]
        if not values:
            raise location.error("a list here is a sweep, and this one is empty. Give it values.")
        if len(values) > MAX_ENTRIES:
            raise _too_many(location)
        is_nested = any(path[: len(outer)] == outer for outer in swept)
        paths = swept if is_nested else [*swept, path]
        stack += [(_with(keys, path, value), paths) for value in reversed(values)]


def _sweeps(value: Any, types: list[Any], inherited: Any, path: KeyPath) -> Iterator[KeyPath]:
    """The sweeps under a value of one of these types. `inherited` is the recipe's own value."""
    if isinstance(value, list):
        if _is_sweep(value, types):
            yield path
        for index, item in enumerate(value):
            if isinstance(item, Keys):
                yield from _sweeps(item, types, None, (*path, index))
    elif isinstance(value, Keys):
        recipes = as_keys(inherited, Location())
        models = [model for each in types for model in models_for(each)]
        name = value.get("name") or recipes.get("name")
        models = [model for model in models if getattr(model, "name", "") == name] or models
        for key, item in value.items():
            fields = [it.model_fields[key].annotation for it in models if key in it.model_fields]
            if (fields or key == "name") and (path or key != "label"):
                yield from _sweeps(item, fields, recipes.get(key), (*path, key))


def _is_sweep(values: list[Any], types: list[Any]) -> bool:
    """A list that fits neither reading counts as a value if the key takes lists at all."""
    if not _takes(types, []):
        return True
    return not _takes(types, values) and all(_takes(types, value) for value in values)


def _takes(types: Sequence[Any], value: Any) -> bool:
    """Whether a value has the form of one of these types, whatever its length and range."""
    return any(_has_form(each, value) for each in types)


def _has_form(annotation: Any, value: Any) -> bool:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _takes(arguments[:1] if origin is Annotated else arguments, value)
    if origin is Any or origin is Literal:
        return origin is Any or any(value is it or str(value) == it for it in arguments)
    if origin in (tuple, list, set, frozenset, Sequence):
        items = [each for each in arguments if each is not ...] or [Any]
        return isinstance(value, list) and all(_takes(items, item) for item in value)
    if origin in (int, float):
        with suppress(TypeError, ValueError, OverflowError):
            return isinstance(float(value), float)
        return False
    return not isinstance(value, list) and (value is None) == (origin is NoneType)


def _at(value: Any, path: KeyPath) -> Any:
    for key in path:
        value = value[key]
    return value


def _with(section: Any, path: KeyPath, value: Any) -> Any:
    """A copy with one value replaced, or removed if that is `...`."""
    key = path[0]
    value = _with(section[key], path[1:], value) if path[1:] else value
    if isinstance(section, list):
        return [*section[:key], value, *section[key + 1 :]]
    copy = Keys(section.location)
    copy.take(section)
    copy.put(key, value, section.locations.get(key, section.location.child(key)))
    if value is ...:
        del copy[key]
    return copy


def _completed(entry: Keys, recipe: Keys) -> Keys:
    """The entry, with those of the recipe's keys that its sections need in order to be valid."""
    path: KeyPath = ("input", "simulate")
    if isinstance(own := _section(entry, path), Keys):
        if "shape" not in own and (shape := _section(recipe, (*path, "shape"))):
            entry = _with(entry, (*path, "shape"), shape)
        path = (*path, "specimen")
        if isinstance(own := own.get("specimen"), Keys) and "name" not in own:
            specimen = Keys.of({"name": "cell"}, own.location)
            specimen.take(as_keys(_section(recipe, path), own.location))
            specimen.take(own)
            entry = _with(entry, path, specimen)
    if isinstance(own := entry.get("camera"), Keys):
        camera = Keys(own.location)  # A rule on two keys may break only once they meet.
        camera.take(as_keys(recipe.get("camera"), own.location))
        camera.take(own)
        validate(Camera, camera)
    return entry


def _section(value: Any, path: KeyPath) -> Any:
    for key in path:
        value = as_keys(value, Location()).get(key)
    return value


def _label(entry: Keys, swept: list[KeyPath]) -> str:
    """The given label, or else the fixed keys in words, and then `key=value` for each sweep."""
    names = [[str(key) for key in path if key != "name"] for path in swept]
    last = [name[-1] for name in names]
    short = [name[-1] if last.count(name[-1]) == 1 else ".".join(name) for name in names]
    tags = _words({name: _at(entry, path) for name, path in zip(short, swept, strict=True)})
    if entry.get("label") is not None:
        label = Keys(entry.location)
        label.take(entry, ["label"])
        text = validate(Entry, label).label
    else:
        for path in swept:
            entry = _with(entry, path, ...)
        sections = [entry.get(key) for key in _WORD_ORDER]
        others = {key: value for key, value in entry.items() if key not in _WORD_ORDER and value}
        text = " ".join(filter(None, map(_words, [*sections, others])))
    room = max(MAX_LABEL - len(tags) - 1, 0) if tags else MAX_LABEL
    return " ".join(filter(None, [(text or "")[:room], tags]))[:MAX_LABEL] or "recipe"


def _words(value: Any) -> str:
    keys = plain(_pruned(value))
    return in_words(keys if isinstance(keys, dict) else {"name": keys or ""}, "=", " ")


def _pruned(value: Any) -> Any:
    """A section without the mappings that its sweeps left empty."""
    if not isinstance(value := given_keys(value), Mapping):
        return value
    return {key: kept for key, item in value.items() if str(kept := _pruned(item)) != "{}"}
