"""The camera's side of the operator: the lenslet grid, rectification and the flat field."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

import refocal
from refocal import (
    Acquisition,
    Auto,
    Floats,
    ImageSource,
    LightFieldPsf,
    Measurement,
    Preprocessor,
    RefocalError,
    Settings,
)
from refocal_operators.light_field.calibration import (
    LEAST_LIKENESS,
    NoGrid,
    find_grid,
    likeness,
)
from refocal_operators.light_field.flat_field import (
    LEAST_LIT,
    across,
    flattened,
    haze_gains,
    offset_level,
    pupil_scale,
    view_gains,
    white_gains,
    without_offset,
)
from refocal_operators.light_field.matrices import uniform_lenslet
from refocal_operators.light_field.rectify import Rectifier
from refocal_operators.light_field.settings import MAX_PIXELS, LensletGrid, ViewGains

PLAIN_SCATTER = 0.03
"""The scatter, in lenslets, above which a grid may be the specimen's and overrules no recipe."""
USUAL_SCALES = (0.7, 1.1)
"""A pupil beyond these shares of the stated one points to a mistake in the recipe."""


class LensletKeys(Settings):
    """The operator's keys that say how its frames are rectified."""

    white: ImageSource | None = Field(
        None, description="An evenly lit frame, for the lenslet grid and the flat field."
    )
    pixels_per_lenslet: int | None = Field(
        None,
        ge=3,
        le=MAX_PIXELS,
        description="Only for a frame that is already rectified, and starts at a lenslet's corner.",
    )
    lenslets: LensletGrid | None = Field(
        None,
        description="The lenslet grid of a raw frame, as `refocal calibrate` prints it. "
        "By default it is found in the white frame, or else in the frame itself.",
    )
    pupil_scale: Annotated[float, Field(ge=0.1, le=10)] | Auto = Field(
        "auto",
        description="The NA that reaches the camera, over the stated one. auto measures the discs "
        "in the white frame, or else in the frame itself.",
    )
    view_gains: ViewGains | Literal["each-frame"] | Auto | None = Field(
        "auto",
        description="The gain of each pixel behind a lenslet, by rows, beyond any white frame's. "
        "auto takes them from the reference frame, if antialias is on. each-frame takes them "
        "from every frame's own haze, as 0.1 did.",
    )
    antialias: bool = Field(
        True,
        description="Keep the lenslets' pattern out of the planes around the native one, which "
        "cannot resolve it. False gives the paper's result, with a grid there.",
    )

    @model_validator(mode="after")
    def _is_raw_or_rectified(self) -> Self:
        if self.lenslets and self.pixels_per_lenslet:
            raise ValueError(
                "lenslets is for a raw frame and pixels_per_lenslet for a rectified one. Give one."
            )
        return self

    @property
    def pixels(self) -> int:
        """The pixels across one lenslet of the rectified frame."""
        if self.lenslets:
            return self.lenslets.pixels
        if self.pixels_per_lenslet is None:
            raise RefocalError(
                "operator.pixels_per_lenslet: missing, and there is no frame to find the lenslets "
                "in. Give it."
            )
        return self.pixels_per_lenslet

    def true_psf(self, stated: LightFieldPsf) -> LightFieldPsf:
        """The microscope with the pupil that reaches the camera, as far as that is known."""
        return stated if self.pupil_scale == "auto" else stated.with_pupil(self.pupil_scale)


