"""Imaging a known specimen."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.device import Device
from refocal.arrays.memory import GB, PROCESS_BYTES, budget_bytes
from refocal.arrays.select import select_device
from refocal.errors import RefocalError, naming_failure
from refocal.model.canvas import Canvas
from refocal.model.geometry import Acquisition, Floats, Grid, Skew
from refocal.model.operator import Operator, refuse_unmodelled_skew
from refocal.model.parameter import require_values, with_first_guesses
from refocal.model.postprocessor import Postprocessor
from refocal.model.psf import PsfModel
from refocal.model.specimen import View
from refocal.recipe.merging import replacing
from refocal.recipe.sections import Input, Recipe
from refocal.recipe.simulation import Simulation

STACK_OVERSAMPLING = 2
PLANES_IN_GLASS = 4
"""Where the recipe does not say, a stack reaches this many steps past the coverslip."""


@dataclass(frozen=True)
class Simulated:
    """An image, and the truth behind it."""

    image: NDArray[np.float32]
    """Camera counts, with axes (z, y, x)."""
    acquisition: Acquisition
    """The true geometry, as a file's metadata would give it."""
    postprocessor: Postprocessor
    """That of the recipe's own microscope and operator."""
    settings: Simulation
    """The keys, with the microscope and operator in full, so that any recipe gives this image."""
    view: View
    counts_per_dye: float

    @property
    def grid(self) -> Grid:
        """The grid of the result that the recipe gives."""
        return self.postprocessor.grid

    def truth(self, grid: Grid | Postprocessor | None = None) -> NDArray[np.float32]:
        """The specimen on the written part of a grid, in the units of a restored volume."""
        result = Postprocessor(grid) if isinstance(grid, Grid) else grid or self.postprocessor
        box = result.solved.bounding_box
        seen = Postprocessor(result.solved).invert(_draw(self.settings, self.view, box)[box.crop])
        return np.asarray(self.counts_per_dye * result.apply(seen), np.float32)


def simulate(recipe: Recipe, device: Device | None = None) -> Simulated:
    """Forms the image that the recipe's `input.simulate` describes."""
    settings = recipe.input.simulate
    if settings is None:
        raise RefocalError(
            "input.simulate: missing. Name a specimen and the image's shape, as in "
            "`simulate: {specimen: cell, shape: [32, 128, 128]}`."
        )
    optics = recipe.channel(0).microscope
    psf = require_values(settings.microscope.over(optics).build())
    acquisition = _acquisition(recipe.input, settings, psf)
    psf, restoring = psf.settle(acquisition), with_first_guesses(optics.build()).settle(acquisition)
    simulating = recipe.but(operator=replacing(settings.operator, recipe.operator))
    operator = require_values(simulating.build_operator(psf))
    refuse_unmodelled_skew(operator, acquisition)
    own = with_first_guesses(recipe.build_operator(restoring))
    prepared = own.preprocessor(restoring, acquisition).prepared
    result = own.postprocessor(restoring, prepared, own.grid(restoring, prepared))
    # The view is the simulating operator's, so that choosing another to restore moves no dye.
    shallowest_um = 0 if "Z" in psf.frame_axes and not acquisition.skew else -math.inf
    view = View.of(_grid(operator, psf, acquisition).bounding_box, shallowest_um)
    device = device or select_device(recipe.device)
    fine = _finer(acquisition, _oversampling(settings, psf))
    _refuse_too_large(operator, psf, fine, budget_bytes(recipe.memory_gb, device))
    with naming_failure(f"Imaging the specimen {settings.specimen.name}", device.name):
        light = _light(settings, view, operator, psf, fine, device)
    if not light.max() > 0:
        raise RefocalError(
            "input.simulate.specimen: none of it is in view, which is "
            f"{view.size_um[1]:.3g} x {view.size_um[2]:.3g} um across and spans depths of "
            f"{view.low_um[0]:.3g} to {view.high_um[0]:.3g} um. Move it, or widen the view."
        )
    scale = settings.peak_counts / float(light.max()) if settings.peak_counts else 1.0
    image = _record(scale * light, settings)
    oversample = max(_oversampling(settings, psf))
    complete = settings.but(microscope=psf, operator=operator, oversample=oversample)
    return Simulated(image, acquisition, result, complete, view, scale)


