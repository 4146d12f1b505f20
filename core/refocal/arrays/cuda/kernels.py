"""CUDA kernels that move and mix planes. Each is one launch, with no temporary array.

CuPy's own would take several passes, and its `matmul` loads cuBLAS and copies strided operands.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from refocal.arrays.device import Array

THREADS = 256
MOST_BLOCKS = 65_535
"""CUDA's limit along a grid's second and third axis."""
ROWS = 12
"""The rows of a product that one thread sums."""

SOURCE = """
typedef long long size;

template <typename Value> __global__ void take(
        Value* out, const Value* values, const size* indices, size count, size rows, size length) {
    const size at = blockIdx.x * (size)blockDim.x + threadIdx.x;
    if (at >= count) return;
    for (size row = blockIdx.y; row < rows; row += gridDim.y)
        out[row * count + at] = values[row * length + indices[at]];
}

__global__ void pack(float2* out, const float2* spectra, const size* order, const float2* gains,
        size count, size rows, size length) {
    const size at = blockIdx.x * (size)blockDim.x + threadIdx.x;
    if (at >= count) return;
    const size index = order[at];
    const float2 gain = gains[at];
    for (size row = blockIdx.y; row < rows; row += gridDim.y) {
        const float2 value = spectra[row * length + index];
        out[row * count + at] = make_float2(value.x * gain.x, value.y * gain.y);
    }
}

__global__ void centre(float* __restrict__ out, const float* __restrict__ planes,
        size ny, size nx, size my, size mx, size top, size left) {
    const size z = blockIdx.x / (unsigned)ny, y = blockIdx.x % (unsigned)ny, from = y - top;
    const bool has_row = 0 <= from && from < my;
    for (size x = threadIdx.x; x < nx; x += blockDim.x)
        out[blockIdx.x * nx + x] = has_row && left <= x && x < left + mx
            ? planes[(z * my + from) * mx + x - left] : 0.0f;
}

template <int COLUMNS> __global__ void multiply(float* __restrict__ out,
        const float* __restrict__ matrices, const float* __restrict__ columns,
        size groups, size m, size n, size width,
        size matrix_g, size matrix_m, size matrix_n, size column_n, size column_g, size column_w) {
    // Blocks that read the same columns run together, so that the cache serves all but the first.
    const unsigned tiles = (m + ROWS - 1) / ROWS, lanes = width / COLUMNS;
    const int first = blockIdx.x % tiles * ROWS;
    const size at = blockIdx.x / tiles * (size)blockDim.x + threadIdx.x;
    const size group = at / lanes, lane = at % lanes;
    if (group >= groups) return;
    matrices += group * matrix_g;
    columns += group * column_g + lane * column_w;
    int rows[ROWS];
    for (int i = 0; i < ROWS; i++) rows[i] = min(first + i, (int)m - 1) * (int)matrix_m;
    float sums[ROWS][COLUMNS] = {};
    for (int k = 0; k < n; k++, matrices += matrix_n, columns += column_n) {
        float values[COLUMNS];
        for (int j = 0; j < COLUMNS; j++) values[j] = columns[j * lanes * column_w];
        for (int i = 0; i < ROWS; i++) {
            const float entry = matrices[rows[i]];
            for (int j = 0; j < COLUMNS; j++) sums[i][j] += entry * values[j];
        }
    }
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++)
            if (first + i < m)
                out[((first + i) * groups + group) * width + j * lanes + lane] = sums[i][j];
}
"""
NAMES = "take<float>", "take<float2>", "pack", "centre", "multiply<1>", "multiply<4>"


def take(array: Array, indices: Array) -> Array:
    if array.itemsize not in (4, 8):
        return cupy.take(array, indices, axis=-1)
    out = cupy.empty((*array.shape[:-1], indices.size), array.dtype)
    name = {4: "take<float>", 8: "take<float2>"}[array.itemsize]
    _along_rows(name, out, cupy.ascontiguousarray(array), indices.astype(np.int64, copy=False))
    return out


def pack(spectra: Array, order: Array, gains: Array, out: Array) -> None:
    with _contiguous(out) as target:
        _along_rows("pack", target, cupy.ascontiguousarray(spectra, np.complex64), order, gains)


def centre(planes: Array, out: Array) -> None:
    """Copies planes (n, y, x) to the middle of larger ones among zeros, or the other way."""
    sides = out.shape[1:], planes.shape[1:]
    corner = [int((to - of) / 2) for to, of in zip(*sides, strict=True)]
    with _contiguous(out) as target:
        arrays = target, cupy.ascontiguousarray(planes, np.float32)
        _launch("centre", (len(out) * out.shape[1],), arrays, *sides[0], *sides[1], *corner)


def grouped_product(matrices: Array, columns: Array) -> Array:
    matrices, columns = (each.astype(np.float32, copy=False) for each in (matrices, columns))
    (groups, m, n), width = matrices.shape, columns.shape[2]
    out, each = cupy.empty((m, groups, width), np.float32), 1 if width % 4 else 4
    blocks = math.ceil(groups * width / each / THREADS) * math.ceil(m / ROWS)
    strides = (stride // 4 for stride in (*matrices.strides, *columns.strides))
    _launch(f"multiply<{each}>", (blocks,), (out, matrices, columns), groups, m, n, width, *strides)
    return out


@contextmanager
def _contiguous(out: Array) -> Iterator[Array]:
    """`out`, or if a kernel cannot address it, an array that is then copied to it."""
    if out.flags.c_contiguous and out.dtype == np.float32:
        yield out
    else:
        yield (target := cupy.empty(out.shape, np.float32))
        out[...] = target


def _along_rows(name: str, out: Array, values: Array, indices: Array, *tables: Array) -> None:
    rows = math.prod(values.shape[:-1])
    blocks = math.ceil(indices.size / THREADS), min(rows, MOST_BLOCKS)
    _launch(name, blocks, (out, values, indices, *tables), indices.size, rows, values.shape[-1])


def _launch(name: str, blocks: tuple[int, ...], arrays: tuple[Array, ...], *sizes: int) -> None:
    if all(blocks):
        _kernel(name)(blocks, (THREADS,), (*arrays, *map(int, sizes)))


@cache
def _kernel(name: str) -> Any:
    return _module().get_function(name)


@cache
def _module() -> Any:
    return cupy.RawModule(code=SOURCE, options=(f"-DROWS={ROWS}",), name_expressions=NAMES)
