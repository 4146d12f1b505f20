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
from refocal.arrays.device import Array, middle

PLANNING_SECONDS = 0.5
BANDS = 10
"""The band is rounded up to one of this many, so that similar optics share their plans."""
_planner = threading.Lock()
_own = threading.local()


@dataclass(frozen=True)
class Plans:
    """Transforms between one plane and one half spectrum, each as a step along either axis."""

    plane: Array
    spectrum: NDArray[np.complex64]
    forward: tuple[Any, Any]
    inverse: tuple[Any, Any]

    def spectrum_of(self, plane: NDArray[np.float32]) -> NDArray[np.complex64]:
        """The half spectrum of a plane that is laid among zeros, in this thread's buffer."""
        along_x, along_y = self.forward
        source = self._in_place_of(plane)
        if source is not plane:
            source.fill(0)
            source[*middle(source.shape, plane)] = plane
        self._run(along_x, source, self.spectrum)
        along_y.execute()
        return self.spectrum

    def plane_into(self, spectrum: NDArray[np.complex64], out: NDArray[np.float32]) -> None:
        """Fills `out` with the middle of a half spectrum's plane."""
        along_y, along_x = self.inverse
        self.spectrum[...] = spectrum  # NumPy skips this where they are the same.
        along_y.execute()
        self._run(along_x, self.spectrum, target := self._in_place_of(out))
        out[...] = target[*middle(target.shape, out)]

    def _in_place_of(self, plane: Array) -> Array:
        """The plane itself if the plans can work on it, which saves a copy, or else the buffer."""
        own = self.plane
        is_alike = (plane.shape, plane.strides, plane.dtype) == (own.shape, own.strides, own.dtype)
        return plane if is_alike and pyfftw.is_byte_aligned(plane) else own

    def _run(self, step: Any, *arrays: NDArray[Any]) -> None:
        planned = step.input_array, step.output_array
        step.update_arrays(*arrays)
        step.execute()
        step.update_arrays(*planned)  # Or the plan would keep a whole volume alive.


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
