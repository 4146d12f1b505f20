"""The types of a key that lists planes."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from refocal.components.component import Settings

MAX_PLANES = 2000

Depth = Annotated[float, Field(ge=-10_000, le=10_000)]


class DepthRange(Settings):
    """Evenly spaced planes."""

    start: Depth = Field(description="The first plane.")
    stop: Depth = Field(description="The last plane, if the steps land on it.")
    step: Depth = Field(description="The distance between planes.")

    @model_validator(mode="after")
    def _is_countable(self) -> Self:
        if abs(self.stop - self.start) >= MAX_PLANES * abs(self.step):
            raise ValueError(f"this gives more than {MAX_PLANES} planes. Use a larger step.")
        return self

    @property
    def depths_um(self) -> tuple[float, ...]:
        step = math.copysign(self.step, self.stop - self.start)
        count = math.floor((self.stop - self.start) / step + 1e-6) + 1
        return tuple(round(self.start + index * step, 9) for index in range(count))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) and not isinstance(value, bool) else value


def _distinct(depths: tuple[float, ...]) -> tuple[float, ...]:
    if len(set(depths)) < len(depths):
        raise ValueError("a plane is listed twice. List each once.")
    return depths


DepthList = Annotated[
    tuple[Depth, ...],
    Field(min_length=1, max_length=MAX_PLANES),
    AfterValidator(_distinct),
    BeforeValidator(_listed, json_schema_input_type=float | list[float]),
]
"""Planes, one by one. A single number is a list of one."""
