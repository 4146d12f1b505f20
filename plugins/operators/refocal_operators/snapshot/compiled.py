"""The kernels' product, compiled for the CPU. It reads them once, in the order of their memory."""

import math
from typing import Any

import numba
import numpy as np

from refocal import Array
from refocal_operators.snapshot.kernels import Kernels

BLOCK = 256
"""The frequencies that are taken at once, so that their spectra stay in the cache."""
LARGEST = np.iinfo(np.int16).max


class CompiledKernels(Kernels):
    """Stored as (block, window, plane, real or imaginary, frequency), which vectorises.

    Reading them takes most of the time, so they are 16-bit integers, times a scale for each block.
    """

    def put(self, plane: int, spectra: Array) -> None:
        blocks = np.pad(spectra, [(0, 0), (0, -spectra.shape[1] % BLOCK)])
        pairs = blocks.view(np.float32).reshape(len(spectra), -1, 2 * BLOCK).swapaxes(0, 1)
        scales = np.maximum(np.abs(pairs).max(axis=2) / LARGEST, np.finfo(np.float32).tiny)
        steps = np.rint(pairs / scales[..., None]).reshape(*scales.shape, BLOCK, 2)
        self._values[:, :, plane], self._scales[:, :, plane] = steps.swapaxes(2, 3), scales

    def _allocate(self) -> Array:
        windows, planes, frequencies = self.shape
        self._scales = self.device.empty((math.ceil(frequencies / BLOCK), windows, planes))
        return self.device.empty((*self._scales.shape, 2, BLOCK), "int16")

    def _spans(self, frames: int) -> list[slice]:
        return self.device.spans(len(self._values), self._values[0].size)

    def _mix(self, spectra: Array, out: Array, span: slice, is_adjoint: bool) -> None:
        pairs = spectra.view(np.float32), out.view(np.float32)
        _compiled(self._values, self._scales, *pairs, span.start, span.stop, is_adjoint)


def _mix_blocks(
    kernels: Array,
    scales: Array,
    spectra: Array,
    out: Array,
    start: int,
    stop: int,
    is_adjoint: bool,
) -> None:
    sources, sign = spectra.shape[1], np.float32(-1 if is_adjoint else 1)
    # Separate arrays, or the compiler fears that they overlap.
    given_x = np.zeros((sources, BLOCK), np.float32)
    given_y = np.zeros((sources, BLOCK), np.float32)
    sum_x, sum_y = np.zeros(BLOCK, np.float32), np.zeros(BLOCK, np.float32)
    for block in range(start, stop):
        first, last = 2 * BLOCK * block, 2 * BLOCK * (block + 1)
        for frame in range(len(out)):
            for source in range(sources):
                pairs = spectra[frame, source, first:last]
                for at in range(len(pairs) // 2):
                    given_x[source, at], given_y[source, at] = pairs[2 * at], pairs[2 * at + 1]
            for target in range(out.shape[1]):
                sum_x[:], sum_y[:] = 0, 0
                for source in range(sources):
                    window, plane = (source, target) if is_adjoint else (target, source)
                    scale = scales[block, window, plane]
                    for at in range(BLOCK):
                        x = scale * np.float32(kernels[block, window, plane, 0, at])
                        y = sign * scale * np.float32(kernels[block, window, plane, 1, at])
                        sum_x[at] += x * given_x[source, at] - y * given_y[source, at]
                        sum_y[at] += x * given_y[source, at] + y * given_x[source, at]
                pairs = out[frame, target, first:last]
                for at in range(len(pairs) // 2):
                    pairs[2 * at], pairs[2 * at + 1] = sum_x[at], sum_y[at]


_compiled: Any
try:
    _compiled = numba.njit(_mix_blocks, nogil=True, fastmath={"contract"}, cache=True)
except RuntimeError:  # There is no folder to cache it in.
    _compiled = numba.njit(_mix_blocks, nogil=True, fastmath={"contract"})
