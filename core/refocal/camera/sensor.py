"""A camera in numbers, and the step from its raw frames to a `Measurement`.

A pixel records d = g * light + background, where g is the flat field times the plane's gain. Its
Poisson likelihood is that of d / g with background / g and weight g, so solvers know nothing of g.
Both are counted from the level of zero variance, which is the shifted-Poisson model: with read
noise of variance s^2 at k counts per photoelectron, the offset gives way to a pedestal of s^2 / k.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from refocal.arrays.cpu import cpu
from refocal.camera.images import camera_image
from refocal.camera.noise import Raw
from refocal.camera.padding import Mask, grown, not_imaged, padding
from refocal.camera.photon_transfer import pedestal
from refocal.camera.saturation import FULL_SCALES, clipping_level
from refocal.camera.series import Levels
from refocal.camera.settings import Camera
from refocal.errors import RefocalError
from refocal.io.image_source import ArrayImage, ImageSource
from refocal.model.geometry import Floats, Shape
from refocal.model.measurement import Measurement

UNLIT = 0.02
"""A flat field below this share of its mean marks a dead or covered pixel."""

Background = float | Levels | Path | ArrayImage | Raw
EVERYWHERE = (slice(None), slice(None))


@dataclass(frozen=True)
class LeftOut:
    """How many pixels were not fitted, over all planes and frames, by cause."""

    saturated: int = 0
    hot: int = 0
    not_finite: int = 0
    blank: int = 0
    unlit: int = 0
    stray: int = 0

    def __add__(self, other: LeftOut) -> LeftOut:
        return LeftOut(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __str__(self) -> str:
        causes = "saturated", "hot", "NaN or infinite", "blank padding", "unlit", "in stray planes"
        counts = zip(astuple(self), causes, strict=True)
        listed = ", ".join(f"{count} {cause}" for count, cause in counts if count)
        return f"Pixels left out of the fit: {listed or 'none'}."


@dataclass(frozen=True)
class Sensor:
    """A camera with all values known. Arrays have axes (1, z, y, x), of length 1 where uniform."""

    background: Floats
    rises: Levels
    """The counts added to the background from each time point on."""
    shift: Floats
    """Added to the data and the background, to trade the offset for the pedestal."""
    flat: Floats
    plane_gains: Floats
    hot: Mask
    stray: Mask
    saturation: float | None
    blank: float | None
    brightest: float = -np.inf
    """A count that the camera is known to have recorded, so that it cannot clip below it."""

    @classmethod
    def of(cls, camera: Camera, background: Background, shape: Shape) -> Sensor:
        """Reads the camera's images, for frames of this shape. An `auto` corrects nothing."""
        dark = _dark(camera, shape)
        shift = _uniform(-min(camera.offset or 0.0, 0.0))
        if isinstance(camera.zero_variance, float):
            shift = _uniform(-camera.zero_variance) + (dark.mean() - dark)
        elif camera.read_noise is not None:
            shift = pedestal(camera.read_noise, camera.gain) - dark
        steps = background if isinstance(background, tuple) else ((0, 0.0),)
        lowest = min(level for _, level in steps)
        return cls(
            background=np.maximum(_lowest_level(camera, dark, background, shape) + shift, 0),
            rises=tuple((time, level - lowest) for time, level in steps),
            shift=shift,
            flat=_flat_field(camera, camera.flat, dark, shape) if camera.flat else _uniform(1.0),
            plane_gains=_plane_gains(camera, shape),
            hot=_hot_map(camera, shape),
            stray=_stray_planes(camera, shape),
            saturation=camera.saturation,
            blank=None if camera.blank == "auto" else camera.blank,
        )

    def measure(
        self,
        raw: Raw,
        origin: Shape = (0, 0, 0),
        counted: tuple[slice, slice] = EVERYWHERE,
        times: Sequence[int] = (0,),
    ) -> tuple[Measurement, LeftOut]:
        """The measurement from raw frames (frames, z, y, x) that start at `origin` on the camera.

        Only the `counted` part of y and x is tallied, so that overlapping tiles add up.
        """
        background, shift, flat, plane_gains, hot, stray = (
            _cut(array, origin, raw.shape)
            for array in (
                self.background,
                self.shift,
                self.flat,
                self.plane_gains,
                self.hot,
                self.stray,
            )
        )
        if len(self.rises) > 1:
            starts, rises = np.transpose(self.rises)
            steps = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
            background = background + rises[steps].astype(np.float32).reshape(-1, 1, 1, 1)
        faults = {"stray": stray, "hot": hot, "unlit": flat < UNLIT} | self._faults(raw)
        unfit, counts = np.zeros((1, 1, 1, 1), bool), {}
        for cause, mask in faults.items():
            if mask.any():
                new = np.broadcast_to(mask & ~unfit, raw.shape)
                counts[cause] = int(np.count_nonzero(new[..., *counted]))
                unfit = unfit | mask
        if "blank" in counts:  # Interpolation blends the next pixel with the padding.
            unfit = unfit | grown(faults["blank"])

        gains = np.where(flat < UNLIT, 1, flat) * plane_gains
        shifted, scaled = bool(shift.any()), bool((gains != 1).any())
        is_ready = raw.dtype == np.float32 and raw.flags.c_contiguous
        data: Floats = raw

        @np.errstate(over="ignore")
        def correct(planes: slice) -> None:
            def own(array: Raw) -> Raw:
                return array[:, planes] if array.shape[1] > 1 else array

            part = data[:, planes]
            part[...] = raw[:, planes]
            if shifted:
                part += own(shift)
            if counts:
                np.copyto(part, own(background), where=own(unfit))
            if scaled:
                part /= own(gains)

        if counts or shifted or scaled or not is_ready:
            data = np.empty(raw.shape, np.float32)
            cpu().each(correct, _slabs(raw))
        if scaled:
            background = background / gains
        weights = np.where(unfit, np.float32(0), gains)
        gaps = not_imaged(*(faults[key] for key in ("blank", "not_finite") if key in counts))
        return Measurement(data, background, weights, -shift, gains, gaps), LeftOut(**counts)

    def _faults(self, raw: Raw) -> dict[str, Mask]:
        """Masks of non-finite, blank and saturated pixels, made only where there are any."""
        faults = {}
        ranges = cpu().each(lambda z: (raw[:, z].min(), raw[:, z].max()), _slabs(raw))
        low, high = float(np.min(ranges)), float(np.max(ranges))
        clean = bool(np.isfinite([low, high]).all())
        if not clean:
            faults["not_finite"] = ~np.isfinite(raw)
        if self.blank is not None and not low > self.blank:
            faults["blank"] = np.stack([padding(frame, self.blank) for frame in raw])
        if self.saturation is not None:
            if not high < self.saturation:
                faults["saturated"] = raw >= self.saturation
        elif not clean or high in FULL_SCALES:  # The reference frame need not show it.
            levels = np.array([clipping_level(frame) for frame in raw], float)
            levels[levels < self.brightest] = np.nan
            faults["saturated"] = raw >= levels.reshape(-1, 1, 1, 1)
        return faults


