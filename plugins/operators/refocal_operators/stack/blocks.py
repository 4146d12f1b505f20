"""A matrix for each frequency that is held as blocks, and applied ring by ring."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refocal import Array, Device, Floats
from refocal_operators.stack.levels import Levels
from refocal_operators.stack.rings import Rings

Complexes = NDArray[np.complexfloating]

LEAST_BATCH_PLANES = 64
"""Batches are sized as for this many planes at least, as a block's components take room too."""
HAT_PLANES = 128
"""How many planes are gathered onto their knots in one product."""


@dataclass(frozen=True)
class Block:
    """Some components of K, between some image planes and some knots, for a run of rings."""

    rows: slice
    level: int
    columns: slice
    matrices: Array
    """With axes (ring, component x row, column)."""
    weights: Array | None = None
    """Each component's factor, as (component, 1, ring, slot). None is one component, as it is."""


class BlockProduct:
    """Mixes the rows of packed spectra (frames, rows, values), in place."""

    def __init__(
        self, device: Device, rings: Rings, shape: tuple[int, int], levels: Levels | None = None
    ) -> None:
        self._device, self._rings, self._shape = device, rings, shape
        self._firsts: list[int] = [0, *np.cumsum(rings.slots).tolist()]
        self._batches: list[list[tuple[slice, list[Block]]]] = []
        """For each run, the rings that are multiplied at once, and their blocks."""
        for run in rings.runs:
            values = 2 * int(rings.slots[run.start]) * max(shape[1], LEAST_BATCH_PLANES)
            spans = device.spans(run.stop - run.start, values)
            self._batches.append([(span, []) for span in spans])
        self._sizes = [len(knots) for knots in levels.knots] if levels else [shape[1]]
        self._hats: list[tuple[int, slice, slice, Array]] = []
        for level in range(1, len(self._sizes)):
            assert levels
            for start in range(0, shape[1], HAT_PLANES):
                planes = slice(start, min(start + HAT_PLANES, shape[1]))
                knots, shares = levels.hats(level, planes)
                self._hats.append((level, knots, planes, device.array(shares)))

    def add(self, run: int, block: Block, repeats: list[int]) -> None:
        """Takes a block of NumPy arrays, which repeats so many planes further down the diagonal."""
        device = self._device
        for span, blocks in self._batches[run]:
            matrices, weights = device.array(block.matrices[span].copy()), block.weights
            if weights is not None:
                weights = device.array(weights[:, :, span].copy(), "complex64")
            for shift in 0, *repeats:
                rows, columns = (
                    slice(span.start + shift, span.stop + shift)
                    for span in (block.rows, block.columns)
                )
                blocks.append(Block(rows, block.level, columns, matrices, weights))

    def apply(self, packed: Array, transpose: bool = False) -> None:
        """Replaces the first rows with the product, or with that of the conjugate transpose."""
        self._device.replay(self._apply, packed, transpose)

    def _apply(self, packed: Array, transpose: bool) -> None:
        mix = self._gather if transpose else self._blur

        def multiply(batch: tuple[slice, list[Block]]) -> None:
            values, blocks = batch
            for frame in range(packed.shape[0]):
                total = mix(blocks, packed[frame, :, values])
                packed[frame, : total.shape[0], values] = total

        self._device.each(multiply, list(self._by_values()))

    def entries(self, ring: int, most: int, rows: slice) -> Floats | Complexes:
        """Some rows of K at a ring's first few frequencies, or at one if all have the same."""
        host, rings = self._device.host, self._rings
        run = next(number for number, run in enumerate(rings.runs) if ring < run.stop)
        index = ring - rings.runs[run].start
        span, blocks = next(batch for batch in self._batches[run] if index < batch[0].stop)
        index -= span.start
        count, kind = 1, "float32"
        if any(block.weights is not None for block in blocks):
            is_used = rings.is_used[self._firsts[ring] : self._firsts[ring + 1]]
            count, kind = int(is_used[:most].sum()), "complex64"
        levels = [np.zeros((count, rows.stop - rows.start, size), kind) for size in self._sizes]
        for block in blocks:
            start, stop = max(rows.start, block.rows.start), min(rows.stop, block.rows.stop)
            if start >= stop:
                continue
            parts = host(block.matrices[index, ...])
            parts = parts.reshape(-1, block.rows.stop - block.rows.start, parts.shape[1])
            parts = parts[:, start - block.rows.start : stop - block.rows.start]
            if block.weights is not None:
                parts = np.tensordot(host(block.weights[:, 0, index, :count]).T, parts, 1)
            levels[block.level][:, start - rows.start : stop - rows.start, block.columns] += parts
        for level, knots, planes, shares in self._hats:
            if (part := levels[level][..., knots]).any():
                levels[0][..., planes] += part @ host(shares)
        return levels[0]

    def _by_values(self) -> list[tuple[slice, list[Block]]]:
        firsts = self._firsts
        return [
            (slice(2 * firsts[run.start + span.start], 2 * firsts[run.start + span.stop]), blocks)
            for run, batches in zip(self._rings.runs, self._batches, strict=True)
            for span, blocks in batches
        ]

    def _blur(self, blocks: list[Block], spectra: Array) -> Array:
        device, xp, values = self._device, self._device.xp, spectra.shape[1]
        levels = [spectra, *(device.zeros((size, values)) for size in self._sizes[1:])]
        for level, knots, planes, shares in self._hats:
            levels[level][knots, :] += device.shared_product(shares, spectra[planes, :])
        total = device.zeros((self._shape[0], values))
        for block in blocks:
            by_ring = -1, block.matrices.shape[0], values // block.matrices.shape[0]
            columns = xp.reshape(levels[block.level][block.columns, :], by_ring)
            parts, count = device.grouped_product(block.matrices, columns), 1
            if block.weights is not None:
                count = block.weights.shape[0]
                parts = device.as_complex(xp.reshape(parts, (count, *by_ring)))
                parts *= block.weights
                parts = device.as_pairs(parts)
            parts = xp.reshape(parts, (count, -1, values))
            total[block.rows, :] += xp.sum(parts, axis=0) if count > 1 else parts[0, ...]
        return total

    def _gather(self, blocks: list[Block], spectra: Array) -> Array:
        device, xp, values = self._device, self._device.xp, spectra.shape[1]
        levels = [device.zeros((size, values)) for size in self._sizes]
        for block in blocks:
            by_ring = -1, block.matrices.shape[0], values // block.matrices.shape[0]
            parts = xp.reshape(spectra[block.rows, :], by_ring)
            if block.weights is not None:
                parts = device.as_complex(parts) * xp.conj(block.weights)
                parts = xp.reshape(device.as_pairs(parts), by_ring)
            mixed = device.grouped_product(xp.permute_dims(block.matrices, (0, 2, 1)), parts)
            levels[block.level][block.columns, :] += xp.reshape(mixed, (-1, values))
        for level, knots, planes, shares in self._hats:
            levels[0][planes, :] += device.shared_product(shares.T, levels[level][knots, :])
        return levels[0]
