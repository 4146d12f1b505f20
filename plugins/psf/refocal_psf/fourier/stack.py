"""A recorded PSF stack: read one frame at a time, cleaned, and kept without its dark pixels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import refocal
from refocal import Floats, Recording, RefocalError
from refocal_psf.fourier.cleaning import around, background_and_noise, denoised, hot_pixels


@dataclass(frozen=True)
class _Plane:
    is_lit: NDArray[np.uint8]
    """One bit for each pixel."""
    light: Floats
    background: float
    noise: float


def _top(frame: Floats) -> tuple[float, int]:
    """The highest value, and how many pixels have it."""
    return float(level := frame.max()), int(np.count_nonzero(frame == level))


class PsfStack(Sequence[Floats]):
    """The bead's light in each frame, as a share of that in the brightest frame."""

    def __init__(self, frames: Recording, channel: int, background: float | None) -> None:
        self.shape = frames.shape[3:]
        times = range(frames.shape[0])

        def read(time: int) -> Floats:
            return np.array(frames.read(time, channel)[0], np.float32)

        least, brightest = read(0), read(0)
        for frame in map(read, times):
            if not np.isfinite(frame).all():
                raise RefocalError("has values that are NaN or infinite. Fill them in.")
            np.minimum(least, frame, out=least)
            brightest = max(brightest, frame, key=_top)
        # One pixel at full scale is stuck, or else the stack was scaled to fit its type.
        if _top(brightest)[1] > 1 and refocal.clipping_level(brightest[None]) is not None:
            warning = "%s: the bead saturates the camera. Record it with less light."
            logging.getLogger("refocal").warning(warning, frames.path.name)
        _, noise = background_and_noise(read(0))
        hot = hot_pixels(least, noise) & (len(times) > 1 and noise > 0)

        def clean(time: int) -> _Plane:
            frame = read(time)
            level, noise = background_and_noise(frame)
            if hot.any():
                frame[hot] = around(frame)[hot]
            level = level if background is None else background
            light = denoised(frame - level, noise) if noise else np.maximum(frame - level, 0)
            return _Plane(np.packbits(light > 0), light[light > 0], level, noise)

        self._planes = refocal.cpu().each(clean, times)
        for time, plane in enumerate(self._planes):
            if not plane.light.size:
                raise RefocalError(
                    f"frame {time} (from 0) shows no bead above a background of "
                    f"{plane.background:.4g} and noise of {plane.noise:.3g}. Leave it out of the "
                    "stack and of z_um, or record the bead with more light."
                )
        self.counts = np.array([plane.light.sum(dtype=float) for plane in self._planes])
        self.background = float(np.median([plane.background for plane in self._planes]))
        self.noise = float(np.median([plane.noise for plane in self._planes]))

    def __len__(self) -> int:
        return len(self._planes)

    def __getitem__(self, index: Any) -> Any:
        plane, image = self._planes[index], np.zeros(self.shape, np.float32)
        is_lit = np.unpackbits(plane.is_lit, count=image.size).view(bool).reshape(self.shape)
        image[is_lit] = plane.light / self.counts.max()
        return image
