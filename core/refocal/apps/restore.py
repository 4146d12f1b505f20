"""Arrays in, arrays out: the recipe's keys as keyword arguments, on the same code as a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from refocal.apps.stages import warn_after, warn_before
from refocal.arrays.select import select_device
from refocal.errors import RefocalError
from refocal.io import write_image
from refocal.io.writing import Layout
from refocal.model.geometry import Acquisition
from refocal.model.imaging import LinearOperator
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.pipeline.execute import execute
from refocal.pipeline.parts import PartsInMemory
from refocal.pipeline.plan import make_plan
from refocal.pipeline.reporter import Reporter
from refocal.pipeline.resolve import outline
from refocal.pipeline.source import Source
from refocal.pipeline.workers import workers_for
from refocal.recipe.load import load_recipe
from refocal.recipe.sections import Input, Recipe

Microscope = str | Mapping[str, Any] | PsfModel
AXIS_NAMES = {axis.lower(): axis for axis in "TCZYX"} | {"time": "T", "channel": "C"}
_ONLY_FOR_FILES = {"input", "path", "simulate", "axes", "positions", "output", "cluster"}
_ONLY_FOR_FILES |= {"compare", "figures", "truth", "record"}


@dataclass(frozen=True)
class Restored:
    """A restored volume with its geometry. NumPy takes it for its `volume`."""

    volume: NDArray[np.float32]
    axes: str
    """Those of TCZYX that `volume` has."""
    voxel_um: tuple[float, float, float]
    """z is negative where the planes run toward the coverslip."""
    origin_um: tuple[float, float, float]
    """The centre of the first voxel: its depth, and y and x from the centre of pixel (0, 0)."""
    acquisition: Acquisition
    """With the first focus and the z direction that were used."""
    solvers: tuple[Solver, ...]
    """For each restored channel, with every `auto` settled."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.volume, dtype, copy=copy)

    def save(self, path: str | Path) -> None:
        """Writes a calibrated file, whose name picks the format."""
        sizes = dict(zip(self.axes, self.volume.shape, strict=True))
        shape = tuple(sizes.get(axis, 1) for axis in "TCZYX")
        write_image(path, Layout(shape, self.voxel_um), [self.volume])


def restore(image: ArrayLike, *, microscope: Microscope, **keys: Any) -> Restored:
    """Restores an array with axes YX, ZYX, CZYX or TCZYX; for a light field, YX or TYX.

    The dimensions of a labelled array, such as xarray's, are read by their names t, c, z, y, x.
    `keys` are a recipe's, with those of `input` among them: `voxel_um`, `first_focus_um`,
    `background` (which may be an array), `operator`, `solver`, `channels` and so on.
    """
    is_image = np.ndim(keys.get("background", 0)) > 0
    background = _in_axis_order(keys.pop("background"))[0] if is_image else None
    image, named = _in_axis_order(image)
    recipe = _recipe(microscope, keys)
    source = Source(Path("image"), image=_with_all_axes(image, named), background=background)
    with workers_for(recipe) as workers:
        plan, parts = make_plan(recipe, source, workers.resources), PartsInMemory()
        warn_before(plan)
        tally = execute(plan, parts, workers, Reporter())
    warn_after(plan, tally)
    volume = np.empty(plan.shape, np.float32)
    for place, (*_, plane) in zip(np.ndindex(plan.shape[:3]), parts.planes(plan), strict=True):
        volume[place] = plane
    given = "TCZYX"[-np.ndim(image) :] if len(plan.setup.times) == 1 or np.ndim(image) > 3 else ""
    kept = f"{named or given}YX"
    sizes = {a: n for a, n in zip("TCZYX", plan.shape, strict=True) if n > 1 or a in kept}
    grid = plan.setup.grid
    return Restored(
        volume.reshape(tuple(sizes.values())),
        "".join(sizes),
        grid.voxel_um,
        grid.origin_um,
        plan.setup.recorded,
        tuple(tally.solvers(plan)),
    )


def linear_operator(shape: Sequence[int], *, microscope: Microscope, **keys: Any) -> LinearOperator:
    """The `pylops.LinearOperator` from a specimen to an image of this shape, (z, y, x) or (y, x).

    `keys` are as for `restore`. Its `grid` places the specimen's voxels, free margins included,
    and `grid.crop` is the part under the image.
    """
    recipe = _recipe(microscope, keys)
    setup = outline(recipe, Source(Path("shape"), image=np.broadcast_to(np.uint8(0), tuple(shape))))
    psf = setup.channels[0].psf
    if unknowns := setup.operator.unknowns(psf, setup.acquisition):
        raise RefocalError(
            f"{' and '.join(unknowns)}: missing, and with no image to find the geometry in, "
            "it has to be given."
        )
    device = select_device(recipe.device)
    return setup.operator.imaging(psf, setup.prepared, setup.grid, device).operator


def _in_axis_order(image: Any) -> tuple[NDArray[Any], str]:
    """An array, and if its dimensions have names, which of TCZYX it now has in that order."""
    names = [str(name).lower() for name in getattr(image, "dims", ())]
    if all(name.startswith("dim_") for name in names):  # What xarray calls those with no name.
        return np.asarray(image), ""
    axes = [AXIS_NAMES.get(name, "?") for name in names]
    if "?" in axes or len(set(axes)) < len(axes) or not {"Y", "X"} <= set(axes):
        raise RefocalError(
            f"The array's dimensions are named {', '.join(names)}. Name them y, x and any of "
            "t, c, z, or pass a plain array with its axes in the order t, c, z, y, x."
        )
    named = "".join(sorted(axes, key="TCZYX".index))
    return np.asarray(image).transpose([axes.index(axis) for axis in named]), named


def _with_all_axes(image: NDArray[Any], named: str) -> NDArray[Any]:
    return image[*(slice(None) if axis in named else None for axis in "TCZYX")] if named else image


def _recipe(microscope: Microscope, keys: dict[str, Any]) -> Recipe:
    if misplaced := sorted(keys.keys() & _ONLY_FOR_FILES):
        raise RefocalError(f"{misplaced[0]}: is a key for files. Give it to refocal.run instead.")
    given = {key: keys.pop(key) for key in Input.model_fields if key in keys}
    return load_recipe({"input": given, "microscope": microscope, **keys})
