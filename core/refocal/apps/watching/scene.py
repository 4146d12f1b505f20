"""Where a result lies against its input, and the model that gives it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from refocal.apps.psf import views_of
from refocal.model.geometry import Acquisition, Floats, Shape
from refocal.model.light_field import LightFieldPsf
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel, PsfView
from refocal.outputs.record import estimated_values
from refocal.outputs.wavefront import advice, given, wavefront, wavefront_rows
from refocal.pipeline.setup import Setup

WAVEFRONT_PIXELS = 192
PROBE_STRIDE = 7
"""One row and column in so many shows how a preprocessor moves a frame."""


@dataclass(frozen=True)
class Scene:
    """A restoration that is about to begin. It can be pickled.

    Its maps are 4 x 4 affine matrices that take indices (z, y, x, 1) to those of the result.
    """

    path: Path
    times: range
    channels: tuple[int, ...]
    """The input's channels that the result has, in order."""
    shape: Shape
    voxel_um: tuple[float, float, float]
    origin_um: tuple[float, float, float]
    input_shape: tuple[int, ...]
    """T, C, Z, Y and X, as the microscope takes the file."""
    from_input: Floats
    """The map of the file's pixels. Where a frame has no planes, it lies at the depth 0."""
    from_fitted: Floats
    """The map of the pixels that are fitted: those of the crop, once they are rectified."""
    lenslet_edges: tuple[Floats, Floats] | None
    """Where all of a light field's lenslets meet, in rows and in columns of the fitted pixels."""
    microscopes: dict[int, PsfModel]
    """By restored channel, with the optics that were fitted."""
    estimated: dict[str, Any]
    """The values that came from the data, as in a run record."""
    optics: dict[int, list[str]]
    """By restored channel, how the optics depart from the stated ones, in words."""
    notes: tuple[str, ...]
    _operator: Operator[Any] = field(repr=False)
    _acquisition: Acquisition = field(repr=False)

    def wavefront(self, channel: int) -> Floats | None:
        """The wavefront over the pupil in waves, with NaN outside it. None if it is flat."""
        found = given(self.microscopes[channel])
        return wavefront(found, WAVEFRONT_PIXELS, WAVEFRONT_PIXELS) if found.zernike else None

    def psf(self, channel: int) -> PsfView:
        """The image of a point as `refocal psf` gives it; in a stack, at the middle depth."""
        psf = self.microscopes[channel]
        middle_um = max(self.origin_um[0] + self.voxel_um[0] * (self.shape[0] - 1) / 2, 0)
        depths_um = [round(middle_um, 1)] if "Z" in psf.frame_axes else []
        return views_of(psf, self._operator, self._acquisition, depths_um, "cpu")[0]


def scene_of(setup: Setup) -> Scene:
    fitted, first = _from_fitted(setup), setup.channels[0].psf
    cut = np.eye(4)
    cut[:3, 3] = [-span.start for span in (setup.planes, *setup.window)]
    edges = None
    if isinstance(first, LightFieldPsf) and setup.tiling:
        whole = setup.preprocessor.prepared.shape[1:]
        rows, columns = (
            np.arange(0, size + 1, period) - span.start - 0.5
            for size, period, span in zip(whole, setup.tiling.period, setup.window, strict=True)
        )
        edges = rows, columns
    return Scene(
        path=setup.source.path,
        times=setup.times,
        channels=tuple(setup.written),
        shape=setup.grid.crop_shape,
        voxel_um=setup.voxel_um,
        origin_um=setup.grid.origin_um,
        input_shape=setup.recording.shape,
        from_input=fitted @ cut @ to_prepared(setup),
        from_fitted=fitted,
        lenslet_edges=edges,
        microscopes={each.index: each.psf for each in setup.channels},
        estimated=estimated_values(setup, [each.solver for each in setup.channels]),
        optics={
            each.index: [*map(": ".join, wavefront_rows(each).items()), *advice(each)]
            for each in setup.channels
        },
        notes=setup.notes,
        _operator=setup.operator,
        _acquisition=setup.prepared,
    )


def from_solved(setup: Setup) -> Floats:
    """The map of the voxels that are solved for, before a postprocessor moves them."""
    grid = setup.solved_grid
    to_um = np.c_[np.diag(grid.voxel_um), grid.origin_um]
    to_um[1:, 0] = np.multiply(grid.shear_px, grid.pixel_um)
    return _to_result(setup, to_um)


def _from_fitted(setup: Setup) -> Floats:
    grid, prepared, pixel_um = setup.solved_grid, setup.prepared, setup.prepared.spacing_um[1:]
    to_um = np.c_[np.diag([grid.voxel_um[0], *pixel_um]), np.zeros(3)]
    to_um[1:, 3] = np.multiply(pixel_um, prepared.corner_px)
    if "Z" in setup.channels[0].psf.frame_axes:
        shifts_um, gaps = setup.acquisition.shifts_um[setup.planes], prepared.shape[0] - 1
        to_um[:, 3] += grid.origin_um[0], *shifts_um[0]
        if gaps:
            to_um[0, 0] *= max(grid.crop_shape[0] - 1, 1) / gaps
            to_um[1:, 0] = (shifts_um[-1] - shifts_um[0]) / gaps
    return _to_result(setup, to_um)


def _to_result(setup: Setup, to_um: Floats) -> Floats:
    """A map to the result's indices, from one to the solved grid's micrometres."""
    turned = setup.postprocessor.rotation @ to_um
    turned[:, 3] -= setup.grid.origin_um
    return np.vstack([turned / np.array(setup.grid.voxel_um)[:, None], (0, 0, 0, 1)])


def to_prepared(setup: Setup) -> Floats:
    """The map from a whole recorded frame to the prepared one, as near as an affine one comes."""
    preprocessor, matrix = setup.preprocessor, np.eye(4)
    if preprocessor.is_identity:
        return matrix
    # Moved back to the camera, two ramps say where each of its pixels went.
    shape = preprocessor.prepared.shape
    ramps = np.stack([np.ones(shape), *np.indices(shape)[1:]], dtype=np.float32)
    cover, *moved = preprocessor.invert(ramps)[:, 0, ::PROBE_STRIDE, ::PROBE_STRIDE]
    is_covered = cover > 0.99 * np.median(cover[cover > 0])
    recorded = np.c_[PROBE_STRIDE * np.argwhere(is_covered), np.ones(is_covered.sum())]
    prepared = np.transpose([ramp[is_covered] / cover[is_covered] for ramp in moved])
    matrix[1:3, 1:] = np.linalg.lstsq(recorded, prepared)[0].T
    return matrix
