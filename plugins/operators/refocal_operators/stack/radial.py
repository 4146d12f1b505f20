"""The blur of a PSF that is symmetric about the axis: K is real and depends on |k| alone."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from refocal import (
    Array,
    Device,
    Floats,
    FrequencyProduct,
    Grid,
    Imaging,
    PlaneTransform,
    Shape,
    bessel_table,
)
from refocal_operators.stack.equalise import equalised
from refocal_operators.stack.pixel import pixel_transfer
from refocal_operators.stack.rings import Rings
from refocal_operators.stack.scratch import Scratch

Profiles = Callable[[Floats], Floats]
"""A function from radii to light per square um, with axes (image plane, specimen plane, radius)."""

CORE_CYCLES = 24
"""Radius that holds the in-focus spot, in periods of the band limit."""
FADE_START = 0.5
"""Share of the haze radius at which the PSF starts to fade."""


class RingImaging(Imaging):
    """A map that mixes the planes' spectra, ring by ring."""

    reads_before_writing = True
    shifts: Array | None = None
    """For a skewed scan, the factors on each image plane's spectrum that move its view."""

    def __init__(
        self,
        rings: Rings,
        profiles: Profiles,
        band_limit: float,
        grid: Grid,
        image_shape: Shape,
        device: Device,
    ) -> None:
        super().__init__(grid, image_shape, device)

        def sharpest(frequency: Floats) -> Floats:
            core = transfer(profiles, band_limit, CORE_CYCLES / band_limit, frequency)
            return np.asarray(np.abs(core).max(axis=(1, 2)))

        gains = pixel_transfer(grid, band_limit, sharpest).ravel()[rings.order]
        self.rings = rings
        self._planes = PlaneTransform(device, grid.plane_shape, rings.order, gains * rings.is_used)
        self._scratch = Scratch(device)
        self._band_limit = band_limit
        self._sampled = 1 / (2 * band_limit * max(grid.pixel_um))

    def _mix(
        self, in_place: Callable[[Array], None], planes: Array, out: Array, to_image: bool = False
    ) -> Array:
        shape = (planes.shape[0], max(planes.shape[1], out.shape[1]), 2 * self._planes.slots)
        with self._scratch.borrow(shape) as packed:
            self._planes.forward(planes, packed, None if to_image else self.shifts)
            in_place(packed)
            self._planes.inverse(packed, out, self.shifts if to_image else None)
        return out


class RadialImaging(RingImaging):
    def __init__(
        self,
        profiles: Profiles,
        band_limit: float,
        haze_um: float,
        grid: Grid,
        image_shape: Shape,
        device: Device,
        has_even_rings: bool,
    ) -> None:
        rings = Rings.of(grid, band_limit, haze_um, has_even_rings)
        super().__init__(rings, profiles, band_limit, grid, image_shape, device)
        self.matrices = transfer(profiles, band_limit, haze_um, rings.frequency)
        self._product = FrequencyProduct(device, rings.blocks(self.matrices))

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._mix(self._product.apply, specimen, out, to_image=True)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._mix(partial(self._product.apply, transpose=True), image, out)

    def preconditioned_adjoint(self) -> Callable[[Array, Array], Array] | None:
        if self._preconditioned is None:
            return None
        return partial(self._mix, partial(self._preconditioned.apply, transpose=True))

    def uniform_plane_images(self) -> Floats:
        return np.asarray(self.matrices[self.rings.frequency.argmin()])

    @cached_property
    def _preconditioned(self) -> FrequencyProduct | None:
        matrices = equalised(
            self.matrices,
            lambda knots: self.matrices[knots] @ self.matrices[knots].mT,
            self.rings.frequency,
            self._band_limit,
            self._sampled,
        )
        if matrices is None:
            return None
        return FrequencyProduct(self.device, self.rings.blocks(matrices))


def fade(radius_um: Floats, haze_um: float) -> Floats:
    """The soft cut that keeps far haze from wrapping around the grid."""
    progress = np.clip((radius_um / haze_um - FADE_START) / (1 - FADE_START), 0, 1)
    return np.cos(np.pi / 2 * progress) ** 2


def hankel(
    orders: int, band_limit: float, haze_um: float, frequency: Floats
) -> tuple[Floats, Floats]:
    """Radii, and the Hankel transforms (order, frequency, radius) of light that is known there."""
    from scipy.special import j0, jn_zeros

    # Nodes at the zeros of J1 integrate a band-limited profile exactly (Ogata's rule).
    scale = np.pi * (band_limit + frequency.max() + 2 / haze_um)
    zeros = np.concatenate([[0], jn_zeros(1, int(scale * haze_um / np.pi) + 1)])
    radii = zeros / scale
    areas = 4 * np.pi / (scale * j0(zeros)) ** 2 * fade(radii, haze_um)
    bessel = bessel_table(orders, 2 * np.pi * np.outer(frequency, radii))
    return radii, bessel * areas.astype(np.float32)


def transfer(profiles: Profiles, band_limit: float, haze_um: float, frequency: Floats) -> Floats:
    """K, with axes (frequency, image plane, specimen plane)."""
    radii, (transform,) = hankel(1, band_limit, haze_um, frequency)
    light = profiles(radii).astype(np.float32, copy=False)
    matrices: Floats = transform @ light.reshape(-1, len(radii)).T
    return matrices.reshape(-1, *light.shape[:2])
