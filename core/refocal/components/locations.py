"""Plain data that remembers where it was written, for messages and for relative paths."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError


class RecipeError(RefocalError):
    """A mistake whose message already says where it is."""


@dataclass(frozen=True)
class Location:
    source: str = ""
    line: int | None = None
    key: str = ""
    folder: Path | None = None
    """The folder that paths are relative to, if not the working directory."""

    def child(self, key: object, line: int | None = None) -> Location:
        return replace(self, key=f"{self.key}.{key}".removeprefix("."), line=line or self.line)

    def error(self, message: str) -> RecipeError:
        source = f"{self.source}, line {self.line}" if self.line else self.source
        return RecipeError(": ".join(filter(None, [source, self.key, message])))


class Text(str):
    """A string with its source location, from which `RecipePath` resolves relative paths."""

    location: Location

    @classmethod
    def at(cls, location: Location, value: str) -> Text:
        text = cls(value)
        text.location = location
        return text


class Keys(dict[str, Any]):
    """A mapping with its source location and that of each key, even of a blank one."""

    def __init__(self, location: Location) -> None:
        super().__init__()
        self.location = location
        self.locations: dict[str, Location] = {}

    @classmethod
    def of(cls, mapping: Mapping[Any, Any], location: Location) -> Keys:
        keys = cls(location)
        for key, item in mapping.items():
            keys.put(str(key), located(item, location.child(key)), location.child(key))
        return keys

    def put(self, key: str, value: Any, location: Location) -> None:
        self[key] = value
        self.locations[key] = location

    def take(self, other: Keys, keys: Container[str] | None = None) -> None:
        """Copies another's entries over these: all of them, or those among `keys`."""
        for key in other:
            if keys is None or key in keys:
                self.put(key, other[key], other.locations[key])
        for blank in other.locations.keys() - other.keys() - self.keys():
            self.locations[blank] = other.locations[blank]


def located(value: Any, location: Location) -> Any:
    """Python data tagged with a source location. Data that already has one keeps it."""
    if isinstance(value, Keys | Text):
        return value
    if isinstance(value, Mapping):
        return Keys.of(value, location)
    if isinstance(value, list | tuple):
        return [located(item, location.child(index)) for index, item in enumerate(value)]
    return Text.at(location, value) if type(value) is str else value
