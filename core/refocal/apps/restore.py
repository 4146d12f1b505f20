"""Arrays in, arrays out: the recipe's keys as keyword arguments, on the same code as a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from refocal.apps.diagnostics import History, predicted_image, warn_of_misfits
from refocal.arrays.select import select_device
from refocal.errors import RefocalError
from refocal.estimation.stage import estimate
from refocal.estimation.survey import calibrate
from refocal.io import Layout, write_image
from refocal.io.recording import as_tczyx, in_axis_order
from refocal.model.geometry import Acquisition
from refocal.model.imaging import LinearOperator
from refocal.model.parameter import declared_parameters
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.outputs.layout import layout_of
from refocal.outputs.scale import own_scale
from refocal.pipeline.execute import execute
from refocal.pipeline.parts import PartsInMemory
from refocal.pipeline.plan import make_plan
from refocal.pipeline.resolve import resolve
from refocal.pipeline.setup import Setup
from refocal.pipeline.source import Source
from refocal.pipeline.workers import workers_for
from refocal.recipe.load import load_recipe
from refocal.recipe.sections import Input, Recipe
from refocal.solving.loop import Callback
from refocal.solving.stopping import StoppingCriterion

Microscope = str | Mapping[str, Any] | PsfModel | ArrayLike
_ONLY_FOR_FILES = {"input", "path", "simulate", "axes", "positions", "output", "cluster"}
_ONLY_FOR_FILES |= {"compare", "figures", "truth", "record"}


@dataclass(frozen=True)
class Restored:
    """A restored volume with its geometry. NumPy takes it for its `volume`."""

    volume: NDArray[np.float32]
    axes: str
    """The axes of `volume`, out of TCZYX."""
    voxel_um: tuple[float, float, float]
    """z is negative where the planes run toward the coverslip."""
    origin_um: tuple[float, float, float]
    """The centre of the first voxel: its depth, and y and x from the centre of pixel (0, 0)."""
    acquisition: Acquisition
    """The sampling, with the first focus and the z direction that were used."""
    microscopes: tuple[PsfModel, ...]
    """Each restored channel's microscope, with the optics that were fitted."""
    solvers: tuple[Solver, ...]
    """Each restored channel's solver, with a value for every `auto`."""
    misfits: tuple[float, ...]
    """Each restored channel's residual over its noise, in the first frame: about 1 if it fits."""
    history: dict[str, NDArray[Any]]
    """The columns `channel`, `iteration`, `seconds` and `deviance` of each channel's first job."""
    _predict: Callable[[], NDArray[np.float32]] = field(repr=False)
    _layout: Layout = field(repr=False)
    _dtype: str = field(repr=False)

    @property
    def counts_per_unit(self) -> float | None:
        """Under `output_dtype: uint16`, what `save` multiplies the values by. Otherwise None."""
        if self._dtype != "uint16":
            return None
        return own_scale("output_dtype", float(self.volume.min()), float(self.volume.max()))[0]

    @cached_property
    def predicted(self) -> NDArray[np.float32]:
        """The image that the result predicts, with the input's axes and in its counts."""
        return self._predict()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.volume, dtype, copy=copy)

    def save(self, path: str | Path) -> None:
        """Writes a calibrated file with the optics, as a run does. Its name picks the format."""
        sizes = dict(zip(self.axes, self.volume.shape, strict=True))
        shape = tuple(sizes.get(axis, 1) for axis in "TCZYX")
        layout = replace(self._layout, shape=shape, counts_per_unit=self.counts_per_unit)
        write_image(path, layout, [self.volume])


