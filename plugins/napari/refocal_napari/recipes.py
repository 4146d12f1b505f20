"""From the form's text to a recipe, and back."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import yaml

import refocal
from refocal import Recipe, RefocalError
from refocal_napari.fields import FROM_LAYER, NOT_FOR_RUNS, Field, as_text
from refocal_napari.inputs import VOXEL, Input

ELSEWHERE = ""
"""The key of a mistake that belongs to no field."""
BLANK = ""
SUFFIXES = ".yaml", ".yml"
NO_IMAGES = ("", *SUFFIXES, ".txt", ".csv", ".json", ".xml", ".log")


def recipe_of(source: Input, typed: Mapping[str, str], *, all_positions: bool = False) -> Recipe:
    """The form as a recipe. It leaves the metadata to the file, so that it suits others too."""
    given: dict[str, Any] = {"path": source.path}
    if len(source.positions) > 1 and not all_positions:
        given["positions"] = [source.position]
    values = {key: as_text(value) for key, (value, _) in source.from_layer.items()} | dict(typed)
    if any(key.startswith(VOXEL) for key in values):
        given["voxel_um"] = [None] * 3
    if not source.path:  # Its pixels are saved with their axes named.
        values.pop("input.axes", None)
    return refocal.load_recipe({"input": given}, [f"{key}={text}" for key, text in values.items()])


def mistakes_in(source: Input, typed: Mapping[str, str], fields: Sequence[Field]) -> dict[str, str]:
    """What stands in the way of a run, by field. A needed field that is still empty has BLANK."""
    try:
        refocal.check_recipe(recipe_of(source, typed), source.recording)
    except RefocalError as error:
        found = by_field(str(error), [field.key for field in fields])
        empty = [f.key for f in fields if f.is_required and not (f.stated or f.key in typed)]
        wrong = {key: text for key, text in found.items() if key in typed or not empty}
        return wrong | dict.fromkeys(empty, BLANK)
    return {}


def by_field(message: str, keys: Collection[str]) -> dict[str, str]:
    """An error's lines, each under the key of the field that it begins with."""
    found: dict[str, list[str]] = {}
    channel = re.search(r"^This is for channel (\d+)", message, re.MULTILINE)
    key = ELSEWHERE
    for line in message.splitlines():
        for match in re.finditer(r"(?:^|: )([a-z_][\w.]*)(?=: )", line):
            named = [f"channels.{channel[1]}.{match[1]}"] if channel else []
            if nearest := _nearest([*named, match[1]], keys):
                key, text = nearest, line[match.end() + 2 :]
                line = text[:1].upper() + text[1:]
                break
        if key == ELSEWHERE or not line.startswith("This is for channel"):
            found.setdefault(key, []).append(line)
    return {key: "\n".join(lines) for key, lines in found.items()}


def _nearest(names: list[str], keys: Collection[str]) -> str | None:
    """The field of a key, or else the one that holds it, or else the first that it holds."""
    tests = (
        str.__eq__,
        lambda name, key: name.startswith(f"{key}."),
        lambda name, key: key.startswith(f"{name}."),
    )
    return next((k for test in tests for name in names for k in keys if test(name, k)), None)


def for_folder(source: Input, typed: Mapping[str, str], folder: Path) -> Recipe:
    """The recipe for a folder's files of the input's kind, or else of the commonest kind."""
    recipe = recipe_of(source, typed, all_positions=True)
    kinds = Counter(path.suffix for path in folder.iterdir() if path.suffix not in NO_IMAGES)
    suffix = source.path.suffix if source.path else None
    if suffix is None or (suffix and suffix not in kinds):
        suffix = kinds.most_common()[0][0] if kinds else ".tif"
    output = recipe.output or folder / "restored"
    return recipe.but(input=recipe.input.but(path=folder / f"*{suffix}"), output=output)


def file_name(chosen: Path) -> Path:
    """A name that ends as a recipe's. A dialog has asked only about replacing the `chosen` one."""
    if chosen.suffix.lower() in SUFFIXES:
        return chosen
    if os.path.lexists(path := chosen.with_name(f"{chosen.name}.yaml")):
        raise RefocalError(f"{path} exists. To replace it, choose it by its whole name.")
    return path


def save(source: Input, recipe: Recipe, path: Path) -> None:
    """Writes a recipe. The pixels of a layer that has no file go beside it, under a new name."""
    if not source.path:
        names = (f"{path.stem}-input{f'-{n}' * (n > 1)}.ome.tif" for n in count(1))
        image = next(each for each in map(path.with_name, names) if not os.path.lexists(each))
        source.write(image)
        recipe = recipe.but(input=recipe.input.but(path=image))
    with refocal.atomic_write(path) as draft:
        draft.write_text(refocal.dump_recipe(recipe, path.parent), "utf-8")


def given_keys(recipe: Recipe, channel_count: int) -> dict[str, Any]:
    """The keys that are not a recipe's defaults, less those that all channels replace."""
    keys, usual = (yaml.safe_load(refocal.dump_recipe(each)) for each in (recipe, Recipe()))
    for section in "input", "camera":
        keys[section] = {k: v for k, v in keys[section].items() if v != usual[section][k]}
    keys["channels"] = [
        {key: value for key, value in channel.items() if value not in (None, {})}
        for channel in keys.get("channels", ())
    ]
    restored = [each for each in keys["channels"] if each.get("action", "restore") == "restore"]
    for section in ("microscope", "solver") if len(keys["channels"]) >= channel_count else ():
        for key in keys.get(section, {}).keys() - {"name"}:
            if all(key in each.get(section, ()) for each in restored):
                del keys[section][key]
    return {key: value for key, value in keys.items() if value != usual.get(key)}


def as_typed(keys: Mapping[str, Any], whole: Collection[str] = ()) -> dict[str, str]:
    """Those keys as the form's text. A mapping is split into its keys, unless it is in `whole`."""
    return {key: _quoted(value) for key, value in _flattened(keys, "", whole)}


def _flattened(value: Any, key: str, whole: Collection[str]) -> Iterator[tuple[str, Any]]:
    if key in (*FROM_LAYER, *NOT_FOR_RUNS) or (value is None and key.startswith(VOXEL)):
        return
    if key in ("channels", VOXEL):
        value = dict(enumerate(value))
    if isinstance(value, dict) and key not in whole:
        for name, item in value.items():
            yield from _flattened(item, f"{key}.{name}".removeprefix("."), whole)
    else:
        yield key, value


def _quoted(value: Any) -> str:
    """Text that would be read as something else is put in quotes."""
    is_ambiguous = isinstance(value, str) and re.fullmatch(
        r"""[\[{'"].*|[-+.\deE]*|true|false|null|~|\s.*|.*\s""", value, re.IGNORECASE | re.DOTALL
    )
    return json.dumps(value, ensure_ascii=False) if is_ambiguous else as_text(value)
