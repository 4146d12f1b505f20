"""An `Imaging` as PyLops and SciPy know it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pylops

from refocal.arrays.device import Array
from refocal.model.geometry import Shape


class ImagingOperator(pylops.LinearOperator):  # type: ignore[misc]
    """Computes in float32 on the imaging's device, and answers where it was asked."""

    def __init__(self, imaging: Any) -> None:
        super().__init__(dtype=np.float32, dims=imaging.grid.shape, dimsd=imaging.image_shape)
        self.imaging = imaging
        self.grid = imaging.grid

    def _matvec(self, x: Array) -> Array:
        return self._apply(self.imaging.project, x, self.dims)

    def _rmatvec(self, x: Array) -> Array:
        return self._apply(self.imaging.back_project, x, self.dimsd)

    def _apply(self, product: Callable[[Array], Array], vector: Array, shape: Shape) -> Array:
        device = self.imaging.device
        result = product(device.array(vector.reshape(1, *shape)))
        return (device.host(result) if isinstance(vector, np.ndarray) else result).ravel()
