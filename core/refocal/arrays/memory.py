"""How much memory there is, and how much this process has taken."""

import sys
from pathlib import Path

import psutil

from refocal.arrays.container import ROOT, figure, memory_room
from refocal.arrays.device import Device

GB = 1e9
PROCESS_BYTES = 130e6
"""The interpreter, its libraries and one thread's scratch space."""
SAFE_SHARE = 0.8
"""Of what is free, where the recipe sets no limit."""
GPU_SHARE = 0.8
"""The rest goes to FFT plans and to the gaps in CuPy's pool."""


def budget_bytes(memory_gb: float | None, device: Device | None = None, sharers: int = 1) -> float:
    """What a run may take: the recipe's limit, but never more than is there for its processes."""
    free = free_bytes() + sharers * PROCESS_BYTES
    budget = round(SAFE_SHARE * free, -7) if memory_gb is None else min(memory_gb * GB, free)
    own = device.free_bytes() if device else None
    return budget if own is None else min(budget, sharers * PROCESS_BYTES + GPU_SHARE * own)


def free_bytes(root: Path = ROOT) -> float:
    """What is still to be had, within the limits of this process's container."""
    return min([psutil.virtual_memory().available, *memory_room(root)])


def peak_bytes() -> int:
    """The most that this process has held."""
    if sys.platform == "linux":  # There, getrusage also counts what the parent process held.
        return 1024 * figure(Path("/proc/self/status"), "VmHWM:")
    elif sys.platform == "win32":  # noqa: RET505 (mypy follows only the whole chain)
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
