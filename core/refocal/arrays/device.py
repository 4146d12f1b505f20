"""Where arrays live, and how work on them is spread.

Shared code keeps to the array API standard, through `device.xp`, and hands element-wise work to
`map` and `sums` as kernels: pure functions `kernel(xp, *arrays)` that return a tuple of arrays.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = Any
"""An array of the device's own library."""
Kernel = Callable[..., tuple[Array, ...]]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Device:
    """Any library that follows the array API standard. Subclasses only make it faster."""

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

    def empty(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype))

    def zeros(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype))

    def wait(self) -> None:
        """Returns once all the work that was asked for is done."""

    def each(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`task` of every item, side by side where that pays."""
        return [task(item) for item in items]

    def map(self, kernel: Kernel, *arrays: Array, out: Sequence[Array] = ()) -> list[Array]:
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

    def sums(self, kernel: Kernel, *arrays: Array) -> list[Array]:
        """`map` with nothing to write."""
        return self.map(kernel, *arrays)

    def _sum_by_frame(self, terms: Array, shape: tuple[int, ...]) -> Array:
        return self.xp.sum(self.xp.broadcast_to(terms, shape), axis=(1, 2, 3), keepdims=True)
