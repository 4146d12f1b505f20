"""The kernels' spectra, and their product with those of the planes or of the windows."""

from refocal import Array, Device, Shape


class Kernels:
    """A spectrum for each window and plane, on any device."""

    def __init__(self, device: Device, shape: Shape) -> None:
        """`shape` counts windows, planes and frequencies."""
        self.device, self.shape = device, shape
        self._values = self._allocate()

    def put(self, plane: int, spectra: Array) -> None:
        """Stores one plane's spectra (window, frequency)."""
        self._values[:, plane, :] = spectra

    def mix(self, spectra: Array, is_adjoint: bool) -> Array:
        """The windows' spectra from those of the planes, or the adjoint. Frames come first."""
        windows, planes, frequencies = self.shape
        shape = spectra.shape[0], planes if is_adjoint else windows, frequencies
        out = self.device.empty(shape, "complex64")
        spans = self._spans(spectra.shape[0])
        self.device.each(lambda span: self._mix(spectra, out, span, is_adjoint), spans)
        return out

    def _allocate(self) -> Array:
        return self.device.empty(self.shape, "complex64")

    def _spans(self, frames: int) -> list[slice]:
        windows, planes, frequencies = self.shape
        return self.device.spans(frequencies, 2 * frames * windows * planes)

    def _mix(self, spectra: Array, out: Array, span: slice, is_adjoint: bool) -> None:
        xp, kernels = self.device.xp, self._values[..., span]
        if is_adjoint:  # Conjugating twice spares a copy of the kernels.
            out[..., span] = xp.conj(xp.sum(kernels * xp.conj(spectra[:, :, None, span]), axis=1))
        else:
            out[..., span] = xp.sum(kernels * spectra[:, None, :, span], axis=2)
