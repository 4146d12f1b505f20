"""Measured FFTW plans for large planes. Small ones never repay the import and the planning."""

import math
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyfftw
from numpy.typing import NDArray

from refocal.arrays.cache import Arrays, cached

PLANNING_SECONDS = 0.5
BANDS = 10
"""The band is rounded up to one of this many, so that similar optics share their plans."""
_planner = threading.Lock()
_own = threading.local()


@dataclass(frozen=True)
class Plans:
    """Transforms between one plane and one half spectrum, each as a step along either axis."""

    plane: NDArray[np.float32]
    spectrum: NDArray[np.complex64]
    forward: tuple[Any, Any]
    inverse: tuple[Any, Any]


def plans(shape: tuple[int, int], band: int) -> Plans:
    """This thread's plans, which transform only about the first `band` columns along y."""
    half = shape[1] // 2 + 1
    key = shape, min(math.ceil(BANDS * band / half) * math.ceil(half / BANDS), half)
    # Only the last are kept, as memory is planned for one pair.
    if getattr(_own, "key", None) != key:
        _own.plans, _own.key = _plans(*key), key
    kept: Plans = _own.plans
    return kept


def _plans(shape: tuple[int, int], band: int) -> Plans:
    plane = pyfftw.empty_aligned(shape, np.float32)
    spectrum = pyfftw.empty_aligned((shape[0], shape[1] // 2 + 1), np.complex64)
    lit = spectrum[:, :band]

    def plan() -> Plans:
        forth = partial(pyfftw.FFTW, flags=["FFTW_MEASURE"], planning_timelimit=PLANNING_SECONDS)
        back = partial(forth, direction="FFTW_BACKWARD")
        forward = forth(plane, spectrum, (1,)), forth(lit, lit, (0,))
        return Plans(plane, spectrum, forward, (back(lit, lit, (0,)), back(spectrum, plane, (1,))))

    def learn() -> Arrays:
        plan()
        return {"wisdom": np.array(pyfftw.export_wisdom())}

    with _planner:
        wisdom = cached("fftw", (shape, band, pyfftw.__version__), learn)["wisdom"]
        pyfftw.import_wisdom(tuple(wisdom))
        return plan()
