"""Where one channel shows what the reference channel shows."""

from typing import Annotated

import numpy as np
from pydantic import Field

from refocal.components.component import Settings
from refocal.model.geometry import Floats

STEEPEST = 0.1
"""The largest gradient: a tenth in magnification, or six degrees."""

Slope = Annotated[float, Field(ge=-STEEPEST, le=STEEPEST)]


class ChannelMap(Settings):
    """An affine map. z is stage travel toward the file's later planes."""

    shift_um: tuple[float, float, float] = Field(
        (0.0, 0.0, 0.0),
        description="[z, y, x] from a point in the reference channel to the same point in this "
        "one, at the middle of the frame.",
    )
    gradient_y: tuple[Slope, Slope, Slope] = Field(
        (0.0, 0.0, 0.0), description="How that shift grows with y, in um per um."
    )
    gradient_x: tuple[Slope, Slope, Slope] = Field(
        (0.0, 0.0, 0.0), description="How that shift grows with x, in um per um."
    )

    @property
    def matrix(self) -> Floats:
        """The shift (z, y, x) is this times (1, y, x), in um from the middle of the frame."""
        return np.array([self.shift_um, self.gradient_y, self.gradient_x]).T

    def largest_um(self, field_um: Floats) -> Floats:
        """The largest shift along z, y and x, in a frame of this height and width."""
        return np.asarray(np.abs(self.matrix) @ [1, *field_um / 2])


ChannelMaps = tuple[ChannelMap | None, ...]
"""One for each channel of a file. None leaves a channel where it is."""
