"""NumPy on a pool of threads, each working on a piece that stays in its cache."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from refocal.arrays.device import (
    USUAL_ITERATIONS,
    Array,
    Device,
    ElementwiseKernel,
    Slots,
    Stencil,
    ViewingDevice,
    middle,
    spans,
)
from refocal.arrays.threads import counting_threads, limiting_blas, thread_count

PIECE_VALUES = 1 << 19
"""Values in a piece, which fits the last-level cache. Smaller ones contend for the GIL."""
TEMPORARIES = 4
"""A kernel with several results works on a piece this many times smaller."""
FFTW_VALUES = PIECE_VALUES // 2
"""Larger planes are transformed one at a time, by FFTW where it is installed."""
COMPILED_VALUES = 1 << 18
"""A usual run on smaller arrays does not repay the compiler's import."""
STENCIL_ROWS = 32
"""The most rows in a compiled stencil's strip, so that its last few planes stay in the cache."""
NARROW = 2
"""Up to this many columns are multiplied singly, as BLAS would first copy the whole matrix."""
HAS_FFTW = find_spec("pyfftw") is not None
CACHE_LINE = 64
Piece = tuple[slice, slice, slice]
_ALL = slice(None)


class _KernelNumPy:
    """NumPy for kernels. Against a single number, `clip` is vectorised and `maximum` is not."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def maximum(self, values: Array, least: Array) -> Array:
        return values.clip(least, np.inf) if np.size(least) == 1 else np.maximum(values, least)


class Cpu(ViewingDevice):
    """The CPU and its thread pool. BLAS and the FFT run single-threaded inside `each`."""

    piece_values = PIECE_VALUES

    def __init__(self, threads: int, may_compile: bool = True) -> None:
        super().__init__("cpu", np)
        self.fft = scipy.fft
        self.threads, self._may_compile = threads, may_compile
        self._inside = threading.local()
        self._pool = ThreadPoolExecutor(max(threads - 1, 1))
        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise each
        # temporary is mapped and faulted in anew, which takes as long as its FFT.
        np.empty(30 << 20, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return cpu, (self.threads, self._may_compile)

    def compiling(self, shape: tuple[int, ...], iterations: int = USUAL_ITERATIONS) -> Device:
        pays = math.prod(shape) * iterations >= COMPILED_VALUES * USUAL_ITERATIONS
        return _CompilingCpu(self) if pays and self._may_compile else self

    def spans(self, count: int, values_each: int) -> list[slice]:
        return _even_spans(count, values_each, self.piece_values)

    def host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raw = np.empty(size + CACHE_LINE, np.uint8)
        return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)

    def half_spectra(self, planes: Array, shape: tuple[int, int], band: int) -> Array:
        if not _is_for_fftw(planes, shape):
            spectra = self.fft.rfft(self._padded(planes, shape))
            if shape[0] > 1:
                spectra[..., :band] = self.fft.fft(spectra[..., :band], axis=1, overwrite_x=True)
            return spectra
        from refocal.arrays.fftw import plans

        return plans(shape, band).spectrum_of(planes[0])[None]

    def planes_into(self, spectra: Array, shape: tuple[int, int], band: int, out: Array) -> None:
        if not _is_for_fftw(spectra, shape):
            rows, columns = middle(shape, out)
            if shape[0] > 1:
                lit = spectra[..., :band]
                lit[...] = self.fft.ifft(lit, axis=1, norm="forward", overwrite_x=True)
            out[...] = self.fft.irfft(spectra[:, rows], shape[1], norm="forward")[..., columns]
            return
        from refocal.arrays.fftw import plans

        plans(shape, band).plane_into(spectra[0], out[0])

    def take(self, array: Array, indices: Array) -> Array:
        return array.take(indices, axis=-1, mode="wrap")

    def difference(self, values: Array, axis: int, backward: bool = False) -> Array:
        # As one long row, which is several times faster. The ends are then put right.
        result, shift = np.empty(values.shape, values.dtype), math.prod(values.shape[axis + 1 :])
        row, out = values.ravel(), result.ravel()
        np.subtract(row[shift:], row[:-shift], out=out[shift:] if backward else out[:-shift])
        end = (*[_ALL] * axis, 0 if backward else -1)
        result[end] = values[end] if backward else 0
        return result

    def grouped_product(self, matrices: Array, columns: Array) -> Array:
        mixed = self.empty((matrices.shape[1], *columns.shape[1:]))
        if columns.shape[2] > NARROW:
            np.matmul(matrices, columns.swapaxes(0, 1), out=mixed.swapaxes(0, 1))
        else:
            vectors = np.ascontiguousarray(columns.transpose(1, 2, 0))
            mixed.transpose(1, 2, 0)[...] = np.matvec(matrices[:, None], vectors)
        return mixed

    def each[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        pending = list(items)
        if getattr(self._inside, "busy", False):
            return [task(item) for item in pending]
        results: list[Any] = [None] * len(pending)
        queue = iter(range(len(pending)))

        def drain() -> None:
            self._inside.busy = True
            try:
                with counting_threads(self.threads):
                    for index in queue:
                        results[index] = task(pending[index])
            finally:
                self._inside.busy = False
                list(queue)  # After an error or Ctrl-C, leave the other threads nothing to take.

        with limiting_blas(1):
            others = [self._pool.submit(drain) for _ in range(min(self.threads, len(pending)) - 1)]
            try:
                drain()
            finally:
                for other in others:
                    if not other.cancel():  # It may be queued behind another caller's work.
                        other.result()
        return results

    def map(
        self, kernel: ElementwiseKernel, *arrays: Array, out: Sequence[Array] = ()
    ) -> list[Array]:
        shape = np.broadcast_shapes(*(array.shape for array in (*arrays, *out)))
        task = self._runner(kernel, arrays, out, shape[3])
        pieces = _pieces(shape)
        by_piece = np.array(self.each(task, pieces) if len(pieces) > 1 else [task(*pieces)])
        by_frame = by_piece.reshape(shape[0], len(by_piece) // shape[0], -1).sum(axis=1)
        return [sums.reshape(-1, 1, 1, 1) for sums in by_frame.T.astype(np.float32)]

    def sums_along_z(self, kernel: ElementwiseKernel, *arrays: Array) -> list[Array]:
        _, planes, rows, columns = np.broadcast_shapes(*(array.shape for array in arrays))

        def strip(span: slice) -> list[Array]:
            parts = (_part(array, (_ALL, _ALL, span)) for array in arrays)
            return Device.sums_along_z(self, kernel, *parts)

        strips = self.each(strip, self.spans(rows, TEMPORARIES * planes * columns))
        return [np.concat(parts, axis=2) for parts in zip(*strips, strict=True)]

    def _runner(
        self, kernel: ElementwiseKernel, arrays: Sequence[Array], out: Sequence[Array], columns: int
    ) -> Callable[[Piece], Sequence[float]]:
        """A function that runs the kernel on a piece, and returns its sums."""
        xp = _KernelNumPy()

        def run(piece: Piece) -> list[float]:
            results = kernel(xp, *(_part(array, piece) for array in arrays))
            size = math.prod(span.stop - span.start for span in piece) * columns
            sums = [float(terms.sum()) * (size // terms.size) for terms in results[len(out) :]]
            for target, result in zip(out, results, strict=False):
                target[piece] = result
            return sums

        return run


class _CompilingCpu(Cpu):
    """The same threads, running compiled loops. Importing the compiler takes half a second."""

    def __init__(self, cpu: Cpu) -> None:
        from refocal.arrays import compiled

        vars(self).update(vars(cpu))
        self._compiled = compiled

    def pack(self, spectra: Array, slots: Slots, out: Array) -> None:
        self._compiled.pack(spectra, slots, out)

    def take_into(self, rows: Array, indices: Array, out: Array) -> None:
        for row, target in zip(rows, out, strict=True):
            self._compiled.take(row, indices, target.reshape(-1, copy=False))

    def unpack(self, pairs: Array, slots: Slots, shape: tuple[int, int], band: int) -> Array:
        if _is_for_fftw(pairs, shape):
            from refocal.arrays.fftw import plans

            spectra = plans(shape, band).spectrum[None]
        else:
            spectra = self.empty((len(pairs), shape[0], shape[1] // 2 + 1), "complex64")
        self._compiled.unpack(pairs, slots, spectra.reshape(len(pairs), -1))
        return spectra

    def sums_along_z(self, kernel: ElementwiseKernel, *arrays: Array) -> list[Array]:
        frames, planes, rows, columns = np.broadcast_shapes(*(array.shape for array in arrays))
        results = kernel(np, *(array[:0, :0, :0, :0] for array in arrays))
        sums = [self.zeros((frames, 1, rows, columns)) for _ in results]
        task = self._compiled.kernel_runner(kernel, arrays, sums, columns, accumulates=True)
        strips = self.spans(rows, planes * columns)
        self.each(task, product(spans(frames, 1), [slice(0, planes)], strips))
        return sums

    def subtractor(self, stencil: Stencil, numbers: int) -> Callable[..., None]:
        run = self._compiled.stencil_runner(stencil, numbers)

        def subtract(out: Array, *given: Any) -> None:
            rows = out.shape[1]
            count = self.threads * math.ceil(rows / STENCIL_ROWS / self.threads)
            self.each(lambda strip: run(strip, out, *given), spans(rows, math.ceil(rows / count)))

        return subtract

    def _runner(
        self, kernel: ElementwiseKernel, arrays: Sequence[Array], out: Sequence[Array], columns: int
    ) -> Callable[[Piece], Sequence[float]]:
        return self._compiled.kernel_runner(kernel, arrays, out, columns)


def _is_for_fftw(batch: Array, shape: tuple[int, int]) -> bool:
    return HAS_FFTW and len(batch) == 1 and math.prod(shape) > FFTW_VALUES


def _part(array: Array, piece: Piece) -> Array:
    """A piece of an array, which stays of length 1 along the axes where it broadcasts."""
    return array[
        *(span if size > 1 else _ALL for span, size in zip(piece, array.shape, strict=False))
    ]


def _even_spans(count: int, values_each: int, most: int) -> list[slice]:
    """Pieces of one size, in pairs unless there is little work, so that no thread waits long."""
    pieces = math.ceil(count / max(most // values_each, 1))
    pieces += pieces % 2 * (count * values_each > most // 4)
    return spans(count, math.ceil(count / pieces)) if count else []


@lru_cache(maxsize=64)
def _pieces(shape: tuple[int, ...]) -> list[Piece]:
    frames, planes, rows, columns = shape
    slabs = _even_spans(planes, rows * columns, PIECE_VALUES)
    row_step = math.ceil(rows / math.ceil(rows * columns / PIECE_VALUES))
    return list(product(spans(frames, 1), slabs, spans(rows, row_step)))


def cpu(threads: int | None = None, may_compile: bool = True) -> Cpu:
    """The CPU, by default with as many threads as this process or this job may use."""
    return _cpu(threads or thread_count(), may_compile, os.getpid())


@cache
def _cpu(threads: int, may_compile: bool, process: int) -> Cpu:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return Cpu(threads, may_compile)
