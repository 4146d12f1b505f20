"""The values that an input's sampling and background may take."""

import re
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from refocal.components.component import Auto
from refocal.io.image_source import ImageSource, wrap_array
from refocal.recipe.job_keys import Index

MIN_VOXEL_UM = 0.001
MAX_STEP_UM = 99
MAX_PIXEL_UM = 19


def _plausible(what: str, largest_um: float) -> AfterValidator:
    def check(size_um: float) -> float:
        if size_um <= 0:
            raise ValueError(f"a {what} has to be above 0. input.z_direction gives the direction.")
        if not MIN_VOXEL_UM <= size_um <= largest_um:
            unit = "nanometres" if size_um > largest_um else "metres or millimetres"
            raise ValueError(
                f"a {what} of {size_um:g} um is implausible; is it in {unit}? "
                f"Give micrometres in the specimen, from {MIN_VOXEL_UM} to {largest_um}."
            )
        return size_um

    return AfterValidator(check)


def _level_or_path(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[\d ]+,[\d ]+", value):
        raise ValueError("write decimals with a point, and thousands without a comma.")
    return wrap_array(value)


def _in_order(levels: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    if not levels or any(one >= other for (one, _), (other, _) in pairwise(levels)):
        raise ValueError("list [time point, counts] pairs, with the time points rising.")
    return levels


FocusStep = Annotated[float, _plausible("focus step", MAX_STEP_UM)]
Pixel = Annotated[float, _plausible("pixel", MAX_PIXEL_UM)]
Counts = Annotated[float, Field(ge=0)]
BackgroundKey = Annotated[
    Auto
    | Counts
    | ImageSource
    | Annotated[tuple[tuple[Index, Counts], ...], AfterValidator(_in_order)],
    Field(union_mode="left_to_right"),
    BeforeValidator(_level_or_path),
]
