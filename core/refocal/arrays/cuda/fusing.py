"""Element-wise kernels and stencils, each as one launch."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from refocal.arrays.device import Array, ElementwiseKernel, Stencil
from refocal.arrays.stencil import C_WORDS, Listing, Node, Term, Tracer

THREADS, MOST_BLOCKS = 256, 8192
STENCIL_THREADS = (64, 4)
"""The size of a stencil's thread block, along x and y."""
OPTIONS = "--prec-div=false", "--prec-sqrt=false"
"""Exact rounding of these costs more than the memory does. They are then within 2 ulp."""

ELEMENTS = {
    "whole": "a{k}[frame * count + at]",
    "by frame": "a{k}[frame]",
    "single": "a{k}[0]",
    "strided": "a{k}[frame * f{k} + z * z{k} + y * y{k} + x * x{k}]",
}
"""How the element of array k is found, for each layout."""

MAP = """{words}
typedef long long size;
extern "C" __global__ void map(float* sums, size count, size ny, size nx{parameters}) {{
    const size frame = blockIdx.y, step = gridDim.x * {threads};
    float own[{sums} + 1] = {{}};
    for (size at = blockIdx.x * {threads} + threadIdx.x; at < count; at += step) {{
        const size x = at % nx, y = at / nx % ny, z = at / nx / ny;
        {body}
    }}
    __shared__ float shared[{threads}];
    for (int k = 0; k < {sums}; k++) {{
        shared[threadIdx.x] = own[k];
        for (int half = {threads} / 2; half; half /= 2) {{
            __syncthreads();
            if (threadIdx.x < half) shared[threadIdx.x] += shared[threadIdx.x + half];
        }}
        if (threadIdx.x == 0) sums[(k * gridDim.y + frame) * gridDim.x + blockIdx.x] = shared[0];
        __syncthreads();
    }}
}}"""

ALONG_Z = """{words}
typedef long long size;
extern "C" __global__ void map(float* sums, size count, size ny, size nx{parameters}) {{
    const size frame = blockIdx.y, pixel = blockIdx.x * (size){threads} + threadIdx.x;
    const size x = pixel % nx, y = pixel / nx;
    if (y >= ny) return;
    float own[{sums}] = {{}};
    for (size z = 0, at = pixel; at < count; z++, at += ny * nx) {{
        {body}
    }}
    for (int k = 0; k < {sums}; k++) sums[(k * gridDim.y + frame) * ny * nx + pixel] = own[k];
}}"""

STENCIL = """extern "C" __global__ void stencil(float* __restrict__ out,
        const float* __restrict__ values, const float* __restrict__ tables,
        int nz, int ny, int nx{parameters}) {{
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const int z = blockIdx.z;
    if (x < nx && y < ny) {{ {body} }}
}}"""


def traced_map(
    kernel: ElementwiseKernel, arrays: Sequence[Array], out: Sequence[Array]
) -> list[Array]:
    (frames, *volume), summed, launch = _prepared(MAP, kernel, [*arrays, *out], len(out))
    blocks = min(math.ceil(math.prod(volume) / THREADS), MOST_BLOCKS)
    launch(blocks, sums := cupy.empty((summed, frames, 1, 1, blocks), np.float32))
    return list(sums.sum(axis=-1, keepdims=True)) if summed else []


def traced_sums_along_z(kernel: ElementwiseKernel, arrays: Sequence[Array]) -> list[Array]:
    (frames, _, rows, columns), summed, launch = _prepared(ALONG_Z, kernel, arrays, 0)
    sums = cupy.empty((summed, frames, 1, rows, columns), np.float32)
    launch(math.ceil(rows * columns / THREADS), sums)
    return list(sums)


