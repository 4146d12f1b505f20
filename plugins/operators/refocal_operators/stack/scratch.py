"""What an operator keeps between calls: working arrays, and small results of its set-up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from refocal import Array, Device, Floats

KEPT_RESULTS = 16
_results: list[tuple[object, Floats]] = []


def remembered(key: object, compute: Callable[[], Floats]) -> Floats:
    """A recent result with an equal key, which need not be hashable, or else a new one."""
    result = next((each for own, each in tuple(_results) if own == key), None)
    if result is None:
        result = compute()
        _results[:] = [(key, result), *_results[: KEPT_RESULTS - 1]]
    return result


class Scratch:
    """Lends each caller an array of its own, so that several threads can apply one operator."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._spare: list[Array] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self._device,)

    @contextmanager
    def borrow(self, shape: tuple[int, ...]) -> Iterator[Array]:
        try:
            array = self._spare.pop()
        except IndexError:
            array = None
        if array is None or array.shape != shape:
            array = self._device.zeros(shape)
        yield array
        self._spare.append(array)
