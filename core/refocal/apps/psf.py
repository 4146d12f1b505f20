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

from refocal.apps.overview import TableRow, optics_rows
from refocal.arrays.select import select_device
from refocal.components.registry import installed
from refocal.errors import RefocalError
from refocal.estimation.stage import estimate_model
from refocal.estimation.survey import calibrate
from refocal.estimation.wavefront.stage import asks_for_fit
from refocal.io import atomic_writes, check_output, output_stem, read_mark, write_volume
from refocal.io.picture import Panel, Projections, draw_panels
from refocal.model.geometry import Acquisition
from refocal.model.operator import Operator
from refocal.model.parameter import require_values
from refocal.model.psf import PsfModel, PsfView, StackPsf
from refocal.optics.aberrations import BEAD_TERMS, AberratedPsf
from refocal.optics.views import stack_views
from refocal.outputs.batch import Batch
from refocal.outputs.names import PSF, Inputs, extended, is_result, named_inputs
from refocal.outputs.ownership import check_own, text_mark
from refocal.outputs.wavefront import given, wavefront_panel
from refocal.pipeline.plan import Resources
from refocal.pipeline.resolve import resolve
from refocal.pipeline.setup import Setup
from refocal.pipeline.source import sources
from refocal.recipe.dump import plain
from refocal.recipe.load import find_recipe, load_recipe
from refocal.recipe.sections import DeviceName, Recipe
from refocal.recipe.yaml_text import format_yaml

BEADS_MICROSCOPE = "measured"
RECIPE_SUFFIXES = ("", ".yaml", ".yml", ".json")
PANELS_IN_A_ROW = 3
PICTURE_WIDTHS = 10
"""How much of a point's surroundings is drawn on each side, in its own widths."""
ASSUMED_DIRECTION = (
    "Beads do not show the z direction, so they are taken to run into the sample. If they do not, "
    "fit again with --set input.z_direction=toward-coverslip."
)


def export_psf(
    source: str,
    overrides: Sequence[str],
    depths_um: Sequence[float],
    overwrite: bool = False,
    fits: bool = False,
) -> tuple[dict[str, list[TableRow]], dict[Path, PsfView], list[Path]]:
    """Writes a stack for each channel and depth, and one picture of them all.

    With `fits`, the input is of beads, and the pupil that is fitted to them is written too. It
    returns each channel's description of its microscope, the stacks by path, and the other files.
    """
    if not all(map(math.isfinite, depths_um)):
        raise RefocalError("--depth-um: give a number of micrometres.")
    is_folder = Path(source).is_dir() and source not in installed().recipes().claims
    is_beads = is_folder or Path(source).suffix.lower() not in RECIPE_SUFFIXES
    file = Path(source) if is_beads else find_recipe(source)
    beads = {"microscope": {"name": BEADS_MICROSCOPE, "path": file}}
    if fits:
        beads, overrides = {"input": {"path": file}}, ["microscope.aberrations=auto", *overrides]
    recipe = load_recipe(beads if is_beads else source, overrides)
    is_named = any(override.partition("=")[0].strip() == "output" for override in overrides)
    output = _output(recipe, is_named, output_stem(file))
    inputs = [file, *named_inputs(recipe)]

    acquisition: Acquisition | None
    optics: dict[int, list[TableRow]] = {}
    if recipe.input.path or recipe.input.simulate:
        first = Batch.of(recipe).recipes[0]
        setup = calibrate(resolve(first, sources(first)[0][0]))
        notes: list[TableRow] = []
        if fits:
            notes = [] if setup.acquisition.z_direction else [("note", ASSUMED_DIRECTION)]
            setup = _fitted_to_beads(setup)
        elif "auto" in dict(setup.operator).values() or any(
            each.psf_parameters or asks_for_fit(each) for each in setup.channels
        ):
            setup = estimate_model(setup, Resources(recipe.memory_gb))
        optics = {channel.index: optics_rows(channel) + notes for channel in setup.channels}
        psfs = {channel.index: channel.psf for channel in setup.channels}
        operator, acquisition = setup.operator, setup.prepared
        inputs += setup.recording.files
    elif fits:
        raise RefocalError("--fit: there are no beads to fit. Name their stack in input.path.")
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
        own = views_of(psf, operator, acquisition, depths_um, recipe.device)
        title = f"Channel {index}: {psf.name}" if len(psfs) > 1 else psf.name
        metadata[title] = [*psf.describe().items(), *optics.get(index, ())]
        views += [_of_channel(view, index) for view in own] if len(psfs) > 1 else own
    files = {extended(output, view.name) if len(views) > 1 else output: view for view in views}
    picture = output.with_name(f"{output_stem(output)}.png")
    # The mark tells this source's files from those of another with the same stem.
    mark = f"{PSF} {zlib.crc32(os.fsencode(plain(file.absolute(), output.parent))):08x}"
    pupils = _pupil_files(psfs, picture) if fits else {}
    _check(list(files), picture, list(pupils), Inputs(inputs), mark, overwrite)
    wavefronts = [found for psf in psfs.values() if (found := given(psf)).zernike]
    _write(files, picture, pupils, list(map(wavefront_panel, wavefronts)), mark)
    return metadata, files, [picture, *pupils]


