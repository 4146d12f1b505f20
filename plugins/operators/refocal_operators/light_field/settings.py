"""The parts of the operator's recipe keys that have keys of their own."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from refocal import Floats, Settings

MAX_PLANES = 2000
MAX_PIXELS = 200
"""The most pixels across one lenslet."""

Depth = Annotated[float, Field(ge=-10_000, le=10_000)]
Pitch = Annotated[float, Field(ge=3, le=MAX_PIXELS)]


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


Gain = Annotated[float, Field(ge=0, le=1000)]
ViewGains = tuple[tuple[Gain, ...], ...]


class LensletGrid(Settings):
    """Where the lenslets lie in a raw frame."""

    pitch_px: tuple[Pitch, Pitch] = Field(
        description="Pixels from one lenslet to the next, down a column and along a row."
    )
    rotation_deg: float = Field(
        0, ge=-50, le=50, description="Positive where the rows run towards higher y as x grows."
    )
    skew_deg: float = Field(
        0, ge=-5, le=5, description="The rotation of the rows, less that of the columns."
    )
    centre_px: tuple[float, float] = Field(
        description="y and x of any one lenslet's centre, from the centre of pixel (0, 0)."
    )

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if max(self.pitch_px) > 1.1 * min(self.pitch_px):
            raise ValueError("the two pitches differ by over 10%, but the grid has to be square.")
        return self

    def __str__(self) -> str:
        return (
            "pitch {:.3f} x {:.3f} pixels, turned by {:.3f} degrees, a centre at ({:.2f}, {:.2f})"
        ).format(*self.pitch_px, self.rotation_deg, *self.centre_px)

    @property
    def pixels(self) -> int:
        """The pixels across a lenslet, once the frame is rectified."""
        return round(sum(self.pitch_px) / 2)

    @property
    def basis(self) -> Floats:
        """Its columns are the (y, x) steps to the next lenslet down, and to the next along."""
        down, along = np.radians(self.rotation_deg + np.array([-0.5, 0.5]) * self.skew_deg)
        turn = np.array([[np.cos(down), np.sin(along)], [-np.sin(down), np.cos(along)]])
        return np.asarray(turn * self.pitch_px)

    @classmethod
    def of(cls, basis: Floats, centre_px: Floats) -> LensletGrid:
        down = math.degrees(math.atan2(-basis[1, 0], basis[0, 0]))
        along = math.degrees(math.atan2(basis[0, 1], basis[1, 1]))
        return cls(
            pitch_px=np.hypot(*basis).round(5).tolist(),
            rotation_deg=round((down + along) / 2, 5),
            skew_deg=round(along - down, 5),
            centre_px=centre_px.round(3).tolist(),
        )
