"""The base of everything that a recipe can name."""

import os.path
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import CoreSchema

from refocal.components.draft import nested_schema
from refocal.components.locations import Text

Auto = Literal["auto"]


def _beside_recipe(written: Any, to_path: ValidatorFunctionWrapHandler) -> Path:
    if written == "":
        raise ValueError("the path is empty. Give one, or leave the key out.")
    path: Path = to_path(written)
    folder = written.location.folder if isinstance(written, Text) else None
    at_home = os.path.expanduser(path)  # noqa: PTH111 (pathlib raises for a file named ~old.tif)
    return ((folder or Path()) / at_home).absolute()


RecipePath = Annotated[Path, WrapValidator(_beside_recipe)]
"""A path relative to the recipe. A run hashes the file and never overwrites it."""


class Settings(BaseModel):
    """A frozen mapping of recipe keys, in which an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def but(self, **changes: Any) -> Self:
        """A validated copy with some keys changed."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.model_validate(given | changes)


class Component(Settings):
    """Settings that a plugin registers under a name.

    The fields, with their descriptions, are the only source of validation, defaults, the JSON
    Schema and the reference. The first line of the docstring is shown by `refocal plugins`.
    """

    name: ClassVar[str]
    plugin_hook: ClassVar[tuple[str, str]]
    """Set by the base class of each kind: its word in recipes, and the hook that offers it."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """A field typed with a nameless base, such as `Prior`, takes any installed one by name."""
        if hasattr(cls, "name") or not handler.field_name:
            return handler(source)
        return nested_schema(cls)
