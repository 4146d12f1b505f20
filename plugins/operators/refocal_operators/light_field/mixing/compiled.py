# Numba's stubs do not know that an intrinsic's first argument is supplied for it.
# mypy: ignore-errors
"""The products with matrices of small integers, compiled for the CPU.

BLAS takes no integers, and reaches a third of its speed where a matrix meets only eight rows.
Nor does LLVM keep several rows' sums in registers by itself, so the vectors here are explicit.
They stay in this file, as Numba's cache misses changes in another.
"""

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

WIDTH = 8
"""Floats in a vector."""
DEPTH = 16
"""Specimen aliases that `add_product` takes at once. Their values stay in the first-level cache."""
_FLOAT = ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, WIDTH)
_INDEX = ir.IntType(32)
_FAST = ("contract", "reassoc")


def _compile(function):
    try:
        return numba.njit(function, nogil=True, no_cfunc_wrapper=True, cache=True)
    except RuntimeError:  # There is no folder to cache it in.
        return numba.njit(function, nogil=True, no_cfunc_wrapper=True)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("light_field_vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context, builder, signature, values, pointee):
    """Where array[row, column] lies, for an intrinsic whose arguments begin so."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, values[1:3])
    return builder.bitcast(pointer, pointee.as_pointer())


@intrinsic
def _load(_, array, row, column):
    def emit(context, builder, signature, values):
        stored = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        vector = builder.load(_address(context, builder, signature, values, stored), align=1)
        return vector if stored == _FLOATS else builder.sitofp(vector, _FLOATS)

    return _VECTOR(array, types.intp, types.intp), emit


@intrinsic
def _store(_, array, row, column, vectors):
    def emit(context, builder, signature, values):
        start = _address(context, builder, signature, values, _FLOATS)
        for index, vector in enumerate(cgutils.unpack_tuple(builder, values[3])):
            builder.store(vector, builder.gep(start, [_INDEX(index)]), align=1)

    return types.void(array, types.intp, types.intp, vectors), emit


@intrinsic
def _store_sums(_, array, row, column, vectors):
    def emit(context, builder, signature, values):
        start = _address(context, builder, signature, values, _FLOAT)
        kind, name = (
            ir.FunctionType(_FLOAT, [_FLOAT, _FLOATS]),
            f"llvm.vector.reduce.fadd.v{WIDTH}f32",
        )
        add = cgutils.get_or_insert_function(builder.module, kind, name)
        for index, vector in enumerate(cgutils.unpack_tuple(builder, values[3])):
            total = builder.call(add, [_FLOAT(-0.0), vector], fastmath=_FAST)
            builder.store(total, builder.gep(start, [_INDEX(index)]))

    return types.void(array, types.intp, types.intp, vectors), emit


@intrinsic
def _prefetch(_, array, row, column):
    """Asks for a value to be brought into the cache. It may lie beyond the array."""

    def emit(context, builder, signature, values):
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [address, _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.void(array, types.intp, types.intp), emit


@intrinsic
def _repeated(_, array, row, column):
    def emit(context, builder, signature, values):
        number = builder.load(_address(context, builder, signature, values, _FLOAT))
        first = builder.insert_element(_FLOATS(None), number, _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))

    return _VECTOR(array, types.intp, types.intp), emit


@intrinsic
def _zeros(_):
    return _VECTOR(), lambda *_: _FLOATS(None)


@intrinsic
def _plus_product(_, total, one, other):
    def emit(context, builder, signature, values):
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=_FAST), flags=_FAST)

    return _VECTOR(total, one, other), emit


@_compile
def add_product(matrix, x, y):
    """y += x.T @ matrix, for four rows and two vectors at a time."""
    aliases, width = matrix.shape
    for first in range(0, aliases, DEPTH):
        for left in range(0, width, 2 * WIDTH):
            right = left + WIDTH
            for r in range(0, len(y), 4):
                a0, a1 = _load(y, r, left), _load(y, r, right)
                b0, b1 = _load(y, r + 1, left), _load(y, r + 1, right)
                c0, c1 = _load(y, r + 2, left), _load(y, r + 2, right)
                d0, d1 = _load(y, r + 3, left), _load(y, r + 3, right)
                for m in range(first, min(first + DEPTH, aliases)):
                    _prefetch(matrix, m + DEPTH, left)
                    h0, h1 = _load(matrix, m, left), _load(matrix, m, right)
                    a, b = _repeated(x, m, r), _repeated(x, m, r + 1)
                    a0, a1 = _plus_product(a0, a, h0), _plus_product(a1, a, h1)
                    b0, b1 = _plus_product(b0, b, h0), _plus_product(b1, b, h1)
                    c, d = _repeated(x, m, r + 2), _repeated(x, m, r + 3)
                    c0, c1 = _plus_product(c0, c, h0), _plus_product(c1, c, h1)
                    d0, d1 = _plus_product(d0, d, h0), _plus_product(d1, d, h1)
                _store(y, r, left, (a0, a1))
                _store(y, r + 1, left, (b0, b1))
                _store(y, r + 2, left, (c0, c1))
                _store(y, r + 3, left, (d0, d1))


@_compile
def product(matrix, y, x):
    """x = matrix @ y.T, for four rows and two aliases at a time."""
    aliases, width = matrix.shape
    for m0 in range(0, aliases, 2):
        m1 = min(m0 + 1, aliases - 1)
        for r in range(0, len(y), 4):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = _zeros()
            for n in range(0, width, WIDTH):
                _prefetch(matrix, m0 + DEPTH // 2, 2 * n)
                h0, h1 = _load(matrix, m0, n), _load(matrix, m1, n)
                a, b = _load(y, r, n), _load(y, r + 1, n)
                a0, a1 = _plus_product(a0, a, h0), _plus_product(a1, a, h1)
                b0, b1 = _plus_product(b0, b, h0), _plus_product(b1, b, h1)
                c, d = _load(y, r + 2, n), _load(y, r + 3, n)
                c0, c1 = _plus_product(c0, c, h0), _plus_product(c1, c, h1)
                d0, d1 = _plus_product(d0, d, h0), _plus_product(d1, d, h1)
            _store_sums(x, m0, r, (a0, b0, c0, d0))
            _store_sums(x, m1, r, (a1, b1, c1, d1))


@_compile
def gather(spectra, aliases, first, scales, rows):
    """From axes (frames, aliases, k, symmetry) to (k from `first`, chosen alias, row), scaled."""
    frames, _, _, symmetries = spectra.shape
    for frame in range(frames):
        for m in range(len(aliases)):
            for k in range(len(rows)):
                scale, alias, at = scales[k, m], np.uintp(aliases[m]), np.uintp(first + k)
                for s in range(symmetries):
                    rows[k, m, np.uintp(frame * symmetries + s)] = (
                        scale * spectra[frame, alias, at, s]
                    )


@_compile
def scatter(spectra, aliases, first, scales, rows):
    """The adjoint of `gather`."""
    frames, _, _, symmetries = spectra.shape
    for frame in range(frames):
        for m in range(len(aliases)):
            for k in range(len(rows)):
                scale, alias, at = scales[k, m], np.uintp(aliases[m]), np.uintp(first + k)
                for s in range(symmetries):
                    spectra[frame, alias, at, s] = (
                        scale * rows[k, m, np.uintp(frame * symmetries + s)]
                    )
