"""The decisions about a camera that all tiles and time points share."""

import logging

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
SUNKEN = 0.9
"""With this share, more than the offset was subtracted, and no light is a negative count."""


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

    rows = sample_rows(frame)
    values = rows[np.isfinite(rows) & (rows != blank)]
    if isinstance(background, str):
        if camera.offset is None and dark is None and (values < 0).sum() > SUNKEN * rows.size:
            camera = camera.but(offset=short(float(np.median(values))))
        offset = camera.offset if dark is None else float(dark.mean())
        background = short(estimate_background(frame, blank) if offset is None else max(offset, 0))
    if isinstance(background, float) and values.any() and np.nanmax(frame) < background:
        warning = "Every pixel lies below the background or offset of %g, so nothing is restored."
        logging.getLogger("refocal").warning(warning, background)

    ignored = np.array(hot, np.intp).reshape(-1, 2) - origin[1:]
    read_noise = camera.read_noise
    negatives = values[values < (zero := min(camera.offset or 0, 0))] - zero
    if read_noise is None and negatives.size > NOISY_NEGATIVES * rows.size:
        read_noise = short(-MAD_TO_SIGMA * float(np.median(negatives)))
    saturation = camera.saturation or clipping_level(frame, ignored)
    settled = camera.but(blank=blank, hot_pixels=hot, read_noise=read_noise, saturation=saturation)
    return settled, background
