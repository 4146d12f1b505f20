"""Validating located data, with pydantic's errors reworded for the person who wrote it."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from refocal.components import registry
from refocal.components.locations import Keys, Location, RecipeError, Text
from refocal.components.spelling import nearest, suggest

MAX_MESSAGES = 10

_EXPECTED = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text (put a number in quotes)",
    "path": "a path",
    "list": "a list",
    "tuple": "a list",
    "dict": "a mapping of keys",
    "model": "a mapping of keys",
}


def validate[Model: BaseModel](model: type[Model], keys: Keys) -> Model:
    """The settings, or a `RecipeError` with a line for each mistake."""
    try:
        settings = model.model_validate(keys, context={"location": keys.location})
    except ValidationError as error:
        raise joined(_explain(error, model, keys)) from None
    _refuse_booleans(keys, settings, keys.location)
    return settings


def joined(errors: Iterable[Exception]) -> RecipeError:
    messages = list(dict.fromkeys(map(str, errors)))
    if len(messages) > MAX_MESSAGES:
        messages[MAX_MESSAGES:] = [f"There are {len(messages) - MAX_MESSAGES} more mistakes."]
    return RecipeError("\n".join(messages))


def unknown_key(key: str, known: Iterable[str], sections: Mapping[str, Any] | None = None) -> str:
    """The message for an unknown key. `sections` has the keys of the sections beside it."""
    if "\xa0" in key:
        return "unknown key. It has a no-break space; retype that as a plain one."
    if ":" in key:
        return "unknown key. Put a space after the colon."
    if key.isdecimal():
        return "unknown key. Write decimals with a point, not a comma."
    if homes := [name for name, keys in (sections or {}).items() if key in keys]:
        return f"unknown key. It belongs under {' or '.join(homes)}."
    return f"unknown key. {suggest(key, known)}"


def _section_keys(annotation: Any) -> set[str]:
    return {key for model in models_for(annotation) for key in model.model_fields}


def models_for(annotation: Any) -> list[type[BaseModel]]:
    """The settings classes that a field of this type may hold, installed components included."""
    models = list(models_in(annotation))
    for model in [each for each in models if hasattr(each, "plugin_hook")]:
        models += registry.installed().components(model).usable.values()
    return models


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The settings classes that a field's type mentions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


@dataclass(frozen=True)
class _Mistake:
    location: Location
    details: ErrorDetails
    siblings: list[type[BaseModel]]
    """The classes that the mapping around it may stand for."""

    @property
    def fields(self) -> dict[str, FieldInfo]:
        return {key: field for each in self.siblings for key, field in each.model_fields.items()}

    @property
    def key(self) -> str:
        return self.location.key.rpartition(".")[2]

    @property
    def about(self) -> str:
        """The key's description, to follow a sentence."""
        field = self.fields.get(self.key)
        return f" {field.description}" if field and field.description else ""


def _explain(error: ValidationError, model: type[BaseModel], keys: Keys) -> Iterator[Exception]:
    by_key: dict[str, list[_Mistake]] = {}
    for details in error.errors():
        mistake = _locate(details, model, keys)
        by_key.setdefault(mistake.location.key, []).append(mistake)
    parents = {key[:end] for key in by_key for end, char in enumerate(key) if char == "."}
    for key, mistakes in by_key.items():
        # Each member of a union complains. The one that got furthest is the one that was meant.
        specific = [mistake for mistake in mistakes if not _expected(mistake.details)]
        if specific:
            yield _specific(specific[0])
        elif key not in parents:
            yield mistakes[0].location.error(_mismatch(mistakes))


def _locate(details: ErrorDetails, model: type[BaseModel], keys: Keys) -> _Mistake:
    value: Any = keys
    location, siblings, models = keys.location, [model], [model]
    for position, part in enumerate(details["loc"], 1):
        absent = details["type"] == "missing" and position == len(details["loc"])
        if isinstance(value, Keys) and (part in value or absent):
            key = str(part)
            value, location = value.get(key), value.locations.get(key) or location.child(key)
            fields = [each.model_fields[key] for each in models if key in each.model_fields]
            siblings, models = models, [m for field in fields for m in models_in(field.annotation)]
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
            location = value.location if isinstance(value, Keys | Text) else location.child(part)
    if isinstance(value, Keys) and details["type"] == "value_error":
        # A rule on several keys points at the first one that its message names.
        named = [word for word in re.findall(r"\w+", details["msg"]) if word in value]
        location = value.locations[named[0]] if named else location
    return _Mistake(location, details, siblings)


def _expected(details: ErrorDetails) -> str | None:
    """The expected type in words, if the error is one of type."""
    if details["type"] in ("literal_error", "enum"):
        return str(details["ctx"]["expected"])
    wanted, _, fault = details["type"].partition("_")
    return _EXPECTED.get(wanted) if fault in ("type", "parsing", "from_float") else None


def _mismatch(mistakes: list[_Mistake]) -> str:
    given = mistakes[0].details["input"]
    expected = " or ".join(dict.fromkeys(str(_expected(each.details)) for each in mistakes))
    message = f"should be {expected}, not {_shown(given)}."
    if expected == _EXPECTED["list"]:
        return f"{message} Write it in square brackets.{mistakes[0].about}"
    if not isinstance(given, str):
        return message
    if best := nearest(given, re.findall(r"'([^']+)'", expected)):
        return f"{message} Did you mean {best!r}?"
    if "number" in expected and re.match(r"[-+]?\d+,\d", given):
        return f"{message} Write decimals with a point, and thousands without a comma."
    if "number" in expected and re.match(r"[-+]?[\d.]+ ?[^\W\d]+$", given):
        return f"{message} Leave the unit out: the key's name gives it."
    return message


def _specific(mistake: _Mistake) -> Exception:
    details, location = mistake.details, mistake.location
    fields, key, about = mistake.fields, mistake.key, mistake.about
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, RecipeError):
        return cause
    if isinstance(cause, Exception):
        return location.error(re.sub(rf"^([\w.]+\.)?{re.escape(key)}: ", "", str(cause)))
    if details["type"] == "extra_forbidden":
        sections = {name: _section_keys(field.annotation) for name, field in fields.items()}
        return location.error(unknown_key(str(details["loc"][-1]), fields, sections))
    if details["type"] == "missing":
        missing_item = isinstance(details["loc"][-1], int)
        return location.error(
            ("has too few values." if missing_item else "missing. Add it.") + about
        )
    rule = re.sub(r"^\w+ (?=should)| after validation.*", "", details["msg"])
    return location.error(f"{rule}, not {_shown(details['input'])}.{about}")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return reprlib.repr(value)


def _refuse_booleans(given: Any, result: Any, location: Location) -> None:
    """Refuses true or false for a number, which pydantic would take as 1 or 0."""
    if isinstance(given, bool) and type(result) in (int, float):
        raise location.error(f"should be a number, not {_shown(given)}.")
    if isinstance(given, Keys) and isinstance(result, BaseModel):
        for key, value in given.items():
            _refuse_booleans(value, getattr(result, key, None), given.locations[key])
    if isinstance(given, list) and isinstance(result, list | tuple):
        for index, pair in enumerate(zip(given, result, strict=False)):
            _refuse_booleans(*pair, location.child(index))