@dataclass(frozen=True)
class Rectification(Preprocessor):
    """Gives each lenslet a square of pixels of its own, and evens out their gains."""

    keys: LensletKeys
    psf: LightFieldPsf

    @property
    def prepared(self) -> Acquisition:
        (planes, rows, columns), pixels = self.recorded.shape, self.keys.pixels
        if planes > 1:
            raise RefocalError(
                f"input: a light field is one plane, but this has {planes}. "
                "If they are time points, say so with input.axes: TYX."
            )
        gains = self.keys.view_gains
        if isinstance(gains, tuple) and {len(gains), *map(len, gains)} != {pixels}:
            raise RefocalError(
                f"operator.view_gains: a lenslet has {pixels} x {pixels} pixels, and each needs "
                "a gain. Give as many, or auto."
            )
        if self._rectifier:
            rows, columns = self._rectifier.shape
        elif rows % pixels or columns % pixels:
            raise RefocalError(
                f"operator.pixels_per_lenslet: a frame of {rows} x {columns} pixels is not a whole "
                f"number of lenslets of {pixels}. Correct it, or leave it out for a raw frame."
            )
        pixel_um = self.psf.lenslet_um / pixels
        return Acquisition((1, rows, columns), (None, pixel_um, pixel_um))

    def calibrate(self, frame: Floats) -> dict[str, Any]:
        keys, disc = self.keys, self.psf.pupil_lenslets
        white = read_plane(keys.white) if keys.white else None
        if white is not None and white.shape != frame.shape[1:]:
            raise RefocalError(
                "operator.white: it has {} x {} pixels, but the frame has {} x {}. Record both "
                "with the same region of the camera.".format(*white.shape, *frame.shape[1:])
            )
        image, source = (frame[0], "input") if white is None else (white, "operator.white")
        found: dict[str, Any] = {}
        if keys.pixels_per_lenslet:
            _ = self.prepared  # Refuses a frame of another size first.
            _check_rectified(self.psf, image, keys.pixels, source, white is not None)
        elif not keys.lenslets:
            fit = find_grid(image, source, is_white=white is not None, disc=disc)
            found["lenslets"] = fit.lenslets
        if keys.pupil_scale == "auto":
            scale = replace(self, keys=keys.but(**found))._pupil_scale(image, source)
            found["pupil_scale"] = scale or ("auto" if white is None else 1.0)
        return found

    def refine(self, prepared: Measurement) -> dict[str, Any]:
        if self.keys.view_gains != "auto" or self.keys.pupil_scale == "auto":
            return {}
        gains = view_gains(prepared, self._uniform) if self.keys.antialias else None
        return {"view_gains": None if gains is None else gains.astype(float).round(3).tolist()}

    def background(self, frame: Floats) -> float:
        """What the darkest lenslets hold besides their discs: even haze belongs to the specimen."""
        if not (rectifier := self._rectifier):
            return offset_level(frame[0], self._uniform)
        is_missing = ~np.isfinite(frame[0])
        rectified = rectifier(np.where(is_missing, 0, frame[0]))
        if is_missing.any():
            rectified[rectifier(is_missing.astype(np.float32)) > 0] = np.nan
        return offset_level(rectified, self._uniform) / rectifier.pixel_area

    def apply(self, recorded: Measurement) -> Measurement:
        rectifier, uniform, gaps = self._rectifier, self._uniform, recorded.gaps
        shared, by_frame = self.keys.view_gains, self.keys.view_gains == "each-frame"
        data, background = (
            _counts(rectifier, part) for part in (recorded.data, recorded.background)
        )
        is_lit = across(uniform > LEAST_LIT * uniform.max(), data)
        weights = _weights(rectifier, recorded.weights) * is_lit
        if gaps is not None and rectifier:
            gaps = _counts(rectifier, gaps.astype(np.float32)) > rectifier.pixel_area / 2
        measurement = without_offset(Measurement(data, background, weights, gaps=gaps))
        if source := self.keys.white:
            changed_ns = source.stat().st_mtime_ns if isinstance(source, Path) else 0
            white = _rectified_white(source, changed_ns, rectifier)
            dark = _counts(rectifier, recorded.background[:1] + recorded.offset)
            measurement = flattened(measurement, white_gains(white, dark, uniform, not by_frame))
        if isinstance(shared, tuple):
            measurement = flattened(measurement, across(np.array(shared), data))
        elif (
            by_frame
            and self.keys.antialias
            and (gains := haze_gains(measurement, uniform)) is not None
        ):
            measurement = flattened(measurement, gains)
        return measurement

    def invert(self, light: Floats) -> Floats:
        if not (rectifier := self._rectifier):
            return light
        return np.stack([rectifier.invert(frame[0])[None] for frame in light])

    def record(self) -> dict[str, Any]:
        grid = self.keys.lenslets
        return {"lenslet_grid": grid.model_dump(mode="json")} if grid else {}

    def _pupil_scale(self, image: Floats, source: str) -> float | None:
        frames = _counts(self._rectifier, np.nan_to_num(image, posinf=0, neginf=0)[None, None])
        scale = pupil_scale(self.psf, frames[0, 0], self.keys.pixels)
        if scale and not USUAL_SCALES[0] <= scale <= USUAL_SCALES[1]:
            logging.getLogger("refocal").warning(
                "%s: its discs are %.2f times as wide as the optics give, and the NA is taken to "
                "be so too. Check microscope.na, magnification and lenslet_focal_length_um: if "
                "one of the last two is wrong, so are the depths.",
                *(source, scale),
            )
        return scale

    @cached_property
    def _rectifier(self) -> Rectifier | None:
        grid = self.keys.lenslets
        return Rectifier(grid, self.recorded.shape[1:]) if grid else None

    @cached_property
    def _uniform(self) -> Floats:
        return uniform_lenslet(self.keys.true_psf(self.psf), self.keys.pixels)


