"""The recipe's `snapshot` operator: its grid and what it costs."""

import math
from collections.abc import Hashable
from functools import lru_cache, partial

import numpy as np
from pydantic import Field

import refocal
from refocal import (
    Acquisition,
    Device,
    Floats,
    Grid,
    Operator,
    Preprocessor,
    PsfView,
    RefocalError,
    SnapshotPsf,
    Tiling,
)
from refocal_operators.snapshot.background import UnlitBackground
from refocal_operators.snapshot.imaging import SnapshotImaging
from refocal_operators.snapshot.lobes import Lobes
from refocal_operators.snapshot.windows import Windows

Pixel = tuple[float, float]
COMPACT_SHARE = 1 / 4
"""A PSF that reaches at most this share of its image's width gets free margins, and tiles."""


class Snapshot(Operator[SnapshotPsf]):
    """A volume from one frame, which is the sum of its planes, each convolved with its own PSF."""

    name = "snapshot"
    accepts = (SnapshotPsf,)

    tolerance: float = Field(
        0.01,
        ge=0,
        le=0.1,
        description="The largest relative error in the image of a point or of an even field. It "
        "is spent on the PSF's faint tails, so that smaller transforms serve. 0 is exact.",
    )

    def preprocessor(self, psf: SnapshotPsf, acquisition: Acquisition) -> Preprocessor:
        if not psf.field_shape(_pixel_um(acquisition)):
            return Preprocessor(acquisition)
        return UnlitBackground(acquisition, partial(self._even_image, psf, acquisition))

    def grid(self, psf: SnapshotPsf, acquisition: Acquisition) -> Grid:
        pixel, frame = _pixel_um(acquisition), acquisition.shape[1:]
        depths, compact = psf.depths_um, self._compact_reach(psf, pixel)
        if not compact and np.less(frame, whole := psf.images(pixel)[0].shape).any():
            raise RefocalError(
                f"input.crop: this PSF spreads a point over the frame of {whole[0]} x {whole[1]} "
                "pixels, so all of that is fitted. Remove the crop in y and x, and make the "
                "microscope's field smaller instead."
            )
        rows, columns = np.minimum(psf.field_shape(pixel) or frame, frame).tolist()
        top, left = compact or (0, 0)
        corner = (np.array(frame) // 2 - (rows // 2, columns // 2)) * pixel
        thickness = np.abs(np.gradient(depths)) if len(depths) > 1 else np.array(pixel[1:])
        return Grid(
            depths_um=depths,
            thickness_um=tuple(thickness.tolist()),
            pixel_um=pixel,
            plane_shape=(rows + 2 * top, columns + 2 * left),
            crop_start=(0, top, left),
            crop_shape=(len(depths), rows, columns),
            corner_um=(float(corner[0]), float(corner[1])),
        )

    def build(
        self, psf: SnapshotPsf, acquisition: Acquisition, grid: Grid, device: Device
    ) -> SnapshotImaging:
        windows = self._windows(psf, acquisition, grid)
        return SnapshotImaging(psf.images(grid.pixel_um), windows, grid, device)

    def tiling(self, psf: SnapshotPsf, acquisition: Acquisition) -> Tiling | None:
        reach = self._compact_reach(psf, _pixel_um(acquisition))
        return reach and Tiling(reach, reach=(2 * reach[0], 2 * reach[1]))

    def memory_bytes(
        self, psf: SnapshotPsf, acquisition: Acquisition, grid: Grid, frames: int
    ) -> int:
        windows, planes = self._windows(psf, acquisition, grid), len(grid.depths_um)
        views, area, light = len(windows), math.prod(windows.shape), windows.lobes.light
        # The kernels, and for each frame all spectra and the windows themselves.
        held = area * (views * planes + frames * (planes + 2 * views))
        building = refocal.cpu().threads * (4 * views * area + 12 * np.count_nonzero(light))
        images = planes * np.count_nonzero(light) + 6 * light.size
        return int(4 * (held + building + images))

    def batch_frames(self) -> int:
        return 4

    def describe(self, psf: SnapshotPsf, acquisition: Acquisition, grid: Grid) -> dict[str, str]:
        windows, (_, rows, columns) = self._windows(psf, acquisition, grid), grid.crop_shape
        height, width = rows * grid.pixel_um[0], columns * grid.pixel_um[1]
        return {
            "field": f"{height:.4g} x {width:.4g} um, or {rows} x {columns} pixels",
            "transforms": "{} window(s) of {} x {} pixels".format(len(windows), *windows.shape),
        }

    def psf_views(
        self, psf: SnapshotPsf, acquisition: Acquisition | None, device: Device
    ) -> list[PsfView]:
        if acquisition is None:
            raise RefocalError(
                "input.path: missing. This PSF is written with a frame's pixel size, so name one."
            )
        grid = self.grid(psf, acquisition)
        images = np.array(list(psf.images(grid.pixel_um)), np.float32)
        return [PsfView("point", "The image of a point, at each depth", images, grid.voxel_um)]

    def _compact_reach(self, psf: SnapshotPsf, pixel: Pixel) -> tuple[int, int] | None:
        """How far a PSF reaches, if it only blurs a specimen that fills the frame."""
        if psf.field_shape(pixel):
            return None
        lobes = _lobes(psf, psf.revision, pixel, self.tolerance)
        rows, columns = np.maximum(lobes.reach, 1).tolist()
        is_compact = (lobes.reach <= COMPACT_SHARE * np.array(lobes.light.shape)).all()
        return (rows, columns) if is_compact else None

    def _even_image(self, psf: SnapshotPsf, acquisition: Acquisition) -> Floats:
        return self._windows(psf, acquisition, self.grid(psf, acquisition)).even_image()

    def _windows(self, psf: SnapshotPsf, acquisition: Acquisition, grid: Grid) -> Windows:
        if psf.depths_um != grid.depths_um:
            raise RefocalError(
                "channels: their PSFs are at different depths, but a result has one set of planes. "
                "Restore each channel in a run of its own, with `action: skip` for the others."
            )
        shapes = grid.plane_shape, acquisition.shape[1:]
        return _windows(psf, psf.revision, grid.pixel_um, self.tolerance, *shapes)


def _pixel_um(acquisition: Acquisition) -> Pixel:
    _, height, width = acquisition.voxel_um
    if not (height and width):
        raise RefocalError(
            "input.voxel_um: the pixel size is not known. Give it as [null, y, x], in micrometres "
            "in the specimen: the camera's pixel over the magnification of one view."
        )
    return height, width


@lru_cache(maxsize=8)
def _lobes(psf: SnapshotPsf, revision: Hashable, pixel: Pixel, tolerance: float) -> Lobes:
    return Lobes.of(psf.images(pixel), tolerance)


@lru_cache(maxsize=8)
def _windows(
    psf: SnapshotPsf,
    revision: Hashable,
    pixel: Pixel,
    tolerance: float,
    field: tuple[int, int],
    frame: tuple[int, int],
) -> Windows:
    lobes = _lobes(psf, revision, pixel, tolerance)
    return Windows.cheapest(lobes, len(psf.depths_um), field, frame, tolerance)
