"""The frame of a series on which to choose what all of its frames share."""

import numpy as np

from refocal.camera.blocks import without_padding
from refocal.camera.noise import Raw, evenly
from refocal.camera.padding import padding_value
from refocal.io import Recording

FRAMES = 64
"""So many are looked at."""
PLANES, PIXELS = 8, 1 << 18
"""Of each frame, at most so many planes, and fewer where they have more than so many pixels."""
CLEARER = 1.25
"""Times the first frame's contrast. With less, another frame would choose much the same."""


def reference_time(recording: Recording, channel: int, times: range) -> int:
    """The first, unless it shows clearly less than another, as before a stimulus."""
    if len(times) == 1:
        return times.start

    def contrast(time: int) -> float:
        planes = sampled(recording, channel, time)
        planes = without_padding(planes, padding_value(planes))
        return sum(
            float(values.std(dtype=float)) for p in planes if (values := p[np.isfinite(p)]).size
        )

    spread: list[int] = [times[place] for place in evenly(len(times), FRAMES)]
    contrasts = {time: contrast(time) for time in spread}
    contrasts[times.start] *= CLEARER
    return max(contrasts, key=contrasts.__getitem__)


def sampled(recording: Recording, channel: int, time: int) -> Raw:
    """A few planes of a frame, from the middle of each of as many runs."""
    planes, rows, columns = recording.shape[2:]
    count = min(planes, PLANES, max(PIXELS // (rows * columns), 3))
    middles = ((np.arange(count) + 0.5) * planes / count).astype(int)
    return np.concatenate([recording.read(time, channel, (slice(z, z + 1),)) for z in middles])
