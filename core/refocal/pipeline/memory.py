"""How much memory a job will take."""

import math
from typing import Any

from refocal.arrays.cpu import COMPILED_VALUES, PIECE_VALUES
from refocal.arrays.memory import PROCESS_BYTES
from refocal.model.geometry import Acquisition, Grid, Shape
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.solving.plateau import KEPT_VOLUMES

COMPILER_BYTES = 130e6
"""What numba takes, once a job is large enough to load it."""
LONG_RUN = 4
"""A solver that takes this many times the usual iterations loads it for a job that much smaller."""
THREAD_BYTES = 2.5e6
"""A further thread's stack, heap and buffers in BLAS."""
THREAD_PLANES, THREAD_PIECES = 4, 6
"""The planes that a busy thread holds for its transforms, and the pieces for its kernels."""

SURVEY_PIXELS = 1 << 25
"""The most pixels of a frame that are held to estimate the camera, whatever memory there is."""


def survey_stride(shape: Shape) -> int:
    """The stride between the planes that are read to estimate the camera."""
    return min(math.ceil(math.prod(shape) / SURVEY_PIXELS), shape[0])


def survey_bytes(shape: Shape, itemsize: int) -> float:
    """The most that estimation holds: the survey, the slab that is being read, and masks."""
    return (2 * math.ceil(shape[0] / survey_stride(shape)) * itemsize + 16) * shape[1] * shape[2]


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
    if solver.iterations == "auto" and not solver.converges:
        volumes += frames * (KEPT_VOLUMES - 1)  # One takes the place of the result's copy.
    images = frames * (solver.images + 1) + 1
    values = volumes * math.prod(grid.shape) + images * math.prod(acquisition.shape)
    return PROCESS_BYTES + 4 * values + operator.memory_bytes(psf, acquisition, grid, frames)


def compiler_bytes(grid: Grid, frames: int) -> float:
    return COMPILER_BYTES * (frames * math.prod(grid.shape) >= COMPILED_VALUES / LONG_RUN)


def thread_bytes(grid: Grid, frames: int, threads: int) -> float:
    """What the CPU's further threads add to a job. Each keeps the most that it ever needed."""
    plane = math.prod(grid.plane_shape)
    pieces = frames * math.prod(grid.shape) / PIECE_VALUES
    busy = min(threads - 1, 2 * pieces)  # Few pieces fall to other threads each time.
    scratch = 4 * (THREAD_PLANES * plane + THREAD_PIECES * PIECE_VALUES)
    return (threads - 1) * THREAD_BYTES + busy * scratch
