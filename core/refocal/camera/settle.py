"""The decisions about a camera that all tiles and time points share."""

import numpy as np

from refocal.camera.background import estimate_background
from refocal.camera.hot_pixels import can_tell_hot_pixels, find_hot_pixels
from refocal.camera.images import camera_image
from refocal.camera.noise import MAD_TO_SIGMA, Raw, sample_rows, short
from refocal.camera.padding import padding_value
from refocal.camera.saturation import clipping_level
from refocal.camera.sensor import Background
from refocal.camera.settings import Camera
from refocal.contracts.component import Auto
from refocal.contracts.geometry import Acquisition, Shape
from refocal.contracts.psf import PsfModel

NOISY_NEGATIVES = 0.01
"""With this share of pixels below 0, the offset was subtracted and they show the read noise."""


def settle_camera(
    camera: Camera,
    background: Background | Auto,
    frame: Raw,
    *,
    shape: Shape | None = None,
    origin: Shape = (0, 0, 0),
    psf: PsfModel | None = None,
    acquisition: Acquisition | None = None,
) -> tuple[Camera, Background]:
    """The camera and the background, with what was left open found in the first frame (z, y, x).

    The frame may be the part, from `origin` on, of a recording of `shape`. Plane gains stay as
    they are: they need the geometry.
    """
    shape = shape or (frame.shape[0], frame.shape[1], frame.shape[2])
    dark = camera_image("camera.dark", camera.dark, shape)[0] if camera.dark else None
    blank = padding_value(frame) if camera.blank == "auto" else camera.blank

    hot = camera.hot_pixels
    if hot == "auto":
        found = [] if dark is None else find_hot_pixels(dark).tolist()
        if can_tell_hot_pixels(len(frame), psf, acquisition):
            found += (find_hot_pixels(frame) + origin[1:]).tolist()
        hot = tuple(sorted(set(map(tuple, found))))

    if isinstance(background, str):
        offset = camera.offset if dark is None else float(dark.mean())
        background = short(estimate_background(frame, blank) if offset is None else offset)

    ignored = np.array(hot, np.intp).reshape(-1, 2) - origin[1:]
    read_noise = _read_noise(frame, blank) if camera.read_noise is None else camera.read_noise
    saturation = camera.saturation or clipping_level(frame, ignored)
    settled = camera.but(blank=blank, hot_pixels=hot, read_noise=read_noise, saturation=saturation)
    return settled, background


def _read_noise(frame: Raw, blank: float | None) -> float | None:
    rows = sample_rows(frame)
    negatives = rows[(rows < 0) & np.isfinite(rows) & (rows != blank)]
    if negatives.size <= NOISY_NEGATIVES * rows.size:
        return None
    return short(-MAD_TO_SIGMA * float(np.median(negatives)))
