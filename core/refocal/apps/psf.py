"""Writing the PSF of a recipe, or of a stack of beads."""

import math
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refocal.arrays.select import select_device
from refocal.components.registry import installed
from refocal.errors import RefocalError
from refocal.estimation.stage import estimate_model
from refocal.estimation.survey import calibrate
from refocal.io import atomic_writes, check_output, output_stem, read_mark, write_volume
from refocal.io.picture import Panel, Projections, draw_panels
from refocal.model.geometry import Acquisition
from refocal.model.operator import Operator
from refocal.model.parameter import require_values
from refocal.model.psf import PsfModel, PsfView, StackPsf
from refocal.optics.views import stack_views
from refocal.outputs.batch import Batch
from refocal.outputs.names import PSF, Inputs, extended, is_result, named_inputs
from refocal.outputs.ownership import check_own
from refocal.pipeline.plan import Resources
from refocal.pipeline.resolve import resolve
from refocal.pipeline.source import sources
from refocal.recipe.dump import plain
from refocal.recipe.load import find_recipe, load_recipe
from refocal.recipe.sections import Recipe

BEADS_MICROSCOPE = "measured"
RECIPE_SUFFIXES = ("", ".yaml", ".yml", ".json")
PANELS_IN_A_ROW = 3
PICTURE_WIDTHS = 10
"""How much of a point's surroundings is drawn on each side, in its own widths."""


def export_psf(
    source: str, overrides: Sequence[str], depths_um: Sequence[float], overwrite: bool = False
) -> tuple[dict[str, dict[str, str]], dict[Path, PsfView], Path]:
    """Writes a stack for each channel and depth, and one picture of them all.

    It returns each channel's description of its microscope, the stacks by path, and the picture.
    """
    if not all(map(math.isfinite, depths_um)):
        raise RefocalError("--depth-um: give a number of micrometres.")
    is_folder = Path(source).is_dir() and source not in installed().recipes().claims
    is_beads = is_folder or Path(source).suffix.lower() not in RECIPE_SUFFIXES
    file = Path(source) if is_beads else find_recipe(source)
    beads = {"microscope": {"name": BEADS_MICROSCOPE, "path": file}}
    recipe = load_recipe(beads if is_beads else source, overrides)
    is_named = any(override.partition("=")[0].strip() == "output" for override in overrides)
    output = _output(recipe, is_named, output_stem(file))
    inputs = [file, *named_inputs(recipe)]

    acquisition: Acquisition | None
    if recipe.input.path or recipe.input.simulate:
        first = Batch.of(recipe).recipes[0]
        setup = calibrate(resolve(first, sources(first)[0][0]))
        if "auto" in dict(setup.operator).values() or any(c.psf_parameters for c in setup.channels):
            setup = estimate_model(setup, Resources(recipe.memory_gb))
        psfs = {channel.index: channel.psf for channel in setup.channels}
        operator, acquisition = setup.operator, setup.prepared
        inputs += setup.recording.files
    else:
        channels = range(max(len(recipe.channels), 1))
        psfs = {
            index: require_values(recipe.channel(index).microscope.build()) for index in channels
        }
        operator, acquisition = recipe.build_operator(psfs[0]), _stated(recipe, psfs[0])
        if acquisition and all(acquisition.voxel_um):
            psfs = {index: psf.settle(acquisition) for index, psf in psfs.items()}

    metadata, views = {}, []
    for index, psf in psfs.items():
        own = _views(psf, operator, acquisition, depths_um, recipe)
        metadata[f"Channel {index}: {psf.name}" if len(psfs) > 1 else psf.name] = psf.describe()
        views += [_of_channel(view, index) for view in own] if len(psfs) > 1 else own
    files = {extended(output, view.name) if len(views) > 1 else output: view for view in views}
    picture = output.with_name(f"{output_stem(output)}.png")
    # The mark tells this source's files from those of another with the same stem.
    mark = f"{PSF} {zlib.crc32(os.fsencode(plain(file.absolute(), output.parent))):08x}"
    _check(list(files), picture, Inputs(inputs), mark, overwrite)
    _write(files, picture, mark)
    return metadata, files, picture


