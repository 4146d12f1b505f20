"""Choosing the device that a recipe asks for."""

import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Array, Device
from refocal.arrays.planes import PlaneTransform
from refocal.arrays.product import FrequencyProduct
from refocal.errors import RefocalError

DeviceName = Literal["auto", "cpu", "gpu"]
_testing = threading.Lock()


def select_device(
    name: DeviceName = "auto", threads: int | None = None, may_compile: bool = True
) -> Device:
    """The named device. `auto` is a GPU if there is one that agrees with the CPU."""
    if name == "cpu":
        return cpu(threads, may_compile)
    found = _proven_gpu()
    if isinstance(found, Device):
        return found
    if name == "auto":
        return cpu(threads, may_compile)
    raise RefocalError(f"device: the GPU cannot be used, as {found} Or set device: cpu.")


def start_device(name: DeviceName) -> None:
    """Starts and tests any GPU on another thread, so that `select_device` need not wait as long."""
    if name != "cpu" and find_spec("cupy"):
        with suppress(Exception):  # `_tested_gpu` says why.
            import_module("refocal.arrays.gpu")  # Two threads that import can deadlock.
        threading.Thread(target=_proven_gpu).start()


def why_no_gpu() -> str | None:
    """The reason that `auto` picks the CPU, as the end of a sentence."""
    found = _proven_gpu()
    return None if isinstance(found, Device) else found


def _proven_gpu() -> Device | str:
    with _testing:
        return _tested_gpu()


@cache
def _tested_gpu() -> Device | str:
    """A GPU that passes the self-test, or the reason that there is none."""
    if find_spec("cupy") is None:
        return (
            "CuPy is not installed. For an NVIDIA GPU, run "
            '`pip install "cupy-cuda12x[ctk]"` (or cupy-cuda13x).'
        )
    try:
        from refocal.arrays.gpu import Gpu

        gpu = Gpu()
        agreed = agrees_with_cpu(gpu)
    except Exception as error:  # CuPy, the driver and the compiler each raise their own kinds.
        return f"CuPy failed ({error}). Check the driver with `nvidia-smi`."
    return gpu if agreed else "its results differ from the CPU's. Reinstall CuPy and the driver."


def agrees_with_cpu(device: Device) -> bool:
    """Whether a small blur and a fused kernel come out the same on both."""
    expected = _small_problem(cpu())
    return bool(np.abs(_small_problem(device) - expected).max() < 1e-4 * np.abs(expected).max())


def _small_problem(device: Device) -> NDArray[Any]:
    random = np.random.default_rng(0)
    frequencies = 12 * 6
    order, gains = np.arange(frequencies + 1) % frequencies, np.r_[np.ones(frequencies), 0]
    transform = PlaneTransform(device, (12, 10), order, gains)
    product = FrequencyProduct(device, [(random.random((1, 4, 4)), 2 * frequencies)])
    planes = device.array(random.random((1, 4, 12, 10)))
    packed = device.empty((1, 4, 2 * transform.slots))
    transform.forward(planes, packed)
    product.apply(packed)
    transform.inverse(packed, planes)
    (total,) = device.map(_square_and_sum, planes, out=[planes])
    return device.host(planes / total)


def _square_and_sum(xp: Any, values: Array) -> tuple[Array, Array]:
    return values * values, xp.abs(values)
