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

    def child(self, key: object, line: int | None = None) -> "Location":
        return replace(self, key=f"{self.key}.{key}".removeprefix("."), line=line or self.line)

    def error(self, message: str) -> RecipeError:
        source = f"{self.source}, line {self.line}" if self.line else self.source
        return RecipeError(": ".join(filter(None, [source, self.key, message])))


class Text(str):
    """A string with its source location, from which `RecipePath` resolves relative paths."""

    place: Location

    @classmethod
    def at(cls, place: Location, value: str) -> "Text":
        text = cls(value)
        text.place = place
        return text


class Keys(dict[str, Any]):
    """A mapping with its source location and that of each key, even of a blank one."""

    def __init__(self, place: Location) -> None:
        super().__init__()
        self.place = place
        self.places: dict[str, Location] = {}

    @classmethod
    def of(cls, mapping: Mapping[Any, Any], place: Location) -> "Keys":
        keys = cls(place)
        for key, item in mapping.items():
            keys.put(str(key), located(item, place.child(key)), place.child(key))
        return keys

    def put(self, key: str, value: Any, place: Location) -> None:
        self[key] = value
        self.places[key] = place

    def take(self, other: "Keys", keys: Container[str] | None = None) -> None:
        """Copies another's entries over these: all of them, or those among `keys`."""
        for key in other:
            if keys is None or key in keys:
                self.put(key, other[key], other.places[key])
        for blank in other.places.keys() - other.keys() - self.keys():
            self.places[blank] = other.places[blank]


def located(value: Any, place: Location) -> Any:
    """Python data tagged with a source location. Data that already has one keeps it."""
    if isinstance(value, Keys | Text):
        return value
    if isinstance(value, Mapping):
        return Keys.of(value, place)
    if isinstance(value, list | tuple):
        return [located(item, place.child(index)) for index, item in enumerate(value)]
    return Text.at(place, value) if type(value) is str else value
