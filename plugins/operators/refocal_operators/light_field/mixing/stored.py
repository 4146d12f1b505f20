"""The matrices on a device, as floats or as small integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refocal import Array, Device
from refocal_operators.light_field.aliases import Integers

LANES = 16
"""Integers are padded to a multiple of this many image aliases, for the compiled products."""
LARGEST = {"int16": 32767, "int8": 127}
MATRIX_VALUES_PER_VALUE = 8
"""The number of matrix values that are read in the time that one value is transformed."""
COMPILED_SPAN = 8
"""Values of k that are taken together, as their spectra share cache lines."""


def padded_width(width: int) -> int:
    return -(-width // LANES) * LANES


@dataclass(frozen=True)
class Block:
    """The part of every matrix that acts on some of the specimen's aliases: values x scales."""

    dtype: str
    aliases: Array
    values: Array
    """Axes (k, specimen alias, image alias)."""
    scales: Array
    """Axes (k, specimen alias)."""

    def store(self, device: Device, ks: slice, aliases: slice, matrices: Array) -> None:
        xp, width = device.xp, matrices.shape[2]
        if self.dtype == "float32":
            self.values[ks, aliases, :width] = matrices
            self.scales[ks, aliases] = 1.0
            return
        peaks = xp.maximum(xp.max(matrices, axis=2), -xp.min(matrices, axis=2))
        scales = xp.maximum(peaks / LARGEST[self.dtype], 1e-30)
        steps = xp.round(matrices * (1 / scales)[..., None])
        self.values[ks, aliases, :width] = xp.astype(steps, self.values.dtype)
        self.scales[ks, aliases] = scales


class Matrices:
    """A matrix for each k. Spectra have axes (frames, aliases, k, symmetry)."""

    def __init__(
        self, device: Device, size: int, width: int, groups: Sequence[tuple[str, Integers]]
    ) -> None:
        """`groups` shares the specimen's aliases out among types. `width` counts the image's."""
        self.device, self.size, self.width = device, size, width
        columns = padded_width(width) if isinstance(self, CompiledMatrices) else width
        self.blocks = [
            Block(
                dtype,
                device.array(aliases, "int64"),
                device.zeros((size, len(aliases), columns), dtype),
                device.empty((size, len(aliases))),
            )
            for dtype, aliases in groups
        ]
        in_turn = np.concatenate([aliases for _, aliases in groups])
        self.aliases, self._order = len(in_turn), device.array(np.argsort(in_turn), "int64")

    def forward(self, specimen: Array) -> Array:
        image = self.device.empty((specimen.shape[0], self.width, *specimen.shape[2:]))
        xp = self.device.xp

        def multiply(ks: slice) -> None:
            total = 0.0
            for block in self.blocks:
                rows = _by_k(self.device, xp.take(specimen[:, :, ks, :], block.aliases, axis=1))
                total = total + (rows * block.scales[ks, None, :]) @ self._floats(block, ks)
            image[:, :, ks, :] = _by_frame(self.device, total, image.shape[0])

        self.device.each(multiply, self._spans())
        return image

    def adjoint(self, image: Array) -> Array:
        specimen = self.device.empty((image.shape[0], self.aliases, *image.shape[2:]))
        xp = self.device.xp

        def multiply(ks: slice) -> None:
            # CuPy copies a transposed operand, so it had better be the small one.
            columns = xp.permute_dims(_by_k(self.device, image[:, :, ks, :]), (0, 2, 1))
            parts = [
                (self._floats(block, ks) @ columns) * block.scales[ks, :, None]
                for block in self.blocks
            ]
            mixed = xp.permute_dims(
                xp.take(xp.concat(parts, axis=1), self._order, axis=1), (0, 2, 1)
            )
            specimen[:, :, ks, :] = _by_frame(self.device, mixed, image.shape[0])

        self.device.each(multiply, self._spans())
        return specimen

    def _floats(self, block: Block, ks: slice) -> Array:
        return self.device.xp.astype(block.values[ks, ...], self.device.xp.float32, copy=False)

    def _spans(self) -> list[slice]:
        # Pieces go by the work, not by the small result, or a tile would get a single thread.
        work = self.aliases * self.width
        # Integers become floats a piece at a time, which then has to be smaller.
        work //= 2 if self.blocks[0].dtype in LARGEST else MATRIX_VALUES_PER_VALUE
        return self.device.spans(self.size, max(work, 1))


class CompiledMatrices(Matrices):
    """The same for integers on the CPU, which never become floats in memory."""

    def forward(self, specimen: Array) -> Array:
        from refocal_operators.light_field.mixing.compiled import add_product, gather, scatter

        image = self.device.empty((specimen.shape[0], self.width, *specimen.shape[2:]))

        def multiply(ks: slice) -> None:
            y, layout = self._image_rows(image, ks)
            for block in self.blocks:
                x = self.device.empty((len(y), len(block.aliases), y.shape[1]))
                gather(specimen, block.aliases, ks.start, block.scales[ks], x)
                for operands in zip(block.values[ks], x, y, strict=True):
                    add_product(*operands)
            scatter(image, *layout)

        self.device.each(multiply, self._spans())
        return image

    def adjoint(self, image: Array) -> Array:
        from refocal_operators.light_field.mixing.compiled import gather, product, scatter

        specimen = self.device.empty((image.shape[0], self.aliases, *image.shape[2:]))

        def multiply(ks: slice) -> None:
            y, layout = self._image_rows(image, ks)
            gather(image, *layout)
            for block in self.blocks:
                x = self.device.empty((len(y), len(block.aliases), y.shape[1]))
                for operands in zip(block.values[ks], y, x, strict=True):
                    product(*operands)
                scatter(specimen, block.aliases, ks.start, block.scales[ks], x)

        self.device.each(multiply, self._spans())
        return specimen

    def _image_rows(self, image: Array, ks: slice) -> tuple[Array, tuple[Any, ...]]:
        """Zeros with axes (k, frames x symmetries, aliases), and the arguments that move them."""
        count, rows = ks.stop - ks.start, image.shape[0] * image.shape[3]
        y = self.device.empty((count, rows, padded_width(self.width)))
        y.fill(0)
        ones = np.ones((count, self.width), np.float32)
        return y, (np.arange(self.width), ks.start, ones, y.swapaxes(1, 2))

    def _spans(self) -> list[slice]:
        starts = range(0, self.size, COMPILED_SPAN)
        return [slice(start, min(start + COMPILED_SPAN, self.size)) for start in starts]


def _by_k(device: Device, spectra: Array) -> Array:
    """Axes (k, frames x symmetries, aliases): reading a matrix costs most, so all share that."""
    _, aliases, size, _ = spectra.shape
    rows = spectra.shape[0] * spectra.shape[3]
    return device.xp.reshape(device.xp.permute_dims(spectra, (2, 0, 3, 1)), (size, rows, aliases))


def _by_frame(device: Device, rows: Array, frames: int) -> Array:
    """Undoes `_by_k`."""
    apart = device.xp.reshape(rows, (rows.shape[0], frames, -1, rows.shape[2]))
    return device.xp.permute_dims(apart, (1, 3, 0, 2))
