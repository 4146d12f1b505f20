"""The linear map: a transform of each plane, a sum over depth for each window, and one back."""

import math
from collections.abc import Sequence

from refocal import Array, Device, Floats, Grid, Imaging, Shape
from refocal_operators.snapshot.kernels import Kernels
from refocal_operators.snapshot.windows import Windows

COPIES = 4
"""The arrays of a window's size that its transform passes through. A batch's all fit the cache."""


class SnapshotImaging(Imaging):
    """The sum of the planes, each convolved with its PSF."""

    is_sparse = True

    def __init__(
        self, images: Sequence[Floats], windows: Windows, grid: Grid, device: Device
    ) -> None:
        super().__init__(grid, (1, *windows.frame), device)
        self._shape, self._parts = windows.shape, windows.parts
        self._half_shape = self._shape[0], self._shape[1] // 2 + 1
        shape = len(windows), len(images), math.prod(self._half_shape)
        self._kernels = _kernels_on(device, shape)

        def transform(z: int) -> None:
            kernels = device.array(windows.kernels(images[z]) / math.prod(self._shape))
            self._kernels.put(z, self._spectra(kernels[None, ...])[0, ...])

        device.each(transform, range(len(images)))

    def forward(self, specimen: Array, out: Array) -> Array:
        windows = self.device.empty((specimen.shape[0], len(self._parts), *self._shape))
        self._planes_into(self._kernels.mix(self._spectra(specimen), is_adjoint=False), windows)
        out[...] = 0.0
        for index, (in_frame, in_window) in enumerate(self._parts):
            out[:, 0, *in_frame] += windows[:, index, *in_window]
        return out

    def adjoint(self, image: Array, out: Array) -> Array:
        windows = self.device.zeros((image.shape[0], len(self._parts), *self._shape))
        for index, (in_frame, in_window) in enumerate(self._parts):
            windows[:, index, *in_window] = image[:, 0, *in_frame]
        self._planes_into(self._kernels.mix(self._spectra(windows), is_adjoint=True), out)
        return out

    def _spectra(self, planes: Array) -> Array:
        """The spectra (frames, planes, frequency) of planes that lie in the middle of a window."""
        device = self.device
        spectra = device.empty((*planes.shape[:2], math.prod(self._half_shape)), "complex64")

        def transform(batch: tuple[int, slice]) -> None:
            halves = device.half_spectra(planes[*batch, ...], self._shape, self._half_shape[1])
            spectra[*batch, :] = device.xp.reshape(halves, (halves.shape[0], -1))

        device.each(transform, self._batches(planes))
        return spectra

    def _planes_into(self, spectra: Array, out: Array) -> None:
        def transform(batch: tuple[int, slice]) -> None:
            halves = self.device.xp.reshape(spectra[*batch, :], (-1, *self._half_shape))
            self.device.planes_into(halves, self._shape, self._half_shape[1], out[*batch, ...])

        self.device.each(transform, self._batches(out))

    def _batches(self, planes: Array) -> list[tuple[int, slice]]:
        spans = self.device.spans(planes.shape[1], COPIES * math.prod(self._shape))
        return [(frame, span) for frame in range(planes.shape[0]) for span in spans]


def _kernels_on(device: Device, shape: Shape) -> Kernels:
    if device.name == "cpu" and device.compiling(shape) is not device:
        from refocal_operators.snapshot.compiled import CompiledKernels  # It loads the compiler.

        return CompiledKernels(device, shape)
    return Kernels(device, shape)
