"""One small real matrix for each group of frequencies, applied as batched GEMMs."""

import math
from collections.abc import Sequence

from refocal.arrays.device import Array, Device

ENTRIES_PER_VALUE = 8
"""The matrices' entries that count as one value. With few columns, reading them is the work."""


class FrequencyProduct:
    """Mixes the rows of packed spectra (frames, rows, values), in place.

    Each block is `(matrices, width)`, with matrices of shape (groups, rows out, rows in). Its
    groups take `width` values each, one after another, and the blocks follow each other.
    """

    def __init__(self, device: Device, blocks: Sequence[tuple[Array, int]]) -> None:
        self.device = device
        self._batches: list[tuple[Array, slice]] = []
        start = 0
        for matrices, width in blocks:
            groups, *sides = matrices.shape
            on_device = device.array(matrices)
            work = max(sides) * width + math.prod(sides) // ENTRIES_PER_VALUE
            for span in device.spans(groups, work):
                values = slice(start + span.start * width, start + span.stop * width)
                self._batches.append((on_device[span, ...], values))
            start += groups * width

    def apply(self, packed: Array, transpose: bool = False) -> None:
        """Replaces the first rows with the product. `packed` has rows enough for either side."""
        self.device.replay(self._apply, packed, transpose)

    def _apply(self, packed: Array, transpose: bool) -> None:
        xp = self.device.xp

        def multiply(batch: tuple[Array, slice]) -> None:
            matrices, values = batch
            if transpose:
                matrices = xp.permute_dims(matrices, (0, 2, 1))
            groups, rows_out, rows_in = matrices.shape
            for frame in range(packed.shape[0]):
                columns = xp.reshape(packed[frame, :rows_in, values], (rows_in, groups, -1))
                mixed = self.device.grouped_product(matrices, columns)
                packed[frame, :rows_out, values] = xp.reshape(mixed, (rows_out, -1))

        self.device.each(multiply, self._batches)
