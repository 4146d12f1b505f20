"""The blur of a PSF of any shape, known as one stack for each of a few depths.

K is complex and differs at every lateral frequency, which is too much to hold. But each stack acts
along z as a convolution, so K = sum over stacks of  readout . diag(transfer) . placement, where
`placement` and `readout` are Fourier transforms along z that all frequencies share. As matrices,
they also take up Eq. 4's shares, the padding and any uneven planes. A tall stack is transformed a
slab of image planes at a time, with the specimen planes that reach it (overlap-save).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from refocal import (
    Acquisition,
    Array,
    Device,
    Floats,
    Grid,
    Imaging,
    PlaneTransform,
    SampledPsf,
    Shape,
)
from refocal_operators.stack.equalise import largest_gain
from refocal_operators.stack.layout import HAZE_MARGINS, FocusLine, margin_um, stack_grid
from refocal_operators.stack.radial import fade
from refocal_operators.stack.scratch import Scratch

Mix = Callable[[Array, slice], Array]
"""K or its adjoint, on the spectra (planes, frequencies) of a span of frequencies."""
WELL_SEEN = 0.25
"""The share of the best-seen plane's light above which a plane takes full preconditioned steps."""
LEAST_SLAB_PLANES = 128
FILTER_PLANES = 8
"""The room on either side of a slab's kernel for what the preconditioner adds to it."""


@dataclass(frozen=True)
class _Slab:
    rows: slice
    readout: Array
    strata: list[tuple[slice, Array, Array]]
    """Each stack's specimen planes, their placement, and its transfer function."""


