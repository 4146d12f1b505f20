"""NumPy on a pool of threads, each working on a piece that stays in its cache."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from refocal.arrays.device import Array, Item, Kernel, Result, ViewingDevice

PIECE_VALUES = 1 << 17
"""Large enough that NumPy, not the interpreter, takes the time."""


class Cpu(ViewingDevice):
    """Owns the one budget of threads: BLAS and the FFT run single-threaded inside `each`."""

    piece_values = PIECE_VALUES

    def __init__(self, threads: int) -> None:
        super().__init__("cpu", np)
        self.fft = scipy.fft
        self.threads = threads
        self._inside = threading.local()
        self._pool = ThreadPoolExecutor(max(threads - 1, 1))
        self._libraries = ThreadpoolController()

    def host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def irfft2(self, spectra: Array, shape: tuple[int, int]) -> Array:
        columns_done = self.fft.ifft(spectra, axis=-2, overwrite_x=True)
        return self.fft.irfft(columns_done, shape[1])

    def take(self, array: Array, indices: Array) -> Array:
        return array.take(indices, axis=-1, mode="wrap")

    def grouped_product(self, matrices: Array, columns: Array) -> Array:
        mixed = self.empty((matrices.shape[1], *columns.shape[1:]))
        np.matmul(matrices, columns.swapaxes(0, 1), out=mixed.swapaxes(0, 1))
        return mixed

    def each(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        pending = list(items)
        if getattr(self._inside, "busy", False):
            return [task(item) for item in pending]
        results: list[Any] = [None] * len(pending)
        queue = iter(range(len(pending)))

        def drain() -> None:
            self._inside.busy = True
            try:
                for index in queue:
                    results[index] = task(pending[index])
            finally:
                self._inside.busy = False
                list(queue)  # After an error or Ctrl-C, leave the other threads nothing to take.

        with self._libraries.limit(limits=1):
            others = [self._pool.submit(drain) for _ in range(min(self.threads, len(pending)) - 1)]
            try:
                drain()
            finally:
                for other in others:
                    other.result()
        return results

    def map(self, kernel: Kernel, *arrays: Array, out: Sequence[Array] = ()) -> list[Array]:
        shape = np.broadcast_shapes(*(array.shape for array in (*arrays, *out)))
        whole = [np.broadcast_to(array, shape) for array in arrays]

        def run(piece: tuple[int, slice, slice]) -> list[float]:
            parts = [array[piece] for array in whole]
            results = kernel(np, *parts)
            sums = [float(terms.sum()) for terms in results[len(out) :]]
            for target, result in zip(out, results, strict=False):
                target[piece] = result
            return sums

        by_piece = np.array(self.each(run, _pieces(shape)))
        by_frame = by_piece.reshape(shape[0], len(by_piece) // shape[0], -1).sum(axis=1)
        return [sums.reshape(-1, 1, 1, 1) for sums in by_frame.T.astype(np.float32)]


@cache
def _pieces(shape: tuple[int, ...]) -> list[tuple[int, slice, slice]]:
    frames, planes, rows, columns = shape
    plane_step = max(PIECE_VALUES // (rows * columns), 1)
    row_step = -(-rows // max(round(rows * columns / PIECE_VALUES), 1))
    return [
        (frame, slice(plane, plane + plane_step), slice(row, row + row_step))
        for frame in range(frames)
        for plane in range(0, planes, plane_step)
        for row in range(0, rows, row_step)
    ]


def cpu(threads: int | None = None) -> Cpu:
    """The CPU, by default with as many threads as BLAS would use."""
    return _cpu(threads or _default_threads(), os.getpid())


@cache
def _cpu(threads: int, process: int) -> Cpu:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return Cpu(threads)


@cache
def _default_threads() -> int:
    # BLAS has already weighed the affinity mask and OMP_NUM_THREADS.
    pools = ThreadpoolController().select(user_api="blas").info()
    return int(min((pool["num_threads"] for pool in pools), default=os.cpu_count() or 1))