def _fitted_to_beads(setup: Setup) -> Setup:
    if not all(map(asks_for_fit, setup.channels)):
        raise RefocalError(
            "--fit: needs a computed microscope, such as widefield, with `aberrations: auto`. "
            "Give its name and its optics with --set, or in a recipe."
        )
    channels = tuple(replace(each, open_terms=BEAD_TERMS) for each in setup.channels)
    # The other direction explains beads just as well, with astigmatism and spherical aberration of
    # the opposite sign. A search would choose by the latter, and spoil the file for specimens.
    directed = replace(
        setup.acquisition, z_direction=setup.acquisition.z_direction or "into-sample"
    )
    setup = replace(setup, channels=channels, acquisition=directed)
    setup = estimate_model(setup, Resources(setup.recipe.memory_gb))
    if not all(each.wavefront_fit for each in setup.channels):
        raise RefocalError(
            f"--fit: {setup.recording.path} is too small or too coarsely sampled to show a pupil. "
            "Record the beads through focus, at about the Nyquist spacing."
        )
    return setup


def _pupil_files(psfs: dict[int, PsfModel], picture: Path) -> dict[Path, str]:
    """Each channel's file of aberrations, and its text."""
    files = {}
    for index, psf in psfs.items():
        assert isinstance(psf, AberratedPsf)
        name = f"{picture.stem}{f'-channel-{index}' * (len(psfs) > 1)}-aberrations.yaml"
        keys = {key: value for key, value in plain(psf.lens_aberrations).items() if value}
        files[picture.with_name(name)] = format_yaml({"aberrations": keys})
    return files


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


def views_of(
    psf: PsfModel,
    operator: Operator[Any],
    acquisition: Acquisition | None,
    depths_um: Sequence[float],
    device: DeviceName,
) -> list[PsfView]:
    if isinstance(psf, StackPsf) and (views := stack_views(psf, acquisition, depths_um)):
        return views
    if depths_um:
        raise RefocalError("--depth-um: only a focal stack takes it. Set the operator's planes.")
    if views := operator.psf_views(psf, acquisition, select_device(device)):
        return views
    raise RefocalError(f"operator: {operator.name} has no view of a {psf.name} microscope's PSF.")


def _of_channel(view: PsfView, index: int) -> PsfView:
    title = f"{view.title}, channel {index}"
    return replace(view, name=f"channel-{index}-{view.name}", title=title)


def _check(
    stacks: list[Path],
    picture: Path,
    pupils: list[Path],
    inputs: Inputs,
    mark: str,
    overwrite: bool,
) -> None:
    remedy = "Choose another name with --set output=NAME."
    inputs.protect((*stacks, picture, *pupils), "command", remedy)
    for path in stacks:
        check_output(path, overwrite)
    marks = {path: read_mark(path) for path in stacks}
    marks[picture] = _picture_mark(picture)
    # Version 0.1.0 marked nothing. Its files are known by their names, and by coming together.
    is_old = "psf" in picture.name and set(marks.values()) == {""}
    marks |= {path: text_mark(path) for path in pupils}
    if not overwrite:
        check_own(marks, lambda path: is_old or marks[path] == mark, "`psf`, for this source,")


def _picture_mark(path: Path) -> str | None:
    from PIL import Image

    with suppress(OSError), Image.open(path) as picture:
        return str(picture.info.get("refocal", ""))
    return None


def _write(
    views: dict[Path, PsfView],
    picture: Path,
    pupils: dict[Path, str],
    wavefronts: list[Panel],
    mark: str,
) -> None:
    from PIL.PngImagePlugin import PngInfo

    text = PngInfo()
    text.add_text("refocal", mark)
    panels = list(map(_panel, views.values()))
    starts = range(0, len(panels), PANELS_IN_A_ROW)
    rows = [panels[start : start + PANELS_IN_A_ROW] for start in starts]
    drawn = draw_panels([*rows, wavefronts] if wavefronts else rows)
    with atomic_writes({path.name: path for path in (picture, *views, *pupils)}) as folder:
        for path, keys in pupils.items():
            (folder / path.name).write_text(f"# {mark}\n{keys}", "utf-8")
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
