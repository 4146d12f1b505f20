"""The base of everything that a recipe can name."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

Auto = Literal["auto"]


def _beside_recipe(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return (folder / path.expanduser()).absolute()


RecipePath = Annotated[Path, AfterValidator(_beside_recipe)]
"""A path that is relative to the recipe. A run hashes these and never writes over one."""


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