def restore(
    image: ArrayLike,
    *,
    microscope: Microscope | None = None,
    start: ArrayLike | None = None,
    callback: Callback | None = None,
    stop: StoppingCriterion | None = None,
    **keys: Any,
) -> Restored:
    """Restores an array with axes YX, ZYX, CZYX or TCZYX; for a light field, YX or TYX.

    The dimensions of a labelled array, such as xarray's, are read by their names t, c, z, y, x.
    `keys` are a recipe's, with those of `input` among them: `voxel_um`, `background`, `solver` and
    so on. `microscope` may be an array with the PSF, and `operator` a ready `LinearOperator`.
    `start` is a first estimate, and `stop` replaces the solver's `iterations`. `callback` gets a
    `Progress` after each iteration, and stops the run by returning True.
    """
    if not (callback is None or callable(callback)):
        raise RefocalError(f"callback: {callback!r} is no function. Give one of a Progress.")
    if not isinstance(stop, StoppingCriterion | None):
        raise RefocalError(f"stop: {stop!r} is no criterion. Give one, such as MaxIterations(30).")
    pixels, labels = in_axis_order(image)
    if hasattr(linear := keys.get("operator"), "rmatvec"):
        from refocal.apps.given_operator import keys_for  # It loads PyLops.

        keys |= keys_for(linear, pixels.shape)
        microscope = keys.pop("microscope")
    recipe = _recipe(microscope, keys)
    with workers_for(recipe) as workers:
        setup = resolve(recipe, Source(Path("image"), image=as_tczyx(image)))
        setup = replace(setup, channels=tuple(replace(each, stop=stop) for each in setup.channels))
        setup = _with_start(estimate(setup, workers), start)
        plan = make_plan(setup, workers.resources)
        parts, history = PartsInMemory(with_images=True), History(setup, callback)
        totals = execute(plan, parts, workers, history)
    warn_of_misfits(recipe, setup, totals)
    is_series = len(setup.times) > 1 and pixels.ndim <= 3
    kept = f"{labels or ('' if is_series else 'TCZYX'[-pixels.ndim :])}YX"
    sizes = {axis: n for axis, n in zip("TCZYX", plan.shape, strict=True) if n > 1 or axis in kept}
    dims = "".join(str(name)[0].upper() for name in getattr(image, "dims", ())) if labels else ""
    dims = dims or "TCZYX"[-pixels.ndim :]
    region = setup.planes, *setup.window
    copies = {  # The caller may reuse the image's memory before asking for the prediction.
        index: np.stack([setup.recording.read(time, index, region) for time in setup.times])
        for index in setup.copied
    }
    return Restored(
        parts.array(plan).reshape(tuple(sizes.values())),
        "".join(sizes),
        setup.voxel_um,
        setup.grid.origin_um,
        setup.preprocessor.recorded,
        tuple(each.psf for each in setup.channels),
        tuple(totals.solvers),
        tuple(misfit.ratio for misfit in totals.misfits),
        history.columns(),
        partial(predicted_image, setup, parts.images, copies, dims),
        layout_of(plan, "", None),
        recipe.output_dtype,
    )


def linear_operator(shape: Sequence[int], *, microscope: Microscope, **keys: Any) -> LinearOperator:
    """The `pylops.LinearOperator` from a specimen to an image of this shape, (z, y, x) or (y, x).

    `keys` are as for `restore`. Its `grid` places the specimen's voxels, free margins included,
    and `grid.crop` is the part under the image.
    """
    if keys.get("alignment") is not None:
        raise RefocalError("alignment: is between channels, and this map has one. Leave it out.")
    recipe, blank = _recipe(microscope, keys), np.broadcast_to(np.uint8(0), tuple(shape))
    setup = calibrate(resolve(recipe, Source(Path("shape"), image=blank)))
    psf, parameters = setup.channels[0].psf, setup.channels[0].psf_parameters
    parameters += tuple(declared_parameters(setup.operator))
    if unknowns := [*setup.operator.unknowns(psf, setup.acquisition), *(p.key for p in parameters)]:
        raise RefocalError(
            f"{' and '.join(unknowns)}: missing, and with no image to estimate it from, "
            "it has to be given."
        )
    device = select_device(recipe.device)
    return setup.operator.imaging(psf, setup.prepared, setup.solved_grid, device).operator


def _with_start(setup: Setup, start: ArrayLike | None) -> Setup:
    if start is None:
        return setup
    values, _ = in_axis_order(start)
    frames, grid, solved = (len(setup.times), len(setup.written)), setup.grid, setup.solved_grid
    for shape in grid.crop_shape, solved.shape:
        if values.squeeze().shape == tuple(size for size in frames + shape if size > 1):
            break
    else:
        raise RefocalError(
            f"start: has the shape {values.shape}, but the result has {frames + grid.crop_shape} "
            f"(t, c, z, y, x). Give that, or the whole grid of {solved.shape}."
        )
    if not np.isfinite(values).all():
        raise RefocalError("start: has values that are NaN or infinite. Fill them in.")
    volumes = values.reshape(frames + shape)
    if shape == grid.crop_shape:
        volumes = setup.postprocessor.invert(volumes)
    channels = (replace(c, start=volumes[:, setup.written.index(c.index)]) for c in setup.channels)
    return replace(setup, channels=tuple(channels))


def _recipe(microscope: Microscope | None, keys: dict[str, Any]) -> Recipe:
    if misplaced := sorted(keys.keys() & _ONLY_FOR_FILES):
        raise RefocalError(f"{misplaced[0]}: is a key for files. Give it to refocal.run instead.")
    if hasattr(microscope, "__array__"):
        microscope = {"name": "measured", "path": microscope}
        keys.setdefault("voxel_um", (1, 1, 1))  # On the image's own voxels, it needs no size.
    given = {key: keys.pop(key) for key in Input.model_fields if key in keys}
    return load_recipe({"input": given, "microscope": microscope, **keys})
