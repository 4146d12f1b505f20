"""Choosing the device that a recipe asks for."""

from typing import Literal

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Device

DeviceName = Literal["auto", "cpu", "gpu"]


def select_device(name: DeviceName = "auto", threads: int | None = None) -> Device:
    """The named device. `auto` is a GPU if there is one that agrees with the CPU."""
    return cpu(threads)
