"""The linear map: a transform of each plane, a matrix for each k, and a transform back."""

from collections.abc import Sequence

import numpy as np

from refocal import Array, Device, Grid, Imaging, LightFieldPsf, Shape
from refocal_operators.light_field.aliases import AliasTransform, Lattice
from refocal_operators.light_field.matrices import Plane, build_matrices


class LightFieldImaging(Imaging):
    """The light-field map. Its grid is periodic, so the two margins along an axis are one strip."""

    def __init__(
        self,
        psf: LightFieldPsf,
        planes: Sequence[Plane],
        tolerance: float,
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
        kept = [plane.aliases_needed(tolerance) for plane in planes]
        self._specimen = AliasTransform(
            device, lattice, voxels, lattice.nearest_aliases(voxels), kept, grid.crop_start[1:]
        )
        self._image = AliasTransform(
            device, lattice, pixels, lattice.every_alias(pixels), [pixels**2], (0, 0)
        )
        self._matrices = build_matrices(psf, planes, tolerance, lattice, device)

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._image.inverse(self._matrices.forward(self._specimen.forward(specimen)), out)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._specimen.inverse(self._matrices.adjoint(self._image.forward(image)), out)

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