def lowest_background(camera: Camera, background: Background, shape: Shape) -> float:
    """The lowest background of any pixel and time, in counts, less the dark frame's pattern."""
    dark = _dark(camera, shape)
    return float((_lowest_level(camera, dark, background, shape) - dark).min() + dark.mean())


def _dark(camera: Camera, shape: Shape) -> Floats:
    if camera.dark:
        return camera_image(camera, "camera.dark", camera.dark, shape)
    return _uniform(camera.offset or 0.0)


def _lowest_level(camera: Camera, dark: Floats, background: Background, shape: Shape) -> Floats:
    if isinstance(background, Path | ArrayImage | np.ndarray):
        return camera_image(camera, "input.background", background, shape, per_plane=True)
    level = min(each for _, each in background) if isinstance(background, tuple) else background
    return dark + max(level - max(float(dark.mean()), 0.0), 0.0)


def _slabs(raw: Raw) -> list[slice]:
    return cpu().spans(raw.shape[1], raw[:, 0].size)


def _uniform(value: float) -> Floats:
    return np.full((1, 1, 1, 1), value, np.float32)


def _cut(array: Raw, origin: Shape, shape: tuple[int, ...]) -> Raw:
    spans = zip(origin, shape[1:], array.shape[1:], strict=True)
    cuts = [slice(None) if have == 1 else slice(at, at + size) for at, size, have in spans]
    return np.ascontiguousarray(array[:, *cuts])


def _flat_field(camera: Camera, path: ImageSource, dark: Floats, shape: Shape) -> Floats:
    light = camera_image(camera, "camera.flat", path, shape) - dark
    if not light.mean() > 0:
        raise RefocalError(
            f"camera.flat: {path.name} is no brighter than the camera's dark level. "
            "Give an evenly lit frame as it was recorded, with its offset."
        )
    flat: Floats = light / light.mean()
    return flat


def _plane_gains(camera: Camera, shape: Shape) -> Floats:
    if not isinstance(camera.plane_gains, tuple):
        return _uniform(1.0)
    if len(camera.plane_gains) != shape[0]:
        raise RefocalError(
            f"camera.plane_gains: there are {len(camera.plane_gains)} values for {shape[0]} "
            "planes. Give one for each plane of the file, or auto."
        )
    return np.array(camera.plane_gains, np.float32).reshape(1, -1, 1, 1)


def _stray_planes(camera: Camera, shape: Shape) -> Mask:
    listed = () if camera.stray_planes == "auto" else camera.stray_planes
    stray = np.isin(np.arange(shape[0] if listed else 1), listed)
    if stray.all() or max(listed, default=0) >= shape[0]:
        raise RefocalError(
            f"camera.stray_planes: the input has the planes 0 to {shape[0] - 1}. "
            "List only some of those."
        )
    return stray.reshape(1, -1, 1, 1)


def _hot_map(camera: Camera, shape: Shape) -> Mask:
    if camera.hot_pixels == "auto" or not camera.hot_pixels:
        return np.zeros((1, 1, 1, 1), bool)
    hot = np.zeros((1, 1, *shape[1:]), bool)
    for y, x in camera.hot_pixels:
        if y >= shape[1] or x >= shape[2]:
            raise RefocalError(
                f"camera.hot_pixels: [{y}, {x}] lies outside the input's planes of {shape[1]} x "
                f"{shape[2]}. Give [y, x], counted from 0, or auto."
            )
        hot[..., y, x] = True
    return hot
