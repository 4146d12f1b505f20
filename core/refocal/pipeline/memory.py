"""How much memory there is, how much a job will take, and how much it took."""

import math
import sys
from pathlib import Path
from typing import Any

import psutil

from refocal.arrays.cpu import PIECE_VALUES
from refocal.arrays.device import Device
from refocal.container import ROOT, figure, memory_room
from refocal.contracts.geometry import Acquisition, Grid
from refocal.contracts.operator import Operator
from refocal.contracts.psf import PsfModel
from refocal.contracts.solver import Solver

GB = 1e9
PROCESS_BYTES = 130e6
"""The interpreter, its libraries and one thread's scratch space."""
THREAD_BYTES = 2.5e6
"""A further thread's stack, heap and buffers in BLAS."""
THREAD_PLANES, THREAD_PIECES = 4, 3
"""What a busy thread holds for its transforms, and for its kernels."""
SAFE_SHARE = 0.8
"""Of what is free, where the recipe sets no limit."""
GPU_SHARE = 0.8
"""The rest goes to FFT plans and to the gaps in CuPy's pool."""


def job_bytes(
    operator: Operator[Any],
    solver: Solver,
    psf: PsfModel,
    acquisition: Acquisition,
    grid: Grid,
    frames: int = 1,
) -> float:
    """The peak of a process that solves these frames together."""
    # Each frame has its data. The weights, and the sensitivity among the volumes, are shared.
    volumes = frames * (solver.volumes - 1) + 1
    images = frames * (solver.images + 1) + 1
    values = volumes * math.prod(grid.shape) + images * math.prod(acquisition.shape)
    return PROCESS_BYTES + 4 * values + operator.memory_bytes(psf, acquisition, grid, frames)


def thread_bytes(grid: Grid, frames: int, threads: int) -> float:
    """What the CPU's further threads add to a job. Each keeps the most that it ever needed."""
    plane = math.prod(grid.plane_shape)
    pieces = frames * math.prod(grid.shape) / PIECE_VALUES
    busy = min(threads - 1, 2 * pieces)  # Few pieces fall to other threads each time.
    scratch = 4 * (THREAD_PLANES * plane + THREAD_PIECES * PIECE_VALUES)
    return (threads - 1) * THREAD_BYTES + busy * scratch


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
