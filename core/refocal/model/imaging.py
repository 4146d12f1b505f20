"""A built operator: the linear map from specimen to image."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from refocal.arrays.device import Array, Device
from refocal.model.geometry import Floats, Grid, Shape

LinearOperator = Any
"""A `pylops.LinearOperator`. PyLops is imported only on demand: that outlasts a small run."""


class Imaging(ABC):
    """Maps specimens (frames, *grid.shape) to images (frames, *image_shape), and back.

    Both directions write all of `out`, return it, and leave their input as it was.
    """

    period: int = 1
    """The map's period along x, in pixels: pixels this far apart see the specimen alike."""
    is_sparse: bool = False
    """True if all of a voxel's light may lie in a few small spots, which a band of held-out rows
    would hide. A solver's trials then hold out single pixels."""
    reads_before_writing: bool = False
    """True if its adjoints read all of their input first, so that `out` may share its memory."""

    def __init__(self, grid: Grid, image_shape: Shape, device: Device) -> None:
        self.grid = grid
        self.image_shape = image_shape
        self.device = device

    @abstractmethod
    def forward(self, specimen: Array, out: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, image: Array, out: Array) -> Array: ...

    def preconditioned_adjoint(self) -> Callable[[Array, Array], Array] | None:
        """A stand-in for `adjoint` with which EM's first iterations gain detail faster, if any.

        It is the adjoint after a positive filter that lifts what the map passes weakly.
        """
        return None

    def uniform_plane_images(self) -> Floats | None:
        """The level that each uniform plane gives, as (image plane, specimen plane), if known."""
        return None

    def specimen(self, estimate: Array) -> Array:
        """The specimen that an estimate stands for, less any detail that the map cannot resolve."""
        return estimate

    def written(self, volumes: Array) -> Array:
        """The written part of volumes on the grid. It may be a view."""
        if not self.grid.is_sheared:
            return volumes[:, *self.grid.crop]
        written = self.device.empty((volumes.shape[0], *self.grid.crop_shape))
        for own, place in self.grid.written_regions():
            written[:, *place] = volumes[:, *own]
        return written

    def project(self, specimen: Array) -> Array:
        """`forward`, into a new array."""
        return self.forward(specimen, self.device.empty((specimen.shape[0], *self.image_shape)))

    def back_project(self, image: Array) -> Array:
        """`adjoint`, into a new array."""
        return self.adjoint(image, self.device.empty((image.shape[0], *self.grid.shape)))

    @cached_property
    def operator(self) -> LinearOperator:
        """The map for one frame as a `pylops.LinearOperator`."""
        from refocal.model.linear_operator import ImagingOperator

        return ImagingOperator(self)


class PylopsImaging(Imaging):
    """Any `pylops.LinearOperator` on a grid, applied one frame at a time."""

    def __init__(
        self, operator: LinearOperator, grid: Grid, image_shape: Shape, device: Device
    ) -> None:
        super().__init__(grid, image_shape, device)
        expected = (math.prod(image_shape), math.prod(grid.shape))
        if tuple(operator.shape) != expected:
            raise ValueError(
                f"The operator has shape {operator.shape}, but it needs {expected} "
                f"to map the grid {grid.shape} to the image {image_shape}."
            )
        self.operator = operator

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._by_frame(self.operator.matvec, specimen, out)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._by_frame(self.operator.rmatvec, image, out)

    @staticmethod
    def _by_frame(product: Any, frames: Array, out: Array) -> Array:
        for source, target in zip(frames, out, strict=True):
            target[...] = product(source.ravel()).real.reshape(target.shape)
        return out
