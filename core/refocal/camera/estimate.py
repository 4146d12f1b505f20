"""Estimating the camera's settings and the background, for all tiles and time points at once."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from refocal.camera.background import estimate_background, has_sparse_photons, least_background
from refocal.camera.blocks import Blocks, clean_blocks, without_cut, without_padding
from refocal.camera.hot_pixels import can_tell_hot_pixels, find_hot_pixels
from refocal.camera.images import camera_image
from refocal.camera.noise import Raw, is_noisy, short
from refocal.camera.padding import padding_value
from refocal.camera.photon_transfer import PhotonTransfer, pedestal, photon_transfer
from refocal.camera.saturation import clipping_level
from refocal.camera.sensor import Background, lowest_background
from refocal.camera.series import SAMPLED_FRAMES, Levels, Series, series_background
from refocal.camera.settings import Camera
from refocal.components.component import Auto
from refocal.model.geometry import Acquisition, Floats, Shape
from refocal.model.psf import PsfModel, StackPsf

NOISE_FREE = 20_000
"""The photons per pixel above which apparent noise may as well be a simulation's detail."""


def estimate_camera(
    camera: Camera,
    background: Background | Auto,
    frame: Raw,
    *,
    shape: Shape | None = None,
    psf: PsfModel | None = None,
    acquisition: Acquisition | None = None,
    series: Series | None = None,
    own_estimate: Callable[[Floats], float | None] | None = None,
) -> tuple[Camera, Background]:
    """The camera and the background, with what was left open found in a frame (z, y, x).

    The frame may be some of the planes of a recording of `shape`, and the reference of a `series`.
    `own_estimate` is the operator's way to find the background. Plane gains stay as they are: they
    need the geometry.
    """
    shape = shape or (frame.shape[0], frame.shape[1], frame.shape[2])
    dark = camera_image(camera, "camera.dark", camera.dark, shape)[0] if camera.dark else None
    offset = camera.offset if dark is None else float(dark.mean())
    camera = with_hot_pixels(camera, frame, shape, psf, acquisition)
    camera = _with_blank_and_saturation(camera, frame, series)
    blank = None if camera.blank == "auto" else camera.blank

    is_open = isinstance(background, str) and offset is None
    transfer = PhotonTransfer(0.0)
    if is_open or camera.zero_variance == "auto":
        blocks = without_cut(every := _blocks_with_darkest(frame, series, blank))
        transfer = photon_transfer(blocks, camera.gain)
    if is_open:
        least = least_background(blocks, transfer, is_cut=len(blocks) < len(every))
        is_floor_doubtful = not isinstance(psf, StackPsf) or psf.has_haze
        # Among single photons, a floor cannot be told from the dimmest parts of the specimen.
        is_floor_doubtful |= bool(len(blocks)) and has_sparse_photons(blocks, transfer)

        def estimate(planes: Raw) -> float:
            level = own_estimate(without_padding(planes, blank)) if own_estimate else None
            if level is None:
                return estimate_background(
                    planes, blank, least, is_floor_doubtful=is_floor_doubtful
                )
            return max(level, least)

        level = estimate(frame)
        found = series_background(series, level, blank, estimate) if series else level
        camera, background = _as_keys(camera, found)
    elif isinstance(background, str):
        background = max(short(offset or 0), 0.0)

    lowest = lowest_background(camera, background, shape)
    if not is_open and frame.any() and np.fmax.reduce(frame, axis=None) < lowest:
        warning = "Every pixel lies below the background or offset of %g, so nothing is restored."
        logging.getLogger("refocal").warning(warning, lowest)
    if camera.zero_variance == "auto":
        if not (is_open or offset) and _may_be_photons(frame, blocks, transfer, lowest):
            transfer = replace(transfer, zero_variance=0.0)
        camera = _with_noise(camera, transfer, offset, lowest)
    return camera, background


def with_hot_pixels(
    camera: Camera, frame: Raw, shape: Shape, psf: PsfModel | None, acquisition: Acquisition | None
) -> Camera:
    if camera.hot_pixels != "auto":
        return camera
    found = []
    if camera.dark:
        found += find_hot_pixels(
            camera_image(camera, "camera.dark", camera.dark, shape)[0]
        ).tolist()
    if can_tell_hot_pixels(len(frame), psf, acquisition):
        found += find_hot_pixels(frame).tolist()
    return camera.but(hot_pixels=tuple(sorted(set(map(tuple, found)))))


def _with_blank_and_saturation(camera: Camera, frame: Raw, series: Series | None) -> Camera:
    blank = padding_value(frame) if camera.blank == "auto" else camera.blank
    saturation = camera.saturation
    if saturation is None:
        saturation = clipping_level(frame, np.array(camera.hot_pixels, np.intp).reshape(-1, 2))
        # A camera that clips there cannot have recorded more at another time.
        others = map(series.sample, series.times) if series else ()
        if saturation is not None and any((each > saturation).any() for each in others):
            saturation = None
    return camera.but(blank=blank, saturation=saturation)


def _blocks_with_darkest(frame: Raw, series: Series | None, blank: float | None) -> Blocks:
    """Blocks of this frame and of the series' darkest, which is nearest to zero variance."""
    blocks = clean_blocks(frame, blank)
    others = map(series.sample, series.spread(SAMPLED_FRAMES)) if series else ()
    candidates = (clean_blocks(each, blank) for each in others)
    noisy = [each for each in candidates if len(each) and np.ptp(each) > 0]  # Not a dropped frame.
    return np.concatenate([blocks, min(noisy, key=np.mean)]) if noisy else blocks


def _as_keys(camera: Camera, found: float | Levels) -> tuple[Camera, Background]:
    """The camera and background for estimated levels. A negative level becomes the offset."""
    steps = found if isinstance(found, tuple) else ((0, found),)
    offset = short(min(0.0, *(level for _, level in steps)))
    levels = tuple((time, max(short(level - offset), 0.0)) for time, level in steps)
    return camera.but(offset=offset or None), levels if len(levels) > 1 else levels[0][1]


def _may_be_photons(
    frame: Raw, blocks: Blocks, transfer: PhotonTransfer, background: float
) -> bool:
    """Whether counting from 0 would change little. Photon counts are then fitted as they are."""
    if blocks.min(initial=0) < 0:
        return False
    peak = float(blocks.max(initial=0)) - background
    if transfer.admits_zero or transfer.zero_variance <= background / 2:
        return True
    if peak > max(NOISE_FREE * (transfer.gain or np.inf), 4 * background):
        return True
    return not is_noisy(frame) and not has_sparse_photons(blocks, transfer)


def _with_noise(
    camera: Camera, transfer: PhotonTransfer, offset: float | None, lowest: float
) -> Camera:
    """The camera with its gain and its level of zero variance, which is below any background."""
    gain = camera.gain or (transfer.gain and float(f"{transfer.gain:.3g}"))
    if offset is not None and camera.read_noise is not None:
        level = offset - pedestal(camera.read_noise, gain)
    else:
        level = min(transfer.zero_variance, np.inf if offset is None else offset)
    return camera.but(gain=gain, zero_variance=short(min(level, lowest)))