def _prepared(
    template: str, kernel: ElementwiseKernel, arrays: Sequence[Array], outputs: int
) -> tuple[tuple[int, ...], int, Callable[[int, Array], None]]:
    """The arrays' common shape, the number of sums, and `launch(blocks for each frame, sums)`."""
    shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
    layouts, arguments = [], [math.prod(shape[1:]), *shape[2:]]
    for number, array in enumerate(arrays):
        if array.dtype != np.float32:
            assert number < len(arrays) - outputs
            array = array.astype(np.float32)
        layouts.append(_layout(array, shape))
        arguments.append(array)
        if layouts[-1] == "strided":
            sizes = zip(array.strides, array.shape, strict=True)
            arguments += [stride // 4 * (size > 1) for stride, size in sizes]
    compiled, summed = _traced(template, kernel, tuple(layouts), outputs)

    def launch(blocks: int, sums: Array) -> None:
        compiled((blocks, shape[0]), (THREADS,), (sums, *arguments))

    return shape, summed, launch


def _layout(array: Array, shape: tuple[int, ...]) -> str:
    if array.size == 1:
        return "single"
    by_shape = {shape: "whole", (shape[0], 1, 1, 1): "by frame"}
    return by_shape.get(array.shape, "strided") if array.flags.c_contiguous else "strided"


@cache
def _traced(
    template: str, kernel: ElementwiseKernel, layouts: tuple[str, ...], outputs: int
) -> tuple[Any, int]:
    """The CUDA kernel for arrays with these layouts, and the number of its sums."""
    elements = [ELEMENTS[layout].format(k=k) for k, layout in enumerate(layouts)]
    inputs, listing = len(elements) - outputs, Listing(lambda node, offset: None)
    terms = kernel(Tracer(), *(Term(Node(element)) for element in elements[:inputs]))
    results = [listing.name(term.node) for term in terms]
    sums = len(results) - outputs
    targets = [*(f"{each} =" for each in elements[inputs:]), *map("own[{}] +=".format, range(sums))]
    lines = [f"const float {line};" for line in listing.assignments]
    lines += map("{} {};".format, targets, results, strict=True)
    strides = ", size f{k}, size z{k}, size y{k}, size x{k}"
    parameters = "".join(
        (", float* a{k}" + strides * (layout == "strided")).format(k=k)
        for k, layout in enumerate(layouts)
    )
    parts = {"parameters": parameters, "sums": sums, "body": "\n".join(lines)}
    source = template.format(words=C_WORDS, threads=THREADS, **parts)
    return cupy.RawKernel(source, "map", OPTIONS), sums


def subtractor(stencil: Stencil, numbers: int) -> Callable[..., None]:
    tracer = Tracer()
    kernel = _stencil(tracer.source(stencil, numbers), numbers)
    tables = cupy.asarray(np.array(tracer.tables, np.float32))  # Tracing has filled them.

    def subtract(out: Array, values: Array, *given: float) -> None:
        (planes, rows, columns), (wide, tall) = values.shape, STENCIL_THREADS
        blocks = math.ceil(columns / wide), math.ceil(rows / tall), planes
        scalars = *map(np.int32, values.shape), *map(np.float32, given)
        kernel(blocks, STENCIL_THREADS, (out, values, tables, *scalars))

    return subtract


@cache
def _stencil(body: str, numbers: int) -> Any:
    parameters = "".join(f", float number{k}" for k in range(numbers))
    return cupy.RawKernel(STENCIL.format(parameters=parameters, body=body), "stencil", OPTIONS)


class _FusableCuPy:
    """CuPy for kernels. Under `fuse`, `astype` exists only as a method."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cupy, name)

    def astype(self, values: Array, dtype: Any) -> Array:
        return values.astype(dtype)

    def clip(self, values: Array, least: Array, most: Array) -> Array:
        return cupy.minimum(cupy.maximum(values, least), most)


@cache
def fused(kernel: ElementwiseKernel, outputs: int) -> Any:
    """Any kernel as a function of its outputs and its inputs, which returns its other results."""

    def run(*arrays: Array) -> tuple[Array, ...] | None:
        results = kernel(_FusableCuPy(), *arrays[outputs:])
        for target, result in zip(arrays[:outputs], results, strict=False):
            target[...] = result
        return results[outputs:] or None

    return cupy.fuse(kernel_name=kernel.__name__.strip("_<>"))(run)
