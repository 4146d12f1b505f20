"""The background of a frame, from the pixels that lie outside every view."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refocal import Floats, Preprocessor

UNLIT = 0.01
"""An unlit pixel gets less than this share of the most light that an even field gives."""
RUN, LEAST_RUNS = 32, 16
"""Unlit pixels are averaged in runs, as the median of whole counts is too coarse."""


@dataclass(frozen=True)
class UnlitBackground(Preprocessor):
    """Changes no frame. The usual estimate errs low, which would fog a dim specimen's volume."""

    even_image: Callable[[], Floats]
    """Gives the frame of a field that is evenly filled."""

    def background(self, frame: Floats) -> float | None:
        even = self.even_image()
        counts = frame[0][(even < UNLIT * even.max()) & np.isfinite(frame[0])]
        if (runs := len(counts) // RUN) < LEAST_RUNS:
            return None
        return float(np.median(counts[: runs * RUN].reshape(runs, RUN).mean(axis=1)))