class SampledImaging(Imaging):
    reads_before_writing = True
    shifts: Array | None = None
    """As for `RingImaging`."""

    def __init__(
        self,
        psf: SampledPsf,
        psf_depth_um: float | None,
        acquisition: Acquisition,
        grid: Grid,
        device: Device,
    ) -> None:
        """Every plane has the PSF of `psf_depth_um`, or without it that of its own depth."""
        super().__init__(grid, acquisition.shape, device)
        frequencies = grid.plane_shape[0] * (grid.plane_shape[1] // 2 + 1)
        slots = np.arange(frequencies + 1)
        gains = (slots < frequencies).astype(np.float32)
        self._planes = PlaneTransform(device, grid.plane_shape, slots % frequencies, gains)
        self._scratch = Scratch(device)

        stacks = psf.stacks(acquisition.spacing_um)
        if psf.varies_with_depth and not acquisition.correct_light_loss:
            light = stacks.sum(axis=(1, 2, 3), keepdims=True)
            stacks = stacks * (light[0] / light)
        if acquisition.z_sign < 0 and not psf.is_in_input_order:
            stacks = stacks[:, ::-1]
        depths = _depths_um(psf, acquisition, grid)
        emitters, foci = _positions(psf, acquisition, depths)
        support, period, slabs = _axial_extent(stacks.shape[1], emitters, foci)
        lags = np.arange(-support, support + 1)
        haze_um = HAZE_MARGINS * margin_um(psf, acquisition)
        self._nyquist_um = psf.nyquist_um()
        looks = depths if psf_depth_um is None else np.full_like(depths, psf_depth_um)
        if _is_slice(acquisition.shape, grid):
            # One image plane needs one kernel for each specimen plane, and no transform along z.
            defocus = np.arange(stacks.shape[1]) - stacks.shape[1] // 2
            near = np.maximum(1 - np.abs((foci - emitters)[:, None] - defocus), 0)
            kernels = np.tensordot(psf.shares(looks).T[..., None] * near[:, None], stacks, 2)
            each = np.eye(len(emitters), dtype=complex)
            transfer = self._transfer(_wrapped(kernels, grid, haze_um), each)
            strata = [(slice(None), device.array(each, "complex64"), transfer)]
            readout = device.array(np.ones((1, len(each))), "complex64")
            self._transfers, self._slabs = [transfer], [_Slab(slice(0, 1), readout, strata)]
            return
        shares = psf.shares(looks)  # Eq. 4
        is_used, along_z = shares.any(axis=1), _fourier(lags.astype(float), period)
        self._transfers = [
            self._transfer(_wrapped(stack[len(stack) // 2 + lags], grid, haze_um), along_z)
            for stack in stacks[is_used]
        ]
        self._slabs = []
        for rows, is_near in slabs:
            strata = []
            for share, transfer in zip(shares[is_used], self._transfers, strict=True):
                if len(used := np.flatnonzero(share * is_near)):
                    planes = slice(int(used[0]), int(used[-1]) + 1)
                    placement = _fourier(emitters[planes], period) * share[planes]
                    strata.append((planes, device.array(placement, "complex64"), transfer))
            readout = device.array(_fourier(foci[rows], period).conj().T / period, "complex64")
            self._slabs.append(_Slab(rows, readout, strata))

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._by_frequency(self._blur, specimen, out, to_image=True)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._by_frequency(self._gather, image, out)

    def preconditioned_adjoint(self) -> Callable[[Array, Array], Array] | None:
        """The equalised adjoint, with the transfer function's modulus for the singular values."""
        if self._nyquist_um is None:
            return None
        xp, (height, width), (dy, dx) = self.device.xp, self.grid.plane_shape, self.grid.pixel_um
        sigma = reduce(xp.maximum, map(xp.abs, self._transfers))
        if _is_slice(self.image_shape, self.grid):  # K is one row, with one singular value.
            sigma = xp.sqrt(xp.sum(sigma * sigma, axis=0, keepdims=True))
        sigma /= xp.max(sigma)
        frequency = np.hypot(np.fft.fftfreq(height, dy)[:, None], np.fft.rfftfreq(width, dx))
        band_limit = 0.5 / self._nyquist_um[1]

        def strongest(share: float) -> float:
            return float(xp.max(sigma[:, int(np.abs(frequency - share * band_limit).argmin())]))

        if (gain := largest_gain(strongest, self._nyquist_um[1] / max(dy, dx))) is None:
            return None
        lift = gain / (1 + (gain - 1) * sigma)
        # The filter reaches planes that the PSF does not, and nothing would hold them back.
        ones = xp.ones((self.image_shape[0], 1), dtype=xp.complex64)
        seen = xp.abs(self._gather(ones, slice(0, 1)))
        trust = xp.clip(seen / (WELL_SEEN * xp.max(seen)), 0.0, 1.0)
        return partial(
            self._by_frequency, lambda part, span: trust * self._gather(part, span, lift)
        )

    def uniform_plane_images(self) -> Floats:
        uniform_planes = self.device.array(np.eye(self.grid.shape[0]), "complex64")
        return self.device.host(self._blur(uniform_planes, slice(0, 1))).real

    def _blur(self, spectra: Array, span: slice) -> Array:
        result = self.device.empty((self.image_shape[0], spectra.shape[1]), "complex64")
        for slab in self._slabs:
            parts = [
                (placement @ spectra[planes, :]) * transfer[:, span]
                for planes, placement, transfer in slab.strata
            ]
            result[slab.rows, :] = slab.readout @ sum(parts[1:], parts[0])
        return result

    def _gather(self, spectra: Array, span: slice, lift: Array | None = None) -> Array:
        result = self.device.zeros((self.grid.shape[0], spectra.shape[1]), "complex64")
        for slab in self._slabs:
            # K^H y = conj(K^T conj(y)), which leaves the stored factors as they are.
            along_z = slab.readout.T @ self.device.xp.conj(spectra[slab.rows, :])
            if lift is not None:
                along_z *= lift[:, span]
            for planes, placement, transfer in slab.strata:
                result[planes, :] += placement.T @ (along_z * transfer[:, span])
        return self.device.xp.conj(result)

    def _by_frequency(self, mix: Mix, planes: Array, out: Array, to_image: bool = False) -> Array:
        device, slots = self.device, self._planes.slots
        shape = (planes.shape[0], max(planes.shape[1], out.shape[1]), 2 * slots)

        def mix_in_place(piece: tuple[int, slice]) -> None:
            frame, span = piece
            pairs = slice(2 * span.start, 2 * span.stop)
            spectra = device.as_complex(packed[frame, : planes.shape[1], pairs])
            packed[frame, : out.shape[1], pairs] = device.as_pairs(mix(spectra, span))

        spans = device.spans(slots, 2 * max(self._transfers[0].shape[0], shape[1]))
        pieces = [(frame, span) for frame in range(shape[0]) for span in spans]
        with self._scratch.borrow(shape) as packed:
            self._planes.forward(planes, packed, None if to_image else self.shifts)
            device.each(mix_in_place, pieces)
            self._planes.inverse(packed, out, self.shifts if to_image else None)
        return out

    def _transfer(self, kernel: Floats, along_z: NDArray[np.complexfloating]) -> Array:
        packed = self.device.empty((1, len(kernel), 2 * self._planes.slots))
        self._planes.forward(self.device.array(kernel[None]), packed)
        area = math.prod(self.grid.plane_shape)  # Which the transform divides by.
        return self.device.array(area * along_z, "complex64") @ self.device.as_complex(
            packed[0, ...]
        )


def sampled_bytes(psf: SampledPsf, acquisition: Acquisition, grid: Grid, frames: int) -> int:
    """The memory of a `SampledImaging`: packed planes, the transfers and the preconditioner."""
    if _is_slice(acquisition.shape, grid):
        return 4 * (frames + 2) * math.prod(grid.shape)
    positions = _positions(psf, acquisition, _depths_um(psf, acquisition, grid))
    _, period, _ = _axial_extent(psf.stacks(acquisition.spacing_um).shape[1], *positions)
    planes = frames * grid.shape[0] + (len(psf.known_depths_um) + 1) * period
    return 4 * planes * math.prod(grid.plane_shape)


def _is_slice(image_shape: Shape, grid: Grid) -> bool:
    """Whether the image is one plane of a specimen that has several."""
    return image_shape[0] == 1 < grid.shape[0]


def _depths_um(psf: SampledPsf, acquisition: Acquisition, grid: Grid) -> Floats:
    """The planes' depths on this PSF's own scale, which lacks another channel's focal shift."""
    own = stack_grid(psf, acquisition, free_planes=grid.shape[0] > acquisition.shape[0])
    overlays = own.shape[0] == grid.shape[0] and own.crop[0] == grid.crop[0]
    return np.array((own if overlays else grid).depths_um)


def _positions(psf: SampledPsf, acquisition: Acquisition, depths: Floats) -> tuple[Floats, Floats]:
    """The positions of the specimen's and the image's planes, in focus steps from the first."""
    focus, step = acquisition.focus_um, acquisition.z_sign * acquisition.spacing_um[0]
    sharp = FocusLine.over(psf, acquisition).focus_um(depths)
    return (sharp - focus[0]) / step, (focus - focus[0]) / step


def _axial_extent(
    stack_planes: int, emitters: Floats, foci: Floats
) -> tuple[int, int, list[tuple[slice, NDArray[np.bool_]]]]:
    """How many planes of a stack are needed on each side, a period that nothing wraps in, and each
    slab's image planes with the specimen planes that it takes."""
    support = min(stack_planes // 2, _farthest(emitters, foci))
    count = max(len(foci) // max(LEAST_SLAB_PLANES, 2 * support), 1)
    reach = support + 2 + FILTER_PLANES * (count > 1)
    slabs, farthest = [], 0
    for ends in pairwise(np.linspace(0, len(foci), count + 1).astype(int).tolist()):
        own = foci[slice(*ends)]
        is_near = (own.min() - reach < emitters) & (emitters < own.max() + reach)
        slabs.append((slice(*ends), is_near))
        farthest = max(farthest, _farthest(emitters[is_near], own))
    return support, farthest + support + 1 + FILTER_PLANES * (count > 1), slabs


def _farthest(emitters: Floats, foci: Floats) -> int:
    return math.ceil(max(foci.max() - emitters.min(), emitters.max() - foci.min())) + 1


def _fourier(positions: Floats, period: int) -> NDArray[np.complexfloating]:
    """The DFT matrix (frequency, position). Fractional positions are interpolated linearly."""
    step = -2j * np.pi * np.arange(period)[:, None] / period
    below, beyond = np.divmod(positions, 1)
    return np.asarray(np.exp(step * below) * (1 - beyond + beyond * np.exp(step)))


def _wrapped(stack: Floats, grid: Grid, haze_um: float) -> Floats:
    """The stack cut at the haze radius, on the grid's periodic planes, with its axis at (0, 0)."""
    offsets = []
    for axis, pixel in enumerate(grid.pixel_um, start=1):
        middle = stack.shape[axis] // 2
        support = min(middle, int(haze_um / pixel))
        offsets.append(np.arange(-support, support + 1))
        stack = stack.take(middle + offsets[-1], axis)
    y, x = offsets
    stack = stack * fade(np.hypot(y[:, None] * grid.pixel_um[0], x * grid.pixel_um[1]), haze_um)
    height, width = grid.plane_shape
    pixels = (y[:, None] % height * width + x % width).ravel()
    wrapped = np.empty((len(stack), height * width), np.float32)
    for target, plane in zip(wrapped, stack, strict=True):
        target[:] = np.bincount(pixels, plane.ravel(), height * width)
    return wrapped.reshape(-1, height, width)
