"""Measured FFTW plans for large planes. Small ones never repay the import and the planning."""

import threading
from typing import Any

import numpy as np
import pyfftw

from refocal.arrays.cache import Arrays, cached

PLANNING_SECONDS = 1.0
_planner = threading.Lock()
_own = threading.local()


def plans(shape: tuple[int, int]) -> tuple[Any, Any]:
    """This thread's forward and inverse plan, which share one plane and one half spectrum."""
    # Only the last are kept, as memory is planned for one pair.
    if getattr(_own, "shape", None) != shape:
        _own.plans, _own.shape = _plans(shape), shape
    kept: tuple[Any, Any] = _own.plans
    return kept


def _plans(shape: tuple[int, int]) -> tuple[Any, Any]:
    plane = pyfftw.empty_aligned(shape, np.float32)
    spectrum = pyfftw.empty_aligned((shape[0], shape[1] // 2 + 1), np.complex64)

    def plan() -> tuple[Any, Any]:
        how = {"axes": (0, 1), "flags": ["FFTW_MEASURE"], "planning_timelimit": PLANNING_SECONDS}
        forward = pyfftw.FFTW(plane, spectrum, **how)
        return forward, pyfftw.FFTW(spectrum, plane, direction="FFTW_BACKWARD", **how)

    def learn() -> Arrays:
        plan()
        return {"wisdom": np.array(pyfftw.export_wisdom())}

    with _planner:
        pyfftw.import_wisdom(tuple(cached("fftw", (shape, pyfftw.__version__), learn)["wisdom"]))
        return plan()
