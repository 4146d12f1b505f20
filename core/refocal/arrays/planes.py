"""The 2-D Fourier transform of each plane, in the order of frequencies that a product wants."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Array, Device, Slots


class PlaneTransform:
    """Between planes (frames, planes, y, x) and packed spectra (frames, planes, 2 * slots).

    Slot s holds the real and the imaginary part of frequency `order[s]`, a flat index into the
    half spectrum that `rfft2` gives, times `gains[s]` over the area. A slot with gain 0 is
    padding, and there has to be one. Planes smaller than `shape` are centred in it, among zeros.

    `factors` (planes, y, x) multiply each plane's half spectrum, as to shift it. They broadcast
    along y and x, and `forward` takes their conjugate, so that the two ways stay adjoint.
    """

    def __init__(
        self,
        device: Device,
        shape: tuple[int, int],
        order: NDArray[np.integer],
        gains: NDArray[np.floating],
    ) -> None:
        self.device = device
        self.shape = shape
        self.slots = len(order)
        half_shape = (shape[0], shape[1] // 2 + 1)
        used = np.flatnonzero(gains)
        slot_of = np.full(np.prod(half_shape), np.flatnonzero(gains == 0)[0])
        slot_of[order[used]] = used
        self._band = int(np.max(order[used] % half_shape[1], initial=0)) + 1
        self._slots = Slots(
            device.array(order, "int64"),
            device.array(np.repeat(gains, 2) / np.prod(shape)),
            device.array(slot_of, "int64"),
        )

    def forward(self, planes: Array, out: Array, factors: Array | None = None) -> None:
        """Fills the first planes of `out`."""
        device, xp = self.device.compiling((*planes.shape[:2], *self.shape)), self.device.xp

        def transform(batch: tuple[int, slice]) -> None:
            spectra = device.half_spectra(planes[*batch, ...], self.shape, self._band)
            if factors is not None:
                spectra *= xp.conj(factors[batch[1], ...])
            spectra = xp.reshape(spectra, (spectra.shape[0], -1))
            device.pack(spectra, self._slots, out[*batch, ...])

        self._each_batch(transform, planes)

    def inverse(self, packed: Array, out: Array, factors: Array | None = None) -> None:
        """Reads the first planes of `packed`. The gains are not undone."""
        device = self.device.compiling((*out.shape[:2], *self.shape))

        def transform(batch: tuple[int, slice]) -> None:
            spectra = device.unpack(packed[*batch, ...], self._slots, self.shape, self._band)
            if factors is not None:
                spectra *= factors[batch[1], ...]
            device.planes_into(spectra, self.shape, self._band, out[*batch, ...])

        self._each_batch(transform, out)

    def _each_batch(self, transform: Callable[[tuple[int, slice]], None], planes: Array) -> None:
        frames, count = planes.shape[:2]
        spans = self.device.spans(count, self.shape[0] * self.shape[1])
        batches = [(frame, span) for frame in range(frames) for span in spans]
        if len(batches) == 1:  # The pool's own cost shows beside so small a transform.
            transform(*batches)
        else:
            self.device.each(transform, batches)
