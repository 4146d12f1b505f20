"""Kernels and stencils compiled by numba for this CPU, each into one pass over memory."""

import hashlib
import math
import pickle
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import numpy as np

from refocal.arrays.cache import source_file
from refocal.arrays.device import Array, ElementwiseKernel, Slots, Stencil
from refocal.arrays.loops import PACK, TAKE, UNPACK, kernel_loop, stencil_loop
from refocal.arrays.stencil import Tracer

Loop = Callable[..., Any]
_compiling = threading.Lock()


def kernel_runner(
    kernel: ElementwiseKernel,
    arrays: Sequence[Array],
    out: Sequence[Array],
    columns: int,
    accumulates: bool = False,
) -> Callable[[tuple[slice, slice, slice]], Sequence[float]]:
    """A function that runs a kernel on some planes and rows of a frame, and returns its sums."""
    distinct = {id(array): array for array in (*arrays, *out)}
    inputs, outputs = (tuple([*distinct].index(id(a)) for a in each) for each in (arrays, out))
    varies = tuple(array.shape[3] == columns for array in distinct.values())
    loop = _kernel(kernel, varies, inputs, outputs, accumulates)

    def run(piece: tuple[slice, slice, slice]) -> Sequence[float]:
        frame, z, y = piece
        volumes = (array[min(frame.start, len(array) - 1)] for array in distinct.values())
        sums: Sequence[float] = loop(z.start, z.stop, y.start, y.stop, columns, *volumes)
        return sums

    return run


def stencil_runner(stencil: Stencil, numbers: int) -> Loop:
    """A function of (rows, out, values, *numbers) that takes a stencil from those rows of `out`."""
    tracer = Tracer()
    source, rims = stencil_loop(tracer, tracer.trace(stencil, numbers), numbers)
    loop, tables = _locked(source), np.array(tracer.tables, np.float32, ndmin=2)

    def run(rows: slice, out: Array, values: Array, *given: float) -> None:
        least = 1, rows.stop - rows.start, values.shape[2]
        kept = (np.zeros(np.add(least, rim), np.float32) for rim in rims)
        loop(rows.start, rows.stop, out, values, tables, *kept, *map(np.float32, given))

    return run


def pack(spectra: Array, slots: Slots, out: Array) -> None:
    _locked(PACK)(spectra, slots.order.view(np.uint64), slots.gains, out)


def unpack(pairs: Array, slots: Slots, spectra: Array) -> None:
    _locked(UNPACK)(pairs, slots.order.view(np.uint64), slots.gains, spectra)


def take(values: Array, indices: Array, out: Array) -> None:
    _locked(TAKE)(values, indices.view(f"u{indices.itemsize}"), out)


@cache
def _kernel(*how: Any) -> Loop:
    return _locked(kernel_loop(*how))


@cache
def _locked(source: str) -> Loop:
    with _compiling:  # Threads that ask at once get one function.
        return _loop(source)


@cache
def _loop(source: str) -> Loop:
    # numba keeps machine code only for a function that has a file, and keeps it beside that.
    path = source_file(f"loop_{hashlib.sha256(source.encode()).hexdigest()[:32]}", source)
    names: dict[str, Any] = {"where": _where, "real": np.float32, "__name__": __name__}
    names |= {"sqrtf": math.sqrt, "logf": math.log, "fabsf": abs}
    exec(compile(source, str(path), "exec"), names)
    loop = _jit(names["run"], cache=path is not None)

    def run(*arguments: Any) -> Any:
        try:
            return loop(*arguments)
        except EOFError, pickle.UnpicklingError:  # Its cached code is damaged. Nothing has run.
            loop.recompile()  # type: ignore[attr-defined]
            return loop(*arguments)

    return run


def _jit(function: Loop, cache: bool = False) -> Loop:
    # Sums may be reordered, so that they vectorise. NaN still spreads, for the solver's check.
    compiler: Any = partial(numba.njit, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
    loop: Loop = compiler(fastmath={"reassoc", "contract"}, cache=cache)(function)
    return loop


_where = _jit(lambda test, one, other: one if test else other)
