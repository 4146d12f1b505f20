"""How many threads the CPU may use, in refocal's own pool and in BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from refocal.arrays.container import cpu_quotas

_chosen = threading.local()
_changing = threading.Lock()
_limits: list[int] = []
_original: list[int] = []


def thread_count() -> int:
    """The thread count of the enclosing `using_threads`, or else all that are available."""
    return getattr(_chosen, "count", None) or available_threads()


@cache
def available_threads() -> int:
    # BLAS has already weighed OMP_NUM_THREADS and its like.
    pools = _libraries().select(user_api="blas").info()
    return int(min([_cores(), *(pool["num_threads"] for pool in pools)]))


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Sets the number of threads that `cpu()` and BLAS use within the block."""
    count = count or thread_count()
    # BLAS's threads wait by spinning, so more of them than cores take manyfold as long.
    with counting_threads(count), limiting_blas(min(count, _cores())):
        yield


@cache
def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *cpu_quotas()])


@contextmanager
def counting_threads(count: int) -> Iterator[None]:
    """Sets `thread_count` for the calling thread."""
    before, _chosen.count = getattr(_chosen, "count", None), count
    try:
        yield
    finally:
        _chosen.count = before


@contextmanager
def limiting_blas(count: int) -> Iterator[None]:
    """Limits BLAS's threads. The setting is global, so the lowest of concurrent limits holds."""
    available_threads()  # Read from BLAS before it is changed.
    pools = _libraries().lib_controllers  # Their own `limit` outlasts a small job's step.
    with _changing:
        if not _limits:
            _original[:] = [pool.num_threads for pool in pools]
        if count < min(_limits, default=count + 1):
            _set_threads([count] * len(pools))
        _limits.append(count)
    try:
        yield
    finally:
        with _changing:
            _limits.remove(count)
            if count < min(_limits, default=count + 1):
                _set_threads([min(_limits)] * len(pools) if _limits else _original)


def _set_threads(counts: list[int]) -> None:
    for pool, count in zip(_libraries().lib_controllers, counts, strict=True):
        pool.set_num_threads(count)


@cache
def _libraries() -> ThreadpoolController:
    import scipy.fft  # noqa: F401 (a controller knows only the libraries that are loaded)

    return ThreadpoolController()
