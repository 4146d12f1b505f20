"""How much memory there is, and how much this process has taken."""

import sys
from pathlib import Path

import psutil

from refocal.arrays.container import ROOT, figure, memory_room
from refocal.arrays.device import Device

GB = 1e9
PROCESS_BYTES = 130e6
"""The memory of the interpreter, its libraries and one thread's scratch space."""
SAFE_SHARE = 0.8
"""The share of free memory that a run takes if the recipe sets no limit."""
GPU_SHARE = 0.8
"""The share of GPU memory for arrays. The rest is for FFT plans and gaps in CuPy's pool."""


def budget_bytes(memory_gb: float | None, device: Device | None = None, sharers: int = 1) -> float:
    """The memory that a run may use: the recipe's limit, capped at what is available."""
    free = free_bytes() + sharers * PROCESS_BYTES
    budget = round(SAFE_SHARE * free, -7) if memory_gb is None else min(memory_gb * GB, free)
    own = device.free_bytes() if device else None
    return budget if own is None else min(budget, sharers * PROCESS_BYTES + GPU_SHARE * own)


def free_bytes(root: Path = ROOT) -> float:
    """The available memory, within the limits of this process's container."""
    return min([psutil.virtual_memory().available, *memory_room(root)])


def peak_bytes() -> int:
    """This process's peak memory."""
    if sys.platform == "linux":  # There, getrusage also counts what the parent process held.
        return 1024 * figure(Path("/proc/self/status"), "VmHWM:")
    elif sys.platform == "win32":  # noqa: RET505 (mypy follows only the whole chain)
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
