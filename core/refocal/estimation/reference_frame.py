"""The frame of a series on which to choose what all of its frames share."""

import numpy as np

from refocal.camera.blocks import without_padding
from refocal.camera.noise import Raw, evenly
from refocal.camera.padding import padding_value
from refocal.io import Recording

FRAMES = 64
"""The most frames that are compared."""
PLANES, PIXELS = 8, 1 << 18
"""The most planes that are read of a frame, and the pixels above which fewer are read."""
CONTRAST_MARGIN = 1.25
"""The factor by which another frame's contrast has to exceed the first frame's."""


def reference_time(recording: Recording, channel: int, times: range) -> int:
    """The first time point, unless another has clearly more contrast, as after a stimulus."""
    if len(times) == 1:
        return times.start

    def contrast(time: int) -> float:
        planes = sampled(recording, channel, time)
        planes = without_padding(planes, padding_value(planes))
        return sum(
            float(values.std(dtype=float)) for p in planes if (values := p[np.isfinite(p)]).size
        )

    spread: list[int] = [times[index] for index in evenly(len(times), FRAMES)]
    contrasts = {time: contrast(time) for time in spread}
    contrasts[times.start] *= CONTRAST_MARGIN
    return max(contrasts, key=contrasts.__getitem__)


def sampled(recording: Recording, channel: int, time: int) -> Raw:
    """A few evenly spaced planes of a frame."""
    planes, rows, columns = recording.shape[2:]
    count = min(planes, PLANES, max(PIXELS // (rows * columns), 3))
    middles = ((np.arange(count) + 0.5) * planes / count).astype(int)
    return np.concatenate([recording.read(time, channel, (slice(z, z + 1),)) for z in middles])
