"""Thin rings of lateral frequencies, each of which shares one matrix."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, Grid

WIDTH_SHARE = 1 / 100
"""A ring spans this share of its frequency, between two limits."""
THINNEST, WIDEST = 1 / 48, 1 / 4
"""Those limits, in units of 1 / (haze radius), the scale on which K changes. Low frequencies hold
nearly all of a hazy image, so that an error there would make the result depend on the field's size.
At high ones, far haze has little detail left."""
EVEN = 1 / 12
"""The width where all rings have the same."""
RUN_RINGS = 24
"""The most rings in a run."""


@dataclass(frozen=True)
class Rings:
    """Rings sorted by their number of slots, a power of two, so that they batch."""

    frequency: Floats
    """Each ring's mean distance from the origin, in cycles per micrometre."""
    slots: NDArray[np.intp]
    order: NDArray[np.intp]
    """Each slot's flat index in the half spectrum. One more than the rings hold, as padding."""
    is_used: NDArray[np.bool_]
    """False for the slots that are padding."""

    @classmethod
    def of(cls, grid: Grid, band_limit: float, haze_um: float, is_even: bool = False) -> Rings:
        (height, length), (dy, dx) = grid.plane_shape, grid.pixel_um
        ky, kx = np.fft.fftfreq(height, dy)[:, None], np.fft.rfftfreq(length, dx)
        distance = np.hypot(ky, kx).ravel()
        passed = np.flatnonzero(distance < band_limit)
        passed = passed[np.argsort(distance[passed])]
        radii = distance[passed]

        widths = np.full_like(radii, EVEN / haze_um) if is_even else ring_widths(radii, haze_um)
        starts, counts, slots = np.array(_cut(radii, widths)).T
        frequency = np.add.reduceat(radii, starts) / counts
        by_size = np.argsort(slots, kind="stable")
        first_slot = np.empty_like(slots)
        first_slot[by_size] = np.cumsum(slots[by_size]) - slots[by_size]
        slot = np.repeat(first_slot - starts, counts) + np.arange(len(radii))

        order = np.zeros(slots.sum() + 1, np.intp)
        is_used = np.zeros(len(order), bool)
        order[slot] = passed
        is_used[slot] = True
        return cls(frequency[by_size], slots[by_size], order, is_used)

    @cached_property
    def runs(self) -> list[slice]:
        """Neighbouring rings of one size."""
        _, starts = np.unique(self.slots, return_index=True)
        edges = [0]
        for start, stop in pairwise([*starts, len(self.slots)]):
            count = math.ceil((stop - start) / RUN_RINGS)
            edges += np.linspace(start, stop, count + 1)[1:].astype(int).tolist()
        return [slice(*ends) for ends in pairwise(edges)]

    def of_run(self, run: slice) -> NDArray[np.intp]:
        """A run's part of `order`, as (ring, slot)."""
        first, slots = self.slots[: run.start].sum(), self.slots[run]
        return self.order[first : first + slots.sum()].reshape(len(slots), -1)

    def blocks(self, matrices: Floats) -> list[tuple[Floats, int]]:
        """One matrix for each ring, as the blocks of a `FrequencyProduct`."""
        sizes, firsts = np.unique(self.slots, return_index=True)
        return list(zip(np.split(matrices, firsts[1:]), (2 * sizes).tolist(), strict=True))


def ring_widths(frequency: Floats, haze_um: float) -> Floats:
    return np.asarray(np.clip(WIDTH_SHARE * frequency, THINNEST / haze_um, WIDEST / haze_um))


def _cut(radii: Floats, widths: Floats) -> list[tuple[int, int, int]]:
    """Start, count and slots of each ring. Equal radii stay together, to keep the symmetries."""
    rings, start = [], 0
    while start < len(radii):
        width = widths[start]
        equal, near = radii.searchsorted([radii[start], radii[start] + width], "right") - start
        slots = max(1 << int(near).bit_length() - 1, 1 << int(equal - 1).bit_length())
        count = near if near <= slots else radii.searchsorted(radii[start + slots]) - start
        rings.append((start, int(count), slots))
        start += int(count)
    return rings
