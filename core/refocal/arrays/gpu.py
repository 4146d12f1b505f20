"""CuPy on one NVIDIA GPU, with each kernel fused into one launch."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cupy
import cupyx.scipy.fft
import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array, ElementwiseKernel, Stencil, ViewingDevice
from refocal.arrays.stencil import Tracer

PLAN_CACHE_BYTES = 1 << 30
STAGED_BYTES = 1 << 24
"""`cupy.asarray` keeps a pinned copy on the host, so larger arrays go to the GPU directly."""
THREADS = (64, 4)
"""The size of a stencil's thread block, along x and y."""


class Gpu(ViewingDevice):
    piece_values = 1 << 26

    def __init__(self) -> None:
        super().__init__("gpu", cupy)
        self.fft = _AlignedFft()
        cupy.fft.config.get_plan_cache().set_memsize(PLAN_CACHE_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gpu, ()

    def array(self, values: Any, dtype: str = "float32") -> Array:
        if not isinstance(values, np.ndarray) or values.nbytes < STAGED_BYTES:
            return cupy.asarray(values).astype(dtype, copy=False)
        array = cupy.empty(values.shape, dtype)
        array.set(np.ascontiguousarray(values, dtype))
        return array

    def host(self, array: Array) -> NDArray[Any]:
        return np.asarray(cupy.asnumpy(array))

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        return int(cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def planes(self, spectra: Array, shape: tuple[int, int]) -> Array:
        return self.fft.irfft2(spectra, shape, norm="forward", overwrite_x=True)

    def take(self, array: Array, indices: Array) -> Array:
        out = cupy.empty((*array.shape[:-1], indices.size), array.dtype)
        rows = cupy.arange(out.size // indices.size).reshape(*array.shape[:-1], 1)
        return _take(array, rows * array.shape[-1], indices, out)

    def map(
        self, kernel: ElementwiseKernel, *arrays: Array, out: Sequence[Array] = ()
    ) -> list[Array]:
        shape = np.broadcast_shapes(*(array.shape for array in (*arrays, *out)))
        terms = _fused(kernel, len(out))(*out, *arrays) or ()
        return [self._sum_by_frame(term, shape) for term in terms]

    def subtractor(self, stencil: Stencil, numbers: int) -> Callable[..., None]:
        tracer = Tracer()
        kernel = _stencil(tracer.source(stencil, numbers), numbers)
        tables = self.array(np.array(tracer.tables))  # Tracing has filled them.

        def subtract(out: Array, values: Array, *given: float) -> None:
            planes, rows, columns = values.shape
            blocks = math.ceil(columns / THREADS[0]), math.ceil(rows / THREADS[1]), planes
            scalars = *map(np.int32, values.shape), *map(np.float32, given)
            kernel(blocks, THREADS, (out, values, tables, *scalars))

        return subtract

    def _sum_by_frame(self, terms: Array, shape: tuple[int, ...]) -> Array:
        # By rows first: CuPy gives each sum one block of threads.
        return cupy.broadcast_to(terms, shape).sum(axis=3).sum(axis=(1, 2)).reshape(-1, 1, 1, 1)


_take = cupy.ElementwiseKernel(
    "raw T values, int64 row, int64 index", "T taken", "taken = values[row + index]", "take"
)


@cache
def _stencil(body: str, numbers: int) -> Any:
    given = "".join(f", float number{k}" for k in range(numbers))
    source = f"""extern "C" __global__ void stencil(float* __restrict__ out,
        const float* __restrict__ values, const float* __restrict__ tables,
        int nz, int ny, int nx{given}) {{
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    const int z = blockIdx.z;
    if (x < nx && y < ny) {{ {body} }}
    }}"""
    return cupy.RawKernel(source, "stencil")


class _AlignedFft:
    """CuPy's FFT, with a copy of real input that starts at an odd float, which cuFFT refuses."""

    def __getattr__(self, name: str) -> Any:
        transform = getattr(cupyx.scipy.fft, name)
        return lambda x, *rest, **keys: transform(x.copy() if x.data.ptr % 8 else x, *rest, **keys)


class _FusableCuPy:
    """CuPy for kernels. Under `fuse`, `astype` exists only as a method."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cupy, name)

    def astype(self, values: Array, dtype: Any) -> Array:
        return values.astype(dtype)

    def clip(self, values: Array, least: Array, most: Array) -> Array:
        return cupy.minimum(cupy.maximum(values, least), most)


@cache
def _fused(kernel: ElementwiseKernel, outputs: int) -> Any:
    def run(*arrays: Array) -> tuple[Array, ...] | None:
        results = kernel(_FusableCuPy(), *arrays[outputs:])
        for target, result in zip(arrays[:outputs], results, strict=False):
            target[...] = result
        return results[outputs:] or None

    return cupy.fuse(kernel_name=kernel.__name__.strip("_<>"))(run)