def _output(recipe: Recipe, is_named: bool, stem: str) -> Path:
    """The PSF's file: the recipe's `output`, unless a restored volume would go there."""
    output = recipe.output
    if output is None or any(mark in str(output) for mark in "*{"):
        return Path(f"{stem}-psf.ome.tif").absolute()
    if not output.suffix:
        return output / "psf.ome.tif"
    restores = recipe.input.path or recipe.input.simulate or is_result(output)
    return extended(output, "psf") if restores and not is_named else output


def _stated(recipe: Recipe, psf: PsfModel) -> Acquisition | None:
    """What a recipe with no recording says of the sampling of a stack."""
    if "Z" not in psf.frame_axes:
        return None
    direction = None if recipe.input.z_direction == "auto" else recipe.input.z_direction
    return Acquisition((1, 1, 1), recipe.input.voxel_um or (None, None, None), None, direction)


def _views(
    psf: PsfModel,
    operator: Operator[Any],
    acquisition: Acquisition | None,
    depths_um: Sequence[float],
    recipe: Recipe,
) -> list[PsfView]:
    if isinstance(psf, StackPsf) and (views := stack_views(psf, acquisition, depths_um)):
        return views
    if depths_um:
        raise RefocalError("--depth-um: only a focal stack takes it. Set the operator's planes.")
    if views := operator.psf_views(psf, acquisition, select_device(recipe.device)):
        return views
    raise RefocalError(f"operator: {operator.name} has no view of a {psf.name} microscope's PSF.")


def _of_channel(view: PsfView, index: int) -> PsfView:
    title = f"{view.title}, channel {index}"
    return replace(view, name=f"channel-{index}-{view.name}", title=title)


def _check(stacks: list[Path], picture: Path, inputs: Inputs, mark: str, overwrite: bool) -> None:
    remedy = "Choose another name with --set output=NAME."
    inputs.protect((*stacks, picture), "command", remedy)
    for path in stacks:
        check_output(path, overwrite)
    marks = {path: read_mark(path) for path in stacks}
    marks[picture] = _picture_mark(picture)
    # Version 0.1.0 marked nothing. Its files are known by their names, and by coming together.
    is_old = "psf" in picture.name and set(marks.values()) == {""}
    if not overwrite:
        check_own(marks, lambda path: is_old or marks[path] == mark, "`psf`, for this source,")


def _picture_mark(path: Path) -> str | None:
    from PIL import Image

    with suppress(OSError), Image.open(path) as picture:
        return str(picture.info.get("refocal", ""))
    return None


def _write(views: dict[Path, PsfView], picture: Path, mark: str) -> None:
    from PIL.PngImagePlugin import PngInfo

    text = PngInfo()
    text.add_text("refocal", mark)
    panels = list(map(_panel, views.values()))
    starts = range(0, len(panels), PANELS_IN_A_ROW)
    drawn = draw_panels([panels[start : start + PANELS_IN_A_ROW] for start in starts])
    with atomic_writes({path.name: path for path in (picture, *views)}) as folder:
        for path, view in views.items():
            write_volume(folder / path.name, view.values, view.voxel_um, mark=mark)
        drawn.save(folder / picture.name, pnginfo=text)


def _panel(view: PsfView) -> Panel:
    values = view.values
    if view.widths_um:
        widths_px = np.nan_to_num(np.divide(view.widths_um, np.abs(view.voxel_um)), nan=np.inf)
        spare = np.maximum(
            np.array(values.shape) // 2 - PICTURE_WIDTHS * widths_px * (0.4, 1, 1), 0
        )
        values = values[*(slice(int(cut), -int(cut) or None) for cut in spare)]
    return Panel(view.title, Projections.of(values), view.voxel_um, is_faint=True)
