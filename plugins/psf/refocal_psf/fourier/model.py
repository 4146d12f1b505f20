"""The `fourier-light-field` microscope."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, field_validator

import refocal
from refocal import (
    Acquisition,
    Auto,
    DepthList,
    DepthRange,
    Floats,
    ImageSource,
    Length,
    Recording,
    RefocalError,
    SnapshotPsf,
)

if TYPE_CHECKING:
    from refocal_psf.fourier.stack import PsfStack
    from refocal_psf.fourier.views import Views

LEAST_PIXELS = 16
"""The narrowest frame in which a bead can be told from the background."""


class FourierLightField(SnapshotPsf):
    """Lenslets in the pupil, or any optics that encode depth in one frame, from a recorded PSF."""

    name = "fourier-light-field"

    path: ImageSource = Field(
        description="A stack of one bead on the axis at each depth, in frames of the input's size."
    )
    z_um: DepthRange | DepthList = Field(
        description="The bead's depth in each frame of that stack: {start, stop, step} with the "
        "ends included, or a list. They are the result's planes."
    )
    field_um: Length | tuple[Length, Length] | Literal["auto", "frame"] = Field(
        "auto",
        description="The width of the specimen, or [y, x], around the frame's middle pixel. auto "
        "is the distance between the PSF's views, or the whole frame if it has none.",
    )
    background: float | Auto = Field(
        "auto",
        description="The PSF stack's counts with no light; auto reads them in each frame's dark "
        "parts.",
    )
    channel: int | None = Field(
        None, ge=0, description="Which channel of a file that has several, counting from 0."
    )

    @field_validator("z_um")
    @classmethod
    def _is_in_order(cls, z_um: DepthRange | DepthList) -> DepthRange | DepthList:
        if isinstance(z_um, tuple) and sorted(z_um) not in (list(z_um), list(z_um[::-1])):
            raise ValueError("the depths have to rise or to fall. Sort them, and the PSF's frames.")
        return z_um

    @property
    def depths_um(self) -> tuple[float, ...]:
        return self.z_um.depths_um if isinstance(self.z_um, DepthRange) else self.z_um

    @property
    def revision(self) -> Hashable:
        if isinstance(self.path, Path) and self.path.exists():
            return self.path.stat().st_mtime_ns, self.path.stat().st_size
        return None

    def settle(self, acquisition: Acquisition) -> Self:
        own, frame = self._frames().shape[3:], acquisition.shape[1:]
        if own != frame:
            raise RefocalError(
                f"microscope.path: {self.path.name} has frames of {own[0]} x {own[1]} pixels, but "
                f"the input's are {frame[0]} x {frame[1]}. Record the PSF with the same camera "
                "region and binning, or crop both to the same pixels."
            )
        return self

    def images(self, pixel_um: tuple[float, float]) -> Sequence[Floats]:
        return self._loaded[0]

    def field_shape(self, pixel_um: tuple[float, float]) -> tuple[int, int] | None:
        stack, views = self._loaded
        if isinstance(self.field_um, str):
            return (round(views.pitch_px),) * 2 if views and self.field_um == "auto" else None
        rows, columns = np.rint(np.divide(self.field_um, pixel_um)).astype(int).tolist()
        if not (1 <= rows <= stack.shape[0] and 1 <= columns <= stack.shape[1]):
            raise RefocalError(
                f"microscope.field_um: is {rows} x {columns} pixels, in a frame of "
                f"{stack.shape[0]} x {stack.shape[1]}. Give micrometres in the specimen, from one "
                "pixel to the whole frame."
            )
        return rows, columns

    def describe(self) -> dict[str, str]:
        stack, views = self._loaded
        return {
            "views": f"{views.count}, {views.pitch_px:.1f} pixels apart" if views else "none",
            "bead": f"{stack.counts.min():.3g} to {stack.counts.max():.3g} counts in a frame",
            "PSF background": f"{stack.background:.4g}, with noise of {stack.noise:.3g}",
        }

    @property
    def _loaded(self) -> tuple[PsfStack, Views | None]:
        return _load(self.but(field_um="auto"), self.revision)

    def _frames(self) -> Recording:
        """The PSF's file as a series of frames, or a refusal that needs none of its pixels."""
        recording, *others = refocal.open_positions(self.path)
        times, channels, planes, *shape = recording.shape
        name, depths = self.path.name, self.depths_um
        if others or min(times, planes) > 1:
            raise RefocalError(
                f"microscope.path: {name} holds several stacks. Save one in a file of its own."
            )
        if channels > 1 if self.channel is None else self.channel >= channels:
            raise RefocalError(
                f"microscope.channel: {name} has {channels} channel(s). "
                f"Give one, from 0 to {channels - 1}."
            )
        if times * planes != len(depths):
            raise RefocalError(
                f"microscope.z_um: gives {len(depths)} depth(s), from {depths[0]:g} to "
                f"{depths[-1]:g} um, but {name} has {times * planes} frame(s). Give one depth for "
                "each frame; start and stop are both included."
            )
        if min(shape) < LEAST_PIXELS:
            raise RefocalError(
                f"microscope.path: {name} has frames of only {shape[0]} x {shape[1]} pixels. "
                "Give the camera's whole frames."
            )
        return recording.as_series()


@lru_cache(maxsize=8)
def _load(psf: FourierLightField, revision: Hashable) -> tuple[PsfStack, Views | None]:
    from refocal_psf.fourier.stack import PsfStack
    from refocal_psf.fourier.views import find_views

    frames, background = psf._frames(), None if psf.background == "auto" else psf.background
    try:
        stack = PsfStack(frames, psf.channel or 0, background)
    except RefocalError as error:
        raise RefocalError(f"microscope.path: {psf.path.name}: {error}") from None
    return stack, find_views(stack, int(np.abs(psf.depths_um).argmin()))
