"""Components as recipes write them: a name, or a mapping with `name` and some keys."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args, get_origin

from pydantic import BaseModel, GetCoreSchemaHandler, TypeAdapter, ValidationError, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from refocal.components import registry
from refocal.components.locations import Keys, Location, located
from refocal.components.spelling import suggest
from refocal.components.validation import joined, unknown_key, validate
from refocal.errors import RefocalError

KIND_MARK = "x-kind"
"""Stands in a JSON Schema for any installed component of one kind."""


class Draft[Kind: BaseModel]:
    """A component whose name and keys exist, but which may be incomplete. `build` finishes it."""

    def __init__(
        self,
        base: type[Kind],
        component: type[Kind] | None,
        keys: Keys,
        instance: Kind | None = None,
    ) -> None:
        self.base = base
        self.component = component
        """The component's class, or None while it has no name."""
        self.keys = keys
        """The keys as they were written, without `name`."""
        self.instance = instance
        """The component itself, if it was given ready-made."""

    def __repr__(self) -> str:
        return f"Draft({self.as_keys()})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Draft) and self.as_keys() == other.as_keys()

    @classmethod
    def of(cls, base: type[Kind], value: Any, location: Location) -> Draft[Kind]:
        """A draft from a name, a mapping, a component or None."""
        if isinstance(value, Draft):
            return value
        if isinstance(value, base):
            given = {key: getattr(value, key) for key in value.model_fields_set}
            return cls(base, type(value), located(given, location), value)
        location = getattr(value, "location", location)
        if isinstance(value, str):
            return cls(base, _look_up(base, value, location), Keys(location))
        if not isinstance(value, Mapping | None):
            raise ValueError("should be a name, or a mapping with `name` and its keys.")
        written, keys = located({} if value is None else value, location), Keys(location)
        keys.take(written, written.keys() - {"name"})
        name = written.get("name")
        component = None if name is None else _look_up(base, name, written.locations["name"])
        return cls(base, component, keys)._checked()

    @property
    def name(self) -> str | None:
        return getattr(self.component, "name", None)

    @property
    def location(self) -> Location:
        return self.keys.location

    def named(self, name: str) -> Draft[Kind]:
        """The same draft, under this name if it has none."""
        if self.component:
            return self
        return Draft(self.base, _look_up(self.base, name, self.location), self.keys)._checked()

    def over(self, other: Draft[Kind]) -> Draft[Kind]:
        """This draft merged over another, which supplies the name and keys that this one lacks."""
        if self.instance or not (self.component or self.keys.locations):
            return self if self.instance else other
        keys = Keys(self.location)
        changed = self.component if self.component is not other.component else None
        keys.take(other.keys, changed.model_fields if changed else None)
        # A null is a blank, except where it is the key's default and so has a meaning.
        component = self.component or other.component
        fields = component.model_fields if component else {}
        blanks = {key for key in keys if key not in fields or fields[key].default is not None}
        keys.take(self.keys, [k for k, v in self.keys.items() if v is not None or k not in blanks])
        return Draft(self.base, component, keys)._checked()

    def build(self, defaults: Mapping[str, Any] | None = None, source: str = "") -> Kind:
        """The validated component.

        `defaults` fill in the name and those keys that the component has and the draft lacks.
        A mistake in one of them is blamed on `source`.
        """
        if self.instance:
            return self.instance
        known = {key: value for key, value in (defaults or {}).items() if value is not None}
        component = (self.named(known["name"]) if "name" in known else self).component
        if component is None:
            names = suggest("", registry.installed().components(self.base).usable)
            raise self.location.child("name").error(f"missing. {names}")
        keys = Keys(self.location)
        keys.take(located(known, Location(source, key=self.location.key)), component.model_fields)
        keys.take(self.keys, [k for k, v in self.keys.items() if v is not None or k not in known])
        return validate(component, keys)

    def as_keys(self) -> dict[str, Any]:
        """The draft as a recipe's mapping. A ready-made component includes its defaults."""
        if self.instance:
            return component_keys(self.instance)
        name = {"name": self.name} if self.name else {}
        return name | {key: self._anchored(key) for key in self.keys}

    def _candidates(self) -> list[type[Kind]]:
        if self.component:
            return [self.component]
        return list(registry.installed().components(self.base).usable.values())

    def _checked(self) -> Draft[Kind]:
        known = {"name"}.union(*(candidate.model_fields for candidate in self._candidates()))
        if unknown := [key for key in self.keys if key not in known]:
            raise joined(self.keys.locations[key].error(unknown_key(key, known)) for key in unknown)
        return self

    def _anchored(self, key: str) -> Any:
        """A key's value, with any path in it made absolute: only its type tells it from text."""
        for candidate in self._candidates():
            with suppress(KeyError, ValidationError):
                annotation = candidate.model_fields[key].rebuild_annotation()
                value = TypeAdapter(annotation).validate_python(self.keys[key])
                if isinstance(value, BaseModel):
                    value.model_rebuild()  # Older pydantic cannot dump a deferred model.
                return value
        return self.keys[key]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, _: GetCoreSchemaHandler) -> CoreSchema:
        (base,) = get_args(source)
        return _schema(registry.base_of(get_origin(base) or base), lambda draft: draft, cls.as_keys)


def component_keys(component: BaseModel) -> dict[str, Any]:
    """A component's name and all its keys."""
    name = getattr(component, "name", type(component).__name__)
    return {"name": name, **component.model_dump()}


def nested_schema(base: type[BaseModel]) -> CoreSchema:
    """How a component's own field of a type such as `Prior` is validated and dumped."""
    return _schema(base, Draft.build, component_keys)


def _schema(base: type[BaseModel], finish: Any, dump: Any) -> CoreSchema:
    def read(value: Any, info: ValidationInfo) -> Any:
        parent = (info.context or {}).get("location", Location())
        return finish(Draft.of(base, value, parent.child(info.field_name)))

    return core_schema.with_info_plain_validator_function(
        read,
        json_schema_input_schema=core_schema.any_schema(),
        serialization=core_schema.plain_serializer_function_ser_schema(dump),
        metadata={"pydantic_js_updates": {KIND_MARK: registry.base_of(base).plugin_hook[0]}},
    )


def _look_up[Kind: BaseModel](base: type[Kind], name: object, location: Location) -> type[Kind]:
    try:
        component = registry.installed().components(base)[str(name)]
    except RefocalError as error:
        raise location.error(str(error)) from None
    if not issubclass(component, base):
        raise location.error(f"{name!r} is not a {base.__name__}, which is needed here.")
    return component
