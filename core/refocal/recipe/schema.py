"""The JSON Schema of recipes, from the fields of whatever is installed."""

import re
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from refocal.components import registry
from refocal.components.component import Component
from refocal.components.draft import KIND_MARK
from refocal.recipe.sections import KINDS, Recipe

Schema = dict[str, Any]
SWEPT = "entry."
"""The prefix of the definitions that apply inside an entry of a comparison."""


def recipe_schema() -> Schema:
    """The schema. It requires no key of a component, as a file's metadata may give any."""
    schema = model_schema(Recipe)
    definitions, plugins = schema.setdefault("$defs", {}), registry.installed()
    for kind, base in KINDS.items():
        catalogue = plugins.components(base)
        forms: list[Schema] = [{"enum": [*catalogue.usable, None]}]
        for name, component in catalogue.usable.items():
            label = re.sub(r"[^\w.-]", "_", f"{kind}.{name}")  # Part of a URI.
            with plugins.blaming(catalogue.claims[name][component], f"has no schema for {name}"):
                definitions |= _definitions(component, label)
                forms.append({"$ref": f"#/$defs/{label}"})
        definitions[kind] = {"anyOf": forms}
    schema = _linked(schema)
    definitions = schema["$defs"]
    definitions |= {f"{SWEPT}{name}": _swept(part) for name, part in definitions.items()}
    label = definitions["Entry"]["properties"]["label"]
    definitions["Entry"] = definitions.pop(f"{SWEPT}Entry")
    definitions["Entry"]["properties"]["label"] = label
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


def model_schema(model: type[BaseModel], prefix: str = "") -> Schema:
    return model.model_json_schema(
        ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_Generator
    )


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _definitions(component: type[Component], label: str) -> Schema:
    """A component's definitions, prefixed by its label so that plugins' names cannot clash."""
    schema = model_schema(component, f"{label}.")
    parts = {f"{label}.{name}": part for name, part in schema.pop("$defs", {}).items()}
    schema.pop("required", None)
    schema["properties"] = {"name": {"const": component.name}, **schema["properties"]}
    return parts | {label: schema}


def _linked(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_linked(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    linked = {key: _linked(part) for key, part in schema.items()}
    if KIND_MARK in linked:
        linked["$ref"] = f"#/$defs/{linked.pop(KIND_MARK)}"
    return linked


def _swept(schema: Any) -> Any:
    """The schema as it applies in an entry: every key is optional, and may be a sweep."""
    if isinstance(schema, list):
        return [_swept(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    swept = {key: _swept(it) for key, it in schema.items() if key not in ("required", "properties")}
    if "$ref" in swept:
        swept["$ref"] = swept["$ref"].replace("#/$defs/", f"#/$defs/{SWEPT}")
    for key, field in schema.get("properties", {}).items():
        one = _swept(field)
        # Each component's schema knows only its own name.
        sweep = {"type": "array", "minItems": 1, "contains" if key == "name" else "items": one}
        about = {"description": one.pop("description")} if "description" in one else {}
        swept.setdefault("properties", {})[key] = {"anyOf": [one, sweep], **about}
    return swept
