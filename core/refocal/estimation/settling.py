"""The start of a skewed scan, in which a stage may still swing. No model explains that."""

import math
from dataclasses import replace

import numpy as np

from refocal.io.picture import Projections
from refocal.pipeline.setup import ChannelSetup, Setup

SETTLING_SHARE = 1 / 6
LEAST_PLANES = 24
"""A sample keeps this many planes, wherever they lie."""
LEAST_CONTRAST = 0.5
"""The share of the scan's contrast that the later planes need. Less, and the specimen is early."""


def once_settled(setup: Setup, channel: ChannelSetup) -> tuple[Setup, ChannelSetup]:
    """The setup without those planes, and the channel with a reference frame to match."""
    planes, settled = setup.planes, math.ceil(SETTLING_SHARE * setup.acquisition.shape[0])
    first = min(settled, planes.stop - LEAST_PLANES)
    if not setup.acquisition.skew or first <= planes.start:
        return setup, channel
    reference = Projections(setup.prepared.shape[1:])
    for z in range(first, planes.stop):
        region = slice(z, z + 1), *setup.window
        reference.add(*setup.recording.read(channel.reference_time, channel.index, region))
    assert channel.reference
    if _contrast(reference) < LEAST_CONTRAST * _contrast(channel.reference):
        return setup, channel
    steady = replace(setup, crop=setup.crop.but(z=(first, planes.stop)))
    return steady, replace(channel, reference=reference)


def _contrast(projections: Projections) -> float:
    return float(projections.xy.std(where=np.isfinite(projections.xy), dtype=float))
