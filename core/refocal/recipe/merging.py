"""Partial sections of a recipe, and how they combine with whole ones."""

from typing import Any

from pydantic import BaseModel

from refocal.components.component import Component, Settings
from refocal.components.draft import Draft, component_keys
from refocal.components.locations import Keys, Location
from refocal.components.validation import validate
from refocal.model.psf import PsfModel


def replacing[Kind: BaseModel](new: Draft[Kind], old: Draft[Kind]) -> Draft[Kind]:
    """A solver or operator with a name replaces the old one. One without changes its keys."""
    return new if new.component else new.over(old)


def merged[Section: Settings](whole: Section, changes: Section | None, name: str) -> Section:
    """The section called `name`, with the keys that `changes` was given, at any depth."""
    keys = {key: getattr(whole, key) for key in whole.model_fields_set}
    for key in changes.model_fields_set if changes else ():
        new, old = getattr(changes, key), getattr(whole, key)
        if isinstance(new, Draft):
            new = new.over(old) if new.base is PsfModel else replacing(new, old)
        elif old and isinstance(new, Settings) and not isinstance(new, Component):
            new = merged(old, new, f"{name}.{key}")
        keys[key] = new
    return validate(type(whole), Keys.of(keys, Location(key=name)))


def given_keys(value: Any) -> Any:
    """A partial section as a mapping, without the defaults that would hide the recipe's values."""
    match value:
        case Draft():
            return value.as_keys()
        case Component():
            return component_keys(value)
        case BaseModel():
            return {key: given_keys(it) for key, it in value if key in value.model_fields_set}
        case tuple():
            return tuple(map(given_keys, value))
    return value
