"""The `measured` microscope."""

import logging
import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

import refocal
from refocal import Acquisition, Auto, Floats, ImageSource, RefocalError, SampledPsf, Skew
from refocal_psf.measured.deskewing import lean_px
from refocal_psf.measured.resampling import edges_around, resampled
from refocal_psf.slips import refuse_odd_pixels

if TYPE_CHECKING:
    from refocal_psf.measured.beads import Distilled

Voxel = tuple[float, float, float]
VoxelSide = Annotated[float, Field(ge=0.001, le=100)]
MOST_VOXELS = 1 << 29
HAZE_WIDTHS, HAZE_SHARE = 2, 1 / 3
"""A PSF has haze if, this many axial widths from focus, a plane keeps this share of the light."""
STEEPEST_LEAN = 0.45
"""The slope from the axis beyond which beads were plainly scanned along a skew."""


class Measured(SampledPsf):
    """A recorded PSF or a field of beads, at one depth or several."""

    name = "measured"

    path: ImageSource | tuple[ImageSource, ...] = Field(
        description="A stack of one bead or of many, or a list of such stacks by depth."
    )
    channel: int | None = Field(
        None, ge=0, description="Which channel of a file that has several, counting from 0."
    )
    depths_um: tuple[float, ...] | None = Field(
        None, description="For a list: the stage travel from the coverslip to each one's beads."
    )
    voxel_um: tuple[VoxelSide | None, VoxelSide, VoxelSide] | None = Field(
        None,
        description="The PSF stack's own focus step, y and x. Default: its file's, or the input's.",
    )
    skew: Skew | Literal["auto", "none"] = Field(
        "auto",
        description="As input.skew, for beads that were scanned along one. voxel_um then starts "
        "with the stage's step. auto is the PSF file's, or none.",
    )
    z_direction: Literal["as-input", "into-sample", "toward-coverslip"] = Field(
        "as-input", description="Which way the PSF stack's planes run."
    )
    deltavision_rows: Literal["upright", "stored"] = Field(
        "upright", description="As input.deltavision_rows, for the PSF stack."
    )
    background: float | Auto = Field(
        "auto", description="The PSF stack's counts with no light; auto reads them far from a bead."
    )
    bead_um: float = Field(
        0.0, ge=0, le=5, description="The beads' diameter, whose blur is taken out of the PSF."
    )
    trim: bool = Field(
        True,
        description="Where the beads show that the microscope sections, cuts the stray light and "
        "the empty voxels around them. Records of earlier versions mean false.",
    )

    @model_validator(mode="after")
    def _has_a_depth_for_each_stack(self) -> Self:
        if not self._paths:
            raise RefocalError("path is empty. Give the file of a PSF stack.")
        if not len(set(self._depths_um)) == len(self._depths_um) == len(self._paths):
            raise RefocalError(
                f"path lists {len(self._paths)} stack(s). "
                "Give depths_um, with a different depth for each, in the same order."
            )
        return self

    @property
    def known_depths_um(self) -> tuple[float, ...]:
        return tuple(sorted(self._depths_um))

    @property
    def is_in_input_order(self) -> bool:
        return self.z_direction == "as-input"

    @property
    def native_voxel_um(self) -> Voxel:
        return self._sources()[0][1]

    @property
    def has_haze(self) -> bool:
        if (nyquist := self.nyquist_um()) is None:
            return False
        psf, voxel = self._sources()[0]
        light, away = psf.stack.sum(axis=(1, 2)), HAZE_WIDTHS * 2 * nyquist[0] / voxel[0]
        planes = psf.centre[0] + np.array([0, -away, away])
        focused, *defocused = np.interp(planes, np.arange(len(light)), light)
        return bool(np.mean(defocused) > HAZE_SHARE * focused)

    @property
    def reach_um(self) -> float:
        sides = [np.multiply(psf.stack.shape, voxel)[1:] for psf, voxel in self._sources()]
        return float(np.max(sides) / 2)

    def settle(self, acquisition: Acquisition) -> Self:
        settled = self._calibrated(acquisition)
        if acquisition.skew and self.skew == "auto":
            psf, voxel = settled._sources()[0]
            lean = lean_px(psf.stack, psf.centre) * voxel[1:] / voxel[0]
            if lean @ np.sign(acquisition.skew.lateral_shares) < -STEEPEST_LEAN:
                raise RefocalError(
                    "microscope.skew: missing, but the beads lean as if they were scanned like the "
                    "input. If so, give it the values of input.skew. If not, set it to none."
                )
        return settled

    def _calibrated(self, acquisition: Acquisition) -> Self:
        """Gives an uncalibrated PSF the input's voxel size, unless a size that it has differs."""
        if self.voxel_um:
            return self
        stated = np.array([refocal.open_positions(p)[0].voxel_um for p in self._paths], float)
        unknown = np.isnan(stated)
        if not unknown.any():
            return self
        step, *pixel = acquisition.spacing_um
        voxel = step / self.skew.axial_share if isinstance(self.skew, Skew) else step, *pixel
        return (
            self.but(voxel_um=voxel) if (unknown | np.isclose(stated, voxel, 0.01)).all() else self
        )

    def stacks(self, voxel_um: Voxel) -> Floats:
        if nyquist := self.nyquist_um():
            refuse_odd_pixels(voxel_um[1:], 4 * nyquist[1])
        sources = [(psf, np.divide(voxel_um, own)) for psf, own in self._sources()]
        for psf, sizes in sources:
            sizes[np.equal(psf.stack.shape, 1)] = 1
        reach = np.max([np.array(psf.stack.shape) // 2 / sizes for psf, sizes in sources], axis=0)
        reach = np.rint(reach).astype(int)
        if np.prod(2.0 * reach + 1) > MOST_VOXELS:
            raise RefocalError(
                f"microscope.path: at the input's voxel size the PSF would be {2 * reach + 1} "
                "voxels. Check both voxel sizes, or crop the PSF."
            )
        stacks = np.array(
            [
                resampled(psf.stack, list(map(edges_around, psf.centre, reach, sizes, strict=True)))
                for psf, sizes in sources
            ]
        )
        np.maximum(stacks, 0, out=stacks)
        # Beads differ in brightness, so the loss of light with depth cannot be told from them.
        stacks /= stacks[:, reach[0]].sum(axis=(1, 2))[:, None, None, None]
        return stacks[:, ::-1] if self.z_direction == "toward-coverslip" else stacks

    def nyquist_um(self) -> tuple[float, float] | None:
        psf, voxel = self._sources()[0]
        z, y, x = refocal.widths_um(psf.stack, voxel)
        return None if math.isnan(z + y + x) else (z / 2, min(y, x) / 2)

    def describe(self) -> dict[str, str]:
        from refocal_psf.measured.beads import in_words

        return {
            f"Beads at {depth:g} um" if self.varies_with_depth else "Beads": (
                f"{in_words(psf.verdicts)}; background {psf.background:.4g}"
            )
            for depth, (psf, _) in zip(self.known_depths_um, self._sources(), strict=True)
        }

    @property
    def _paths(self) -> tuple[ImageSource, ...]:
        return self.path if isinstance(self.path, tuple) else (self.path,)

    @property
    def _depths_um(self) -> tuple[float, ...]:
        return self.depths_um or (0.0,)

    def _sources(self) -> list[tuple[Distilled, Voxel]]:
        background = None if self.background == "auto" else self.background
        reading = self.channel, self.deltavision_rows, self.voxel_um, self.skew
        return [
            _load(path, _stamp(path), *reading, background, self.bead_um, self.trim)
            for _, path in sorted(zip(self._depths_um, self._paths, strict=True))
        ]


def _stamp(path: ImageSource) -> tuple[int, int] | None:
    if isinstance(path, Path) and path.exists():
        return path.stat().st_mtime_ns, path.stat().st_size
    return None


@lru_cache(maxsize=16)
def _load(
    path: ImageSource,
    stamp: object,
    channel: int | None,
    rows: str,
    voxel_um: tuple[float | None, float, float] | None,
    skew: Skew | str,
    background: float | None,
    bead_um: float,
    trim: bool,
) -> tuple[Distilled, Voxel]:
    """The PSF in a file and its voxel size. `stamp` only tells a changed file from the old one."""
    from refocal_psf.measured.beads import distil
    from refocal_psf.measured.cleaning import without_bead

    recording = refocal.open_positions(path)[0]
    for note in recording.notes:
        logging.getLogger("refocal").warning("%s: %s", path.name, note)
    count = len(recording.channels)
    if count > 1 if channel is None else channel >= count:
        raise RefocalError(
            f"microscope.channel: {path} has {count} channel(s). Give one, from 0 to {count - 1}."
        )
    stack, stated = refocal.read_volume(path, channel, deltavision_rows=rows)
    step, height, width = voxel_um or stated
    step = step or (width if len(stack) == 1 else None)
    if not (step and height and width):
        raise RefocalError(
            f"{path}: does not state its voxel size. "
            "Give microscope.voxel_um as [focus step, y, x] in micrometres."
        )
    if skew == "auto" and (entry := recording.metadata.get("input.skew")):
        skew = entry.value
    scan = Acquisition(
        (2, 2, 2), (abs(step), height, width), skew=skew if isinstance(skew, Skew) else None
    )
    voxel = scan.spacing_um
    down, across = scan.shifts_um[1] / voxel[1:]
    try:
        psf = distil(stack, background, (down, across), trim)
    except RefocalError as error:
        raise RefocalError(f"{path}: {error}") from None
    if bead_um:
        image_um = refocal.widths_um(psf.stack, voxel)[2]
        if bead_um > image_um:
            raise RefocalError(
                f"microscope.bead_um: is {bead_um:g}, but the beads in {path} look only "
                f"{image_um:.2g} um wide. Check both sizes, or record smaller beads."
            )
        psf = replace(psf, stack=without_bead(psf.stack, bead_um, voxel))
    return psf, voxel
