"""Where arrays live, and how work on them is spread.

Shared code keeps to the array API standard, through `device.xp`, and hands element-wise work to
`map` and `sums` as kernels: pure functions `kernel(xp, *arrays)` that return a tuple of arrays.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = Any
"""An array of the device's own library."""
ElementwiseKernel = Callable[..., tuple[Array, ...]]
Stencil = Callable[..., Array]
"""`stencil(device, values, *numbers)`: arithmetic and differences, on axes (frames, z, y, x)."""
USUAL_ITERATIONS = 64


class Slots(NamedTuple):
    """The places of a half spectrum's frequencies in a packed one."""

    order: Array
    """Each slot's frequency, as a flat index."""
    gains: Array
    """Each slot's factor, twice in turn. It is 0 for padding."""
    by_frequency: Array
    """Each frequency's slot, which is padding if it has none."""


class Device:
    """Any library that follows the array API standard. Subclasses only make it faster."""

    piece_values = 1 << 27
    """How many values to work on at once."""

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp
        self.fft = xp.fft

    def array(self, values: Any, dtype: str = "float32") -> Array:
        """`values` on this device, copied only if they have to be."""
        return self.xp.asarray(values, dtype=getattr(self.xp, dtype))

    def host(self, array: Array) -> NDArray[Any]:
        """`array` in NumPy, copied only if it has to be."""
        return np.from_dlpack(array)

    def host_copy(self, array: Array) -> NDArray[Any]:
        """`array` in NumPy, in memory of its own."""
        return np.array(self.host(array))

    def empty(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype))

    def zeros(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype))

    def compiling(self, shape: tuple[int, ...], iterations: int = USUAL_ITERATIONS) -> Device:
        """This device, made to compile its kernels if so many iterations on this shape repay it.

        They may then use only + - * /, comparisons, and xp's abs, astype, clip, log, maximum,
        minimum, sign and sqrt.
        """
        return self

    def wait(self) -> None:
        """Returns once all the work that was asked for is done."""

    def free_bytes(self) -> int | None:
        """The device's own free memory, or None if it shares the host's."""
        return None

    def spans(self, count: int, values_each: int) -> list[slice]:
        """Slices that split `count` items into batches of about `piece_values` values."""
        return spans(count, max(self.piece_values // values_each, 1))

    def each[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """The result of `task` for every item, computed in parallel where that pays."""
        return [task(item) for item in items]

    def replay(self, method: Callable[..., None], array: Array, *flags: Hashable) -> None:
        """Calls an object's method, which has to do the same array operations on each call.

        Besides `array`, it may use only arrays that are the same each time. It leaves its results
        in them, and changes nothing else. A GPU then records its launches once.
        """
        method(array, *flags)

    def map(
        self, kernel: ElementwiseKernel, *arrays: Array, out: Sequence[Array] = ()
    ) -> list[Array]:
        """Runs a kernel over arrays with axes (frames, z, y, x), which may broadcast.

        Its first results go into `out`, which may hold inputs. Each further one is summed by
        frame, and the sums are returned with shape (frames, 1, 1, 1).
        """
        results = kernel(self.xp, *arrays)
        shape = np.broadcast_shapes(*(array.shape for array in (*arrays, *out)))
        sums = [self._sum_by_frame(terms, shape) for terms in results[len(out) :]]
        for target, result in zip(out, results, strict=False):
            target[...] = result
        return sums

    def sums(self, kernel: ElementwiseKernel, *arrays: Array) -> list[Array]:
        """The sums by frame of a kernel's results: `map` without `out`."""
        return self.map(kernel, *arrays)

    def sums_along_z(self, kernel: ElementwiseKernel, *arrays: Array) -> list[Array]:
        """The sums of a kernel's results over the planes, with shape (frames, 1, y, x)."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        terms = (self.xp.broadcast_to(each, shape) for each in kernel(self.xp, *arrays))
        return [self.xp.sum(each, axis=1, keepdims=True) for each in terms]

    def subtractor(self, stencil: Stencil, numbers: int) -> Callable[..., None] | None:
        """A fused `subtract(out, values, *numbers)` for a stencil, if the device can make one."""
        return None

    def half_spectra(self, planes: Array, shape: tuple[int, int], band: int) -> Array:
        """`rfft2` of planes (n, y, x) laid among zeros in the middle of `shape`.

        Only its first `band` columns need be right. Its buffer may be reused by this thread's next
        transform.
        """
        return self.fft.rfftn(self._padded(planes, shape), axes=(1, 2))

    def planes_into(self, spectra: Array, shape: tuple[int, int], band: int, out: Array) -> None:
        """Fills `out` with the middle of `irfft2`, not normalised.

        `spectra` are 0 beyond their first `band` columns, and may be destroyed.
        """
        planes = self.fft.irfftn(spectra, s=shape, axes=(1, 2), norm="forward")
        out[...] = planes[:, *middle(shape, out)]

    def pack(self, spectra: Array, slots: Slots, out: Array) -> None:
        """Fills `out` with the slots' values of spectra (n, frequency), as pairs times gains."""
        out[...] = self.as_pairs(self.take(spectra, slots.order)) * slots.gains

    def unpack(self, pairs: Array, slots: Slots, shape: tuple[int, int], band: int) -> Array:
        """Undoes `pack` but for the gains, and gives the spectra for `planes_into`."""
        spectra = self.take(self.as_complex(pairs), slots.by_frequency)
        return self.xp.reshape(spectra, (-1, shape[0], shape[1] // 2 + 1))

    def take(self, array: Array, indices: Array) -> Array:
        """The elements at `indices` along the last axis, with no check of bounds."""
        return self.xp.take(array, indices, axis=-1)

    def take_into(self, rows: Array, indices: Array, out: Array) -> None:
        """Fills `out` (n, ...) with what `take` gives for rows (n, values)."""
        out[...] = self.xp.reshape(self.take(rows, indices), out.shape)

    def difference(self, values: Array, axis: int, backward: bool = False) -> Array:
        """Forward differences that end in 0, or backward ones with 0 before the start."""
        before = [slice(None)] * axis
        earlier, later = (*before, slice(0, -1), ...), (*before, slice(1, None), ...)
        result = self.xp.asarray(values, copy=True) if backward else self.xp.zeros_like(values)
        result[later if backward else earlier] = values[later] - values[earlier]
        return result

    def as_pairs(self, values: Array) -> Array:
        """Complex values as real and imaginary parts, in turn along the last axis."""
        pairs = self.xp.stack([self.xp.real(values), self.xp.imag(values)], axis=-1)
        return self.xp.reshape(pairs, (*values.shape[:-1], -1))

    def as_complex(self, pairs: Array) -> Array:
        """Undoes `as_pairs`."""
        return pairs[..., 0::2] + 1j * pairs[..., 1::2]

    def shared_product(self, matrix: Array, batch: Array) -> Array:
        """One small (m, n) times each of (..., n, width)."""
        return matrix @ batch

    def peaks(self, values: Array) -> Array:
        """Each frame's largest value, with shape (frames, 1, 1, 1)."""
        return self.xp.max(values, axis=(1, 2, 3), keepdims=True)

    def grouped_product(self, matrices: Array, columns: Array) -> Array:
        """(groups, m, n) times (n, groups, width), giving (m, groups, width)."""
        swap = (1, 0, 2)
        return self.xp.permute_dims(matrices @ self.xp.permute_dims(columns, swap), swap)

    def _padded(self, planes: Array, shape: tuple[int, int]) -> Array:
        if planes.shape[1:] == shape:
            return planes
        padded = self.zeros((planes.shape[0], *shape))
        padded[:, *middle(shape, planes)] = planes
        return padded

    def _sum_by_frame(self, terms: Array, shape: tuple[int, ...]) -> Array:
        return self.xp.sum(self.xp.broadcast_to(terms, shape), axis=(1, 2, 3), keepdims=True)


class ViewingDevice(Device):
    """A library like NumPy, which can read an array's memory as another type."""

    def as_pairs(self, values: Array) -> Array:
        return values.view(np.float32)

    def as_complex(self, pairs: Array) -> Array:
        return pairs.view(np.complex64)


def spans(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def middle(shape: tuple[int, int], planes: Array) -> list[slice]:
    """The slices that centre smaller planes within `shape`."""
    sizes = zip(shape, planes.shape[-2:], strict=True)
    return [slice((whole - part) // 2, (whole + part) // 2) for whole, part in sizes]
