"""Every key with its type, default and meaning, for `refocal plugins` and the manual."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel

from refocal.components import registry
from refocal.components.draft import KIND_MARK
from refocal.recipe.schema import Schema, model_schema
from refocal.recipe.sections import KINDS, Recipe

_TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false"}
_LOWER = {"exclusiveMinimum": ">", "minimum": ">="}
_UPPER = {"exclusiveMaximum": "<", "maximum": "<="}


class Key(NamedTuple):
    key: str
    takes: str
    default: str
    meaning: str


def keys_of(model: type[BaseModel]) -> list[Key]:
    """A model's keys, nested ones under dotted names. A section that recurs is listed once."""
    schema = model_schema(model)
    return list(_keys(schema, schema.get("$defs", {}), "", []))


def reference_page() -> str:
    """The Markdown of docs/reference.md."""
    lines = [
        "# Reference",
        "",
        "Every recipe key. [Recipes](recipes.md) explains the format. This page is generated from",
        "the fields, by `refocal schema --markdown > docs/reference.md`.",
        "",
        "## Recipe",
        *_table(Recipe),
    ]
    for kind, base in KINDS.items():
        lines += ["", f"## {kind.capitalize()}s"]
        for name, component in registry.installed().components(base).usable.items():
            lines += ["", f"### `{name}`", "", registry.summary(component), *_table(component)]
    return "\n".join(lines)


def _table(model: type[BaseModel]) -> list[str]:
    cells = [(f"`{key}`", *rest) for key, *rest in keys_of(model)]
    rows = [("Key", "Takes", "Default", "Meaning"), ("---",) * 4, *cells]
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return ["", *(f"| {line} |" for line in lines)] if cells else []


def _keys(section: Schema, definitions: Schema, prefix: str, seen: list[Schema]) -> Iterator[Key]:
    if section in seen:
        return
    seen.append(section)
    for name, field in section.get("properties", {}).items():
        if name in section.get("required", ()):
            default = "required"
        else:
            default = "" if field.get("default") in (None, []) else _value(field["default"])
        yield Key(prefix + name, _takes(field, definitions), default, field.get("description", ""))
        for form in _forms(field, definitions):
            yield from _keys(form, definitions, f"{prefix}{name}.", seen)
            for item in _forms(form.get("items", {}), definitions):
                yield from _keys(item, definitions, f"{prefix}{name}.N.", seen)


def _forms(field: Schema, definitions: Schema) -> Iterator[Schema]:
    """The alternatives that a field takes, without null."""
    if "$ref" in field:
        yield from _forms(definitions[field["$ref"].rpartition("/")[2]], definitions)
    elif choices := field.get("anyOf") or field.get("oneOf"):
        for choice in choices:
            yield from _forms(choice, definitions)
    elif field.get("type") != "null":
        yield field


def _takes(field: Schema, definitions: Schema) -> str:
    forms = (_form(form, definitions) for form in _forms(field, definitions))
    return "; ".join(dict.fromkeys(forms))


def _form(form: Schema, definitions: Schema) -> str:
    kind = form.get("type", "anything")
    if KIND_MARK in form:
        return str(form[KIND_MARK])
    if "const" in form or "enum" in form:
        return "; ".join(f"`{_value(value)}`" for value in form.get("enum") or [form["const"]])
    if "prefixItems" in form:
        items = [_takes(item, definitions) for item in form["prefixItems"]]
        return f"list of {len(items)} ({', '.join(dict.fromkeys(items))})"
    if kind == "array":
        return f"list ({_takes(form.get('items', {}), definitions)})"
    if kind == "object":
        return "mapping"
    return f"{form.get('format') or _TYPES.get(kind, kind)} {_bounds(form)}".strip()


def _bounds(form: Schema) -> str:
    low, high = (
        next((f"{sign} {form[key]:.10g}" for key, sign in end.items() if key in form), "")
        for end in (_LOWER, _UPPER)
    )
    return " and ".join(filter(None, [low, high]))


def _value(value: object) -> str:
    return json.dumps(value).replace('"', "")
