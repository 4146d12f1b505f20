"""The data that are fitted, and the step that makes them from a camera's frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.model.geometry import Acquisition, Floats


@dataclass(frozen=True)
class Measurement:
    """Frames to fit, as NumPy arrays with axes (frames, z, y, x).

    The other arrays broadcast against the data. A pixel that is not to be fitted has weight 0 and
    a finite value. The counts that the data were made from are `data * gains + offset`.
    """

    data: Floats
    background: Floats
    weights: Floats
    offset: Floats | float = 0.0
    gains: Floats | float = 1.0
    gaps: NDArray[np.bool_] | None = None
    """Where nothing was imaged, in the data's shape. The result is 0 there."""


@dataclass(frozen=True)
class Preprocessor:
    """Turns a camera's frames into the images that an operator's map predicts.

    This one changes nothing. A subclass is always given whole frames, as it may move pixels.
    """

    recorded: Acquisition

    @property
    def is_identity(self) -> bool:
        return type(self) is Preprocessor

    @property
    def prepared(self) -> Acquisition:
        """The sampling of what `apply` returns."""
        return self.recorded

    def calibrate(self, frame: Floats) -> dict[str, Any]:
        """Values for the operator's keys, found in a recorded frame (z, y, x)."""
        return {}

    def refine(self, prepared: Measurement) -> dict[str, Any]:
        """Values for the keys that are still `auto`, found in a whole frame that `apply` gave."""
        return {}

    def background(self, frame: Floats) -> float | None:
        """What `background: auto` is in a recorded frame, if only this can tell. Padding is NaN."""
        return None

    def apply(self, recorded: Measurement) -> Measurement:
        return recorded

    def invert(self, light: Floats) -> Floats:
        """Prepared frames without their background, moved back to the camera's pixels."""
        return light

    def record(self) -> dict[str, Any]:
        """Entries for the `record` section of the run record."""
        return {}
