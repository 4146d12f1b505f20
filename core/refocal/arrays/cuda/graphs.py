"""CUDA graphs: work of many small launches, recorded once and then started by one call."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import cupy

from refocal.arrays.device import Array

MOST_GRAPHS = 8


class Graphs:
    """The recordings of one object's methods. They share the memory of their temporary arrays."""

    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._lock = threading.Lock()
        self._graphs: dict[Hashable, Any] = {}
        blocks: list[Any] = []

        def kept(size: int) -> Any:
            # A graph holds bare addresses, so no other array may ever get this memory.
            blocks.append(cupy.cuda.Memory(size))
            return cupy.cuda.MemoryPointer(blocks[-1], 0)

        self._pool = cupy.cuda.MemoryPool(kept)

    def run(self, method: Callable[..., None], array: Array, *flags: Hashable) -> None:
        """The first call is run as it is, so that it compiles its kernels and fills its caches."""
        key = method.__name__, array.data.ptr, array.shape, array.strides, flags
        with self._lock:
            if key not in self._graphs:
                if len(self._graphs) == MOST_GRAPHS:
                    del self._graphs[next(iter(self._graphs))]
                self._graphs[key] = None
            elif self._graphs[key] is None:
                self._graphs[key] = self._recorded(lambda: method(array, *flags))
            graph = self._graphs[key]
        if graph:
            graph.launch()
        else:
            method(array, *flags)

    def _recorded(self, task: Callable[[], None]) -> Any:
        """The task's graph, or False if it does what cannot be recorded, such as call cuBLAS."""
        with self._stream, cupy.cuda.using_allocator(self._pool.malloc):
            self._stream.begin_capture()
            try:
                task()
                return self._stream.end_capture()
            except RuntimeError, MemoryError:  # Nothing has run, so it can be run again.
                return False
            finally:
                with suppress(RuntimeError):
                    if self._stream.is_capturing():
                        self._stream.end_capture()
