"""The parts of the operator's recipe keys that have keys of their own."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from refocal import Floats, Settings

MAX_PIXELS = 200
"""The most pixels across one lenslet."""

Pitch = Annotated[float, Field(ge=3, le=MAX_PIXELS)]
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