def read_plane(path: ImageSource, first_only: bool = False) -> Floats:
    """The frame in a file. Of several, the mean or the first."""
    frames = (
        refocal.open_positions(path)[0].as_series().read()
        if first_only
        else refocal.read_volume(path)[0]
    )
    return np.asarray(np.nan_to_num(frames.astype(np.float32), posinf=0, neginf=0).mean(axis=0))


def _check_rectified(
    psf: LightFieldPsf, frame: Floats, pixels: int, source: str, is_white: bool
) -> None:
    """Refuses a frame that plainly has another grid. A few emitters in the dark show none."""
    if likeness(np.nan_to_num(frame), pixels, psf.pupil_lenslets) > LEAST_LIKENESS and not is_white:
        return
    disc, longest_px = psf.pupil_lenslets, MAX_PIXELS if is_white else min(3.3 * pixels, MAX_PIXELS)
    try:
        fit = find_grid(frame, source, is_white=is_white, disc=disc, longest_px=longest_px)
    except NoGrid:
        if is_white:
            raise
        return
    found = fit.lenslets
    if fit.scatter_px > PLAIN_SCATTER * found.pixels:
        return
    drift = np.abs(found.basis / pixels - np.eye(2)).max() * max(frame.shape) / 2
    offset = (np.add(found.centre_px, 0.5) % pixels) - pixels / 2
    if max(drift, *np.abs(offset)) > pixels / 4:
        raise RefocalError(
            f"operator.pixels_per_lenslet: the frame is not rectified to {pixels} pixels: its "
            f"grid has {found}. Leave the key out, and the frame is rectified for you."
        )


def _counts(rectifier: Rectifier | None, frames: Floats) -> Floats:
    if rectifier is None:
        return frames
    if frames.shape[2:] == (1, 1):
        return frames * np.float32(rectifier.pixel_area)
    whole = np.broadcast_to(frames, (len(frames), 1, *rectifier.raw_shape))
    return np.stack([rectifier(frame[0])[None] for frame in whole])


def _weights(rectifier: Rectifier | None, weights: Floats) -> Floats:
    """The rectified weights. A pixel counts only if all raw pixels in it did."""
    if rectifier is None:
        return weights
    is_inside = rectifier.is_inside()
    if weights.shape[2:] == (1, 1):
        return weights * is_inside
    is_sound = _counts(rectifier, (weights == 0).astype(np.float32)) < 1e-3
    return _counts(rectifier, weights) / np.float32(rectifier.pixel_area) * (is_sound & is_inside)


@lru_cache(maxsize=2)
def _rectified_white(path: ImageSource, changed_ns: int, rectifier: Rectifier | None) -> Floats:
    return _counts(rectifier, read_plane(path)[None, None])