def _acquisition(given: Input, settings: Simulation, psf: PsfModel) -> Acquisition:
    acquisition = Acquisition(settings.shape, given.voxel_um or (None, None, None))
    if isinstance(given.skew, Skew):
        known = {key: getattr(given, key) for key in ("first_focus_um", "z_direction")}
        known = {key: value for key, value in known.items() if value != "auto"}
        return replace(acquisition, **known).skewed(given.skew)
    if "Z" not in psf.frame_axes:
        return acquisition
    direction = "into-sample" if given.z_direction == "auto" else given.z_direction
    first = given.first_focus_um
    if first == "auto":
        planes = settings.shape[0]
        steps = 0 if direction == "into-sample" else planes - 1
        first = (steps - min(PLANES_IN_GLASS, planes // 4)) * acquisition.spacing_um[0]
    return Acquisition(settings.shape, acquisition.spacing_um, first, direction)


def _grid(operator: Operator[Any], psf: PsfModel, acquisition: Acquisition) -> Grid:
    return operator.grid(psf, operator.preprocessor(psf, acquisition).prepared)


def _draw(settings: Simulation, view: View, grid: Grid) -> Floats:
    canvas = Canvas.of(grid.bounding_box)
    settings.specimen.draw(canvas, view, np.random.default_rng([settings.seed, 0]))
    if not grid.is_sheared:
        return canvas.volume
    dye, (height, width), starts = (
        np.empty(grid.shape, np.float32),
        grid.plane_shape,
        grid.starts_px,
    )
    for z, (y, x) in enumerate(starts - starts.min(axis=0)):
        dye[z] = np.roll(canvas.volume[z, y : y + height, x : x + width], starts[z], axis=(0, 1))
    return dye


def _finer(acquisition: Acquisition, factors: list[int]) -> Acquisition:
    """The oversampled acquisition: each pixel is split, and planes are added in between."""
    (planes, rows, columns), (z, y, x) = acquisition.shape, factors
    sizes = zip(acquisition.voxel_um, factors, strict=True)
    dz, dy, dx = (size and size / factor for size, factor in sizes)
    shape = (planes - 1) * z + 1, rows * y, columns * x
    return replace(acquisition, shape=shape, voxel_um=(dz, dy, dx))


def _refuse_too_large(
    operator: Operator[Any], psf: PsfModel, acquisition: Acquisition, budget: float
) -> None:
    prepared = operator.preprocessor(psf, acquisition).prepared
    grid = operator.grid(psf, prepared)
    arrays = 4 * (math.prod(grid.bounding_box.shape) + 2 * math.prod(prepared.shape))
    if (needed := PROCESS_BYTES + arrays + operator.memory_bytes(psf, prepared, grid, 1)) > budget:
        raise RefocalError(
            f"input.simulate.shape: forming this image needs {needed / GB:.3g} GB, and "
            f"{budget / GB:.3g} GB may be used. Choose a smaller shape, or coarser voxels: for a "
            "stack, input.simulate.oversample: 1."
        )


def _light(
    settings: Simulation,
    view: View,
    operator: Operator[Any],
    psf: PsfModel,
    fine: Acquisition,
    device: Device,
) -> Floats:
    """The expected image of the dye, without background."""
    (planes, rows, columns), (z, y, x) = settings.shape, _oversampling(settings, psf)
    prepared, grid = operator.preprocessor(psf, fine).prepared, _grid(operator, psf, fine)
    if prepared.shape != fine.shape:
        raise RefocalError(
            f"input.simulate.shape: the operator {operator.name} fits images of {prepared.shape}, "
            "and a simulation gives the very image that is fitted. Ask for that shape."
        )
    # Pixel (0, 0) of the image is the mean of the first few fine ones.
    top, left = np.subtract(grid.corner_um, np.multiply(grid.pixel_um, (y - 1, x - 1)) / 2)
    dye = _draw(settings, view, replace(grid, corner_um=(top, left)))
    light = operator.imaging(psf, prepared, grid, device).project(device.array(dye[None]))
    focused = device.host(light)[0, ::z].reshape(planes, rows, y, columns, x)
    return np.asarray(np.maximum(focused.sum(axis=(2, 4)), 0))


def _oversampling(settings: Simulation, psf: PsfModel) -> list[int]:
    factor = settings.oversample
    if factor == "auto":
        factor = STACK_OVERSAMPLING if "Z" in psf.frame_axes else 1
    elif factor > 1 and "Z" not in psf.frame_axes:
        raise RefocalError(
            "input.simulate.oversample: only a focal stack takes it. Ask for finer voxels in "
            "input.simulate.operator instead."
        )
    return [factor if size > 1 else 1 for size in settings.shape]


def _record(light: Floats, settings: Simulation) -> NDArray[np.float32]:
    counts = light + settings.background_counts
    if settings.noise:
        random = np.random.default_rng([settings.seed, 1])
        counts = settings.gain * random.poisson(counts / settings.gain)
        if settings.read_noise_counts:
            counts += random.normal(0, settings.read_noise_counts, counts.shape)
    return np.asarray(counts + settings.offset_counts, np.float32)
