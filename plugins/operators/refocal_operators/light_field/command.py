"""`refocal calibrate`."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import refocal
from refocal import Floats, LightFieldPsf, OverwriteOption, RefocalError, SetOption
from refocal_operators.light_field.calibration import GridFit, find_grid
from refocal_operators.light_field.frames import LensletKeys, read_plane
from refocal_operators.light_field.rectify import Rectifier

PATCH_LENSLETS, PATCH_PIXELS, GAP_PIXELS = 5, 300, 8
PICTURE_SIZE = (3 * PATCH_PIXELS + 2 * GAP_PIXELS,) * 2
MARK = (255, 96, 0)
FRAME_KEY = "refocal frame"
"""The key of the PNG text that names the frame that a picture shows."""


def calibrate(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FRAME|RECIPE",
            help="A raw frame, best an evenly lit one; or a recipe, for its operator.white or "
            "else its input.",
        ),
    ],
    overrides: SetOption = None,
    dark: Annotated[Path | None, typer.Option(help="A dark frame to subtract first.")] = None,
    picture: Annotated[
        Path | None, typer.Option(help="By default, FRAME.lenslets.png in the working directory.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find the lenslet grid in a light-field frame, and draw the fit."""
    path, is_white, disc = Path(source), False, None
    if path.suffix.lower() in (".yaml", ".yml"):
        path, is_white, disc = _named_by(refocal.load_recipe(source, overrides or ()))
    frame = read_plane(path, first_only=not is_white)
    if dark:
        level = read_plane(dark)
        if level.shape != frame.shape:
            raise RefocalError(f"--dark: {dark} differs in size from {path}. Give its own.")
        frame = frame - level
    picture = picture or Path(f"{path.stem}.lenslets.png")
    is_input = any(refocal.is_same_file(picture, each) for each in (path, dark or path))
    if is_input or picture.suffix.lower() != ".png":
        raise RefocalError(f"--picture: {picture} has to be a .png file that is not an input.")
    if os.path.lexists(picture) and not (overwrite or _is_picture_of(picture, path)):
        raise RefocalError(
            f"--picture: {picture} exists, and is read-only or no earlier picture of {path}. "
            "Choose another name, or give --overwrite to replace it."
        )
    fit = find_grid(frame, str(path), is_white=is_white, disc=disc)
    with refocal.atomic_write(picture) as draft:
        _draw(frame, fit, draft, path)

    grid, rectifier = fit.lenslets, Rectifier(fit.lenslets, frame.shape)
    metadata = {
        "pitch y, x": "{:.3f}, {:.3f} pixels".format(*grid.pitch_px),
        "rotation": f"{grid.rotation_deg:.3f} degrees",
        "scatter about the grid": f"{fit.scatter_px:.2f} pixels",
        "whole lenslets": "{} x {}".format(*np.floor_divide(rectifier.shape, grid.pixels)),
    }
    refocal.table(f"Lenslet grid of {path}", metadata.items())
    refocal.say("To keep this grid, add to the recipe's operator:\n  lenslets:")
    for key, value in grid.model_dump(mode="json").items():
        refocal.say(f"    {key}: {value}")
    refocal.say(f"\nWrote {picture}")


def _is_picture_of(picture: Path, frame: Path) -> bool:
    """Whether a picture is of this frame, which may have moved. Version 0.1.0 named none."""
    from PIL import Image

    with suppress(OSError), Image.open(picture) as drawing:
        shown = Path(drawing.info.get(FRAME_KEY, frame))
        is_same = refocal.is_same_file(shown, frame) if shown.exists() else shown.name == frame.name
        is_alike = (drawing.size, drawing.mode) == (PICTURE_SIZE, "RGB")
        return is_same and is_alike and bool(picture.stat().st_mode & stat.S_IWUSR)
    return False


def _named_by(recipe: refocal.Recipe) -> tuple[Path, bool, float]:
    """The frame, whether it is a white one, and the diameter of the discs."""
    psf = recipe.channel(0).microscope.build()
    operator = recipe.build_operator(psf)
    if not (isinstance(psf, LightFieldPsf) and isinstance(operator, LensletKeys)):
        raise RefocalError("microscope: only a light-field one has lenslets to calibrate.")
    path = operator.white or recipe.input.path
    if not isinstance(path, Path):
        raise RefocalError("input.path: missing. Give it, or operator.white.")
    return path, operator.white is not None, psf.pupil_lenslets


def _draw(frame: Floats, fit: GridFit, path: Path, source: Path) -> None:
    """The frame's corners, edges and middle, each with the fitted borders and centres."""
    from PIL import Image, ImageDraw, PngImagePlugin

    rectifier = Rectifier(fit.lenslets, frame.shape)
    pixels, side = rectifier.pixels, min(PATCH_LENSLETS * rectifier.pixels, *frame.shape)
    rows, columns = (size // pixels + 1 for size in rectifier.shape)
    corners = np.array(rectifier.raw_position(*np.indices((rows, columns)) * pixels - 0.5))
    step = PATCH_PIXELS + GAP_PIXELS
    drawing = Image.new("RGB", PICTURE_SIZE, "white")
    for row, column in np.ndindex(3, 3):
        top, left = np.multiply((row, column), np.subtract(frame.shape, side)) // 2
        part = frame[top : top + side, left : left + side]
        grey = np.sqrt((part - part.min()) / (np.ptp(part) or 1))
        patch = Image.fromarray((255 * grey).astype(np.uint8)).convert("RGB")
        patch = patch.resize((PATCH_PIXELS,) * 2, Image.Resampling.NEAREST)
        points = (corners[::-1].T - (left, top) + 0.5) * PATCH_PIXELS / side
        pen = ImageDraw.Draw(patch)
        for line in (*points, *points.swapaxes(0, 1)):
            pen.line([*line[0], *line[-1]], MARK)
        centres = ((points[1:, 1:] + points[:-1, :-1]) / 2).reshape(-1, 2)
        for x, y in centres[np.all((centres > 0) & (centres < PATCH_PIXELS), axis=1)]:
            pen.ellipse([x - 2, y - 2, x + 2, y + 2], MARK)
        drawing.paste(patch, (column * step, row * step))
    text = PngImagePlugin.PngInfo()
    text.add_text(FRAME_KEY, os.fsencode(source.resolve()).decode(errors="replace"))
    drawing.save(path, pnginfo=text)
