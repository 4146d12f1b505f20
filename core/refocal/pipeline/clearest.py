"""The frame of a series on which to choose what all of its frames share."""

import numpy as np

from refocal.camera.noise import evenly
from refocal.pipeline.setups import ChannelSetup, Setup

GLANCES = 8
"""So many frames are looked at, and so many planes of each."""
CLEARER = 1.25
"""Times the first frame's contrast. With less, another frame would choose much the same."""


def clearest_time(setup: Setup, channel: ChannelSetup) -> int:
    """The first, unless it shows clearly less than another, as before a stimulus."""
    if len(setup.times) == 1:
        return setup.times.start
    recording, planes = setup.recording, range(setup.planes.start, setup.planes.stop)

    def contrast(time: int) -> float:
        read = (recording.read(time, channel.index, (slice(z, z + 1),)) for z in _spread(planes))
        return sum(float(np.nan_to_num(each, posinf=0, neginf=0).std(dtype=float)) for each in read)

    contrasts = {time: contrast(time) for time in _spread(setup.times)}
    contrasts[setup.times.start] *= CLEARER
    return max(contrasts, key=contrasts.__getitem__)


def _spread(items: range) -> list[int]:
    return [items[place] for place in evenly(len(items), GLANCES)]
