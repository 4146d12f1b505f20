"""Volumes as xy and xz views at true aspect. Pillow draws them: matplotlib is slow to import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from refocal.arrays.cpu import cpu

WIDTH, XY_HEIGHT, XZ_HEIGHT = 480, 560, 360
"""The largest size of a view, in pixels."""
GAP, LINE = 14, 22
WHITE_PERCENTILE = 99.9
PAPER, INK, FAINT = 32, 240, 165


class Projections:
    """Maximum projections along z (`xy`) and along y (`xz`), accumulated plane by plane."""

    def __init__(self, plane_shape: Sequence[int]) -> None:
        self.xy = np.full(plane_shape, -np.inf, np.float32)
        self._rows: list[NDArray[Any]] = []

    @classmethod
    def of(cls, volume: NDArray[Any]) -> Projections:
        projections = cls(volume.shape[1:])
        for plane in volume:
            projections.add(plane)
        return projections

    def add(self, plane: NDArray[Any]) -> None:
        def strip(rows: slice) -> Any:
            np.fmax(self.xy[rows], plane[rows], out=self.xy[rows])
            return np.fmax.reduce(plane[rows])

        strips = cpu().spans(*plane.shape)
        is_small = len(strips) == 1
        self._rows.append(strip(*strips) if is_small else np.fmax.reduce(cpu().each(strip, strips)))

    @property
    def xz(self) -> NDArray[np.float32]:
        return np.array(self._rows, np.float32)

    @cached_property
    def clearest(self) -> tuple[int, int]:
        """The plane and the row that have the most contrast, once all planes are added."""
        views = (np.where(np.isfinite(view), view, 0) for view in (self.xz, self.xy))
        z, y = (int(view.var(axis=1, dtype=float).argmax()) for view in views)
        return z, y


@dataclass
class Slices:
    """A volume's plane `z` (`xy`), and the row `y` of all its planes (`xz`)."""

    xy: NDArray[np.float32]
    xz: NDArray[np.float32]
    z: int
    y: int


@dataclass(frozen=True)
class Panel:
    title: str
    views: Projections | Slices
    voxel_um: Sequence[float]
    """Where z is negative the planes are drawn in reverse, so that depth always runs down."""
    is_faint: bool = False
    """Draws square roots from 0 to the peak, which shows a point's haze beside its core."""
    levels: tuple[float, float] | None = None
    """The values drawn as black and white, for panels that share a grey scale."""
    unit: str = "counts"
    has_scale: bool = True


def draw_panels(rows: Sequence[Sequence[Panel]]) -> Image.Image:
    """A table of panels. Those in a row share one scale; each has its own linear grey levels."""
    scaled = [(panel, _pixels_per_um(panels)) for panels in rows for panel in panels]
    drawn = iter(cpu().each(lambda pair: _panel(*pair), scaled))
    strips = [_joined([next(drawn) for _ in panels], across=True) for panels in rows]
    return _joined(strips, across=False, rim=GAP)


def _pixels_per_um(panels: Sequence[Panel]) -> float:
    extents = np.max([_extent_um(panel) for panel in panels], axis=0)
    return float(np.min(np.divide((XZ_HEIGHT, XY_HEIGHT, WIDTH), extents)))


def _extent_um(panel: Panel) -> NDArray[np.floating]:
    shape = (len(panel.views.xz), *panel.views.xy.shape)
    return np.asarray(np.abs(np.multiply(shape, panel.voxel_um)), float)


def _panel(panel: Panel, pixels_per_um: float) -> Image.Image:
    depth, height, width = (max(round(um * pixels_per_um), 1) for um in _extent_um(panel))
    views = panel.views
    xy, xz = views.xy, views.xz[:: -1 if panel.voxel_um[0] < 0 else 1]
    levels = panel.levels or grey_levels(views)
    caption = f"black {levels[0]:.4g}, white {levels[1]:.4g} {panel.unit}"
    across, down = "brightest along z", "brightest along y"
    resampling = Image.Resampling.BILINEAR
    if isinstance(views, Slices):
        resampling = Image.Resampling.BOX  # Interpolation would hide grain.
        across, down = f"plane {views.z}", f"row {views.y}"
    if panel.is_faint:
        xy, xz = (np.sqrt(np.maximum(view, 0)) for view in (xy, xz))
        levels, caption = (0.0, float(xy.max())), "square root of the light"
    parts = [_text(panel.title, INK)] if panel.title else []
    if len(xy) > 1 or len(xz) == 1:
        parts += [_text(f"xy, {across}" if len(xz) > 1 else "xy", FAINT)]
        parts += [_view(xy, levels, (width, height), resampling)]
    if len(xz) > 1:
        parts += [_text(f"xz, {down}; depth runs down", FAINT)]
        parts += [_view(xz, levels, (width, depth), resampling)]
    parts += [_scale_bar(width, pixels_per_um)] * panel.has_scale
    parts += [_text(caption, FAINT)]
    return _joined(parts, across=False, gap=2)


def grey_levels(views: Projections | Slices) -> tuple[float, float]:
    view = views.xz if len(views.xy) == 1 else views.xy
    finite = view[np.isfinite(view)]
    if not finite.size:
        return 0.0, 0.0
    black, peak = float(finite.min()), float(finite.max())
    white = float(np.percentile(finite, WHITE_PERCENTILE, overwrite_input=True))
    black = black if abs(black) > 1e-4 * white else 0.0
    # A few beads in a dark field lie above any percentile.
    return black, max(white, black + (peak - black) / 10)


def _view(
    view: NDArray[Any],
    levels: tuple[float, float],
    size: tuple[int, int],
    resampling: Image.Resampling,
) -> Image.Image:
    black, white = levels
    grey = np.where(np.isnan(view), np.float32(0), view)
    grey -= black
    grey /= white - black or 1
    grey.clip(0, 1, out=grey)
    grey *= 255
    return Image.fromarray(grey.astype(np.uint8)).resize(size, resampling)


def _scale_bar(width: int, pixels_per_um: float) -> Image.Image:
    longest = max(width, WIDTH // 4) / 3 / pixels_per_um
    decade = 10.0 ** math.floor(math.log10(longest))
    length_um = max([decade, *(step * decade for step in (2, 5) if step * decade <= longest)])
    bar = Image.new("L", (round(length_um * pixels_per_um), LINE), PAPER)
    bar.paste(INK, (0, LINE // 2 - 1, bar.width, LINE // 2 + 3))
    return _joined([bar, _text(f"{length_um:g} um", INK)], across=True, gap=6)


def _text(text: str, grey: int) -> Image.Image:
    line = "".join(filter(str.isprintable, text[:60]))
    image = Image.new("L", (math.ceil(_font().getlength(line)), LINE), PAPER)
    ImageDraw.Draw(image).text((0, 3), line, grey, _font())
    return image


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(14)


def _joined(
    images: Sequence[Image.Image], across: bool, gap: int = GAP, rim: int = 0
) -> Image.Image:
    along = 0 if across else 1
    size = [max(image.size[axis] for image in images) for axis in (0, 1)]
    size[along] = sum(image.size[along] + gap for image in images) - gap
    sheet = Image.new("L", (size[0] + 2 * rim, size[1] + 2 * rim), PAPER)
    corner = [rim, rim]
    for image in images:
        sheet.paste(image, (corner[0], corner[1]))
        corner[along] += image.size[along] + gap
    return sheet
