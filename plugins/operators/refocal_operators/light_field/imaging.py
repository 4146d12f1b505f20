"""The linear map: a transform of each plane, a matrix for each k, and a transform back."""

from collections.abc import Callable, Sequence

import numpy as np

from refocal import Array, Device, Grid, Imaging, LightFieldPsf, Shape
from refocal_operators.light_field.aliases import AliasTransform, Lattice
from refocal_operators.light_field.matrices import Plane, build_matrices

MATRIX_VALUES_PER_VALUE = 8
"""The number of matrix values that are read in the time that one value is transformed."""


class LightFieldImaging(Imaging):
    """The light-field map. Its grid is periodic, so the two margins along an axis are one strip."""

    def __init__(
        self,
        psf: LightFieldPsf,
        planes: Sequence[Plane],
        kept: Sequence[int],
        smoothers: Sequence[Sequence[float]],
        grid: Grid,
        image_shape: Shape,
        device: Device,
    ) -> None:
        super().__init__(grid, image_shape, device)
        self.psf = psf
        self.pixels, self.voxels = pixels, voxels = planes[0].pixels, planes[0].voxels
        self.period = pixels
        self._smoothers = smoothers
        lattice = Lattice((grid.plane_shape[0] // voxels, grid.plane_shape[1] // voxels))
        self._specimen = AliasTransform(
            device, lattice, voxels, lattice.nearest_aliases(voxels), kept, grid.crop_start[1:]
        )
        self._image = AliasTransform(
            device, lattice, pixels, lattice.every_alias(pixels), [pixels**2], (0, 0)
        )
        self._matrices = device.array(build_matrices(psf, planes, kept, lattice))

    def forward(self, specimen: Array, out: Array) -> Array:
        def product(spectra: Array, matrices: Array) -> Array:
            return spectra @ matrices

        mixed = self._mix(product, self._specimen.forward(specimen), self._image.width)
        return self._image.inverse(mixed, out)

    def adjoint(self, image: Array, out: Array) -> Array:
        def product(spectra: Array, matrices: Array) -> Array:
            # CuPy copies a transposed operand, so it had better be the small one.
            swap = self.device.xp.permute_dims
            return swap(matrices @ swap(spectra, (0, 2, 1)), (0, 2, 1))

        mixed = self._mix(product, self._image.forward(image), self._specimen.width)
        return self._specimen.inverse(mixed, out)

    def specimen(self, estimate: Array) -> Array:
        """Each plane through its smoother, along y and x.

        The map itself has none. With them it could not fit a bead near the native plane, and the
        bead's light would move to the planes that can.
        """
        if all(len(taps) == 1 for taps in self._smoothers):
            return estimate
        xp = self.device.xp
        smoothed = self.device.empty(estimate.shape)
        smoothed[...] = estimate

        def smooth(z: int) -> None:
            taps, plane = self._smoothers[z], estimate[:, z, ...]
            for axis in (1, 2):
                shifts = enumerate(taps, -(len(taps) // 2))
                plane = sum(
                    tap * xp.take(plane, self._neighbours(axis, shift), axis=axis)
                    for shift, tap in shifts
                )
            smoothed[:, z, ...] = plane

        self.device.each(smooth, [z for z, taps in enumerate(self._smoothers) if len(taps) > 1])
        return smoothed

    def _neighbours(self, axis: int, shift: int) -> Array:
        """The indices of each voxel's neighbour at this shift, mirrored at the frame's edge."""
        start, size = self.grid.crop_start[axis], self.grid.crop_shape[axis]
        at = (np.arange(self.grid.shape[axis]) + shift - start) % (2 * size)
        return self.device.array(start + np.minimum(at, 2 * size - 1 - at), "int64")

    def _mix(self, product: Callable[[Array, Array], Array], spectra: Array, width: int) -> Array:
        """Applies each matrix to all frames and symmetries at once, as reading it costs most."""
        size, rows, _ = spectra.shape
        mixed = self.device.empty((size, rows, width))

        def multiply(span: slice) -> None:
            mixed[span, ...] = product(spectra[span, ...], self._matrices[span, ...])

        # Pieces go by the work, not by the small result, or a tile would get a single thread.
        work = spectra.shape[2] * width // MATRIX_VALUES_PER_VALUE
        self.device.each(multiply, self.device.spans(size, max(work, 1)))
        return mixed
