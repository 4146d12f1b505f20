"""CuPy on one NVIDIA GPU, with each kernel fused into one launch."""

from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, cast
from weakref import WeakKeyDictionary

import cupy
import numpy as np
from cupyx.scipy.fftpack import get_fft_plan
from numpy.typing import NDArray

from refocal.arrays.cpu import cpu
from refocal.arrays.cuda import fusing, kernels
from refocal.arrays.cuda.graphs import Graphs
from refocal.arrays.device import (
    USUAL_ITERATIONS,
    Array,
    Device,
    ElementwiseKernel,
    Slots,
    Stencil,
    ViewingDevice,
)

PLAN_CACHE_BYTES = 1 << 30
STAGED_BYTES = 1 << 24
"""`cupy.asarray` keeps a pinned copy on the host, so larger arrays go to the GPU directly."""


class Gpu(ViewingDevice):
    piece_values = 1 << 26

    def __init__(self) -> None:
        super().__init__("gpu", cupy)
        self.fft = _AlignedFft()
        self._graphs = WeakKeyDictionary[object, Graphs]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Gpu, ()

    def array(self, values: Any, dtype: str = "float32") -> Array:
        if not isinstance(values, np.ndarray) or values.nbytes < STAGED_BYTES:
            return cupy.asarray(values).astype(dtype, copy=False)
        array = cupy.empty(values.shape, dtype)
        array.set(np.ascontiguousarray(values, dtype))
        return array

    def compiling(self, shape: tuple[int, ...], iterations: int = USUAL_ITERATIONS) -> Device:
        return _CompilingGpu(self)

    def host(self, array: Array) -> NDArray[Any]:
        if getattr(array, "nbytes", 0) < STAGED_BYTES or isinstance(array, np.ndarray):
            return np.asarray(cupy.asnumpy(array))
        # Faulting in new pages takes one thread four times as long as the transfer.
        flat = np.empty(array.size, array.dtype)
        cpu().each(lambda span: flat[span].fill(0), cpu().spans(array.size, 1))
        return np.asarray(cupy.ascontiguousarray(array).get(out=flat.reshape(array.shape)))

    def host_copy(self, array: Array) -> NDArray[Any]:
        return self.host(array)

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        return int(cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def replay(self, method: Callable[..., None], array: Array, *flags: Hashable) -> None:
        if (owner := cast(MethodType, method).__self__) not in self._graphs:
            self._graphs[owner] = Graphs()
        self._graphs[owner].run(method, array, *flags)

    def half_spectra(self, planes: Array, shape: tuple[int, int], band: int) -> Array:
        if min(shape) == 1:
            return super().half_spectra(planes, shape, band)
        if planes.shape[1:] != shape or not _suits_cufft(planes):
            kernels.centre(planes, padded := self.empty((len(planes), *shape)))
            planes = padded
        spectra = self.empty((len(planes), shape[0], shape[1] // 2 + 1), "complex64")
        _plan(planes, shape, "R2C").fft(planes, spectra, -1)
        return spectra

    def planes_into(self, spectra: Array, shape: tuple[int, int], band: int, out: Array) -> None:
        if min(shape) == 1:
            planes = self.fft.irfftn(spectra, s=shape, axes=(1, 2), norm="forward")
            kernels.centre(planes, out)
        elif out.shape[1:] == shape and _suits_cufft(out):
            spectra = cupy.ascontiguousarray(spectra, np.complex64)
            _plan(spectra, shape, "C2R").fft(spectra, out, 1)
        else:
            self.planes_into(spectra, shape, band, planes := self.empty((len(spectra), *shape)))
            kernels.centre(planes, out)

    def take(self, array: Array, indices: Array) -> Array:
        return kernels.take(array, indices)

    def pack(self, spectra: Array, slots: Slots, out: Array) -> None:
        kernels.pack(spectra, slots.order, slots.gains, out)

    def grouped_product(self, matrices: Array, columns: Array) -> Array:
        return kernels.grouped_product(matrices, columns)

    def shared_product(self, matrix: Array, batch: Array) -> Array:
        *outer, rows, width = batch.shape
        columns = batch.reshape(-1, rows, width).swapaxes(0, 1)
        matrices = cupy.broadcast_to(matrix, (columns.shape[1], *matrix.shape))
        mixed = kernels.grouped_product(matrices, columns)
        return mixed.swapaxes(0, 1).reshape(*outer, len(matrix), width)

    def peaks(self, values: Array) -> Array:
        return super().peaks(values.max(axis=3, keepdims=True))  # As in `_sum_by_frame`.

    def map(
        self, kernel: ElementwiseKernel, *arrays: Array, out: Sequence[Array] = ()
    ) -> list[Array]:
        shape = np.broadcast_shapes(*(array.shape for array in (*arrays, *out)))
        terms = fusing.fused(kernel, len(out))(*out, *arrays) or ()
        return [self._sum_by_frame(term, shape) for term in terms]

    def subtractor(self, stencil: Stencil, numbers: int) -> Callable[..., None]:
        return fusing.subtractor(stencil, numbers)

    def _sum_by_frame(self, terms: Array, shape: tuple[int, ...]) -> Array:
        # By rows first: CuPy gives each sum one block of threads.
        return cupy.broadcast_to(terms, shape).sum(axis=3).sum(axis=(1, 2)).reshape(-1, 1, 1, 1)


class _CompilingGpu(Gpu):
    """The same GPU, running traced kernels, whose sums need no array of their terms."""

    def __init__(self, gpu: Gpu) -> None:
        vars(self).update(vars(gpu))

    def map(
        self, kernel: ElementwiseKernel, *arrays: Array, out: Sequence[Array] = ()
    ) -> list[Array]:
        return fusing.traced_map(kernel, arrays, out)

    def sums_along_z(self, kernel: ElementwiseKernel, *arrays: Array) -> list[Array]:
        return fusing.traced_sums_along_z(kernel, arrays)


def _suits_cufft(planes: Array) -> bool:
    return bool(planes.flags.c_contiguous and planes.data.ptr % 8 == 0 and planes.dtype == "f")


def _plan_cache() -> Any:
    """This thread's cuFFT plans. By default their memory has no limit."""
    plans = cupy.fft.config.get_plan_cache()
    if plans.get_memsize() != PLAN_CACHE_BYTES:
        plans.set_memsize(PLAN_CACHE_BYTES)
    return plans


def _plan(batch: Array, shape: tuple[int, int], kind: str) -> Any:
    """A plan that is called directly, as CuPy's checks take longer than a small transform."""
    plans, key = _plan_cache(), (len(batch), shape, kind)
    if (plan := plans.get(key)) is None:
        plan = plans[key] = get_fft_plan(batch, shape, (1, 2), kind)
    return plan


class _AlignedFft:
    """CuPy's FFT, with a copy of real input that starts at an odd float, which cuFFT refuses."""

    def __getattr__(self, name: str) -> Any:
        import cupyx.scipy.fft  # Late, as it loads all the special functions.

        _plan_cache()
        transform = getattr(cupyx.scipy.fft, name)
        return lambda x, *rest, **keys: transform(x.copy() if x.data.ptr % 8 else x, *rest, **keys)
