"""Working arrays that an operator keeps between calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from refocal import Array, Device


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
