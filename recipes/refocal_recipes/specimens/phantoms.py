"""Lifelike specimens, made of point emitters that lie off every grid."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from refocal import Canvas, Floats, Length, Position, Specimen, View

EMITTERS_PER_PIXEL = 3
"""Emitters per pixel along a line or across a surface: enough to look continuous."""
MAX_SURFACE_EMITTERS = 2_000_000
OVERHANG = 0.15
"""How far the cell runs past each side of the field, as a share of its width."""


class Cell(Specimen):
    """Filaments, hollow vesicles and spots that run out of the field on every side."""

    name = "cell"
    depths_um: tuple[Position, Position] | None = Field(
        None, description="Its top and bottom. Default: the middle 80% of the depths in view."
    )
    filaments: int = Field(30, ge=0, le=2000, description="The number of filaments.")
    shells: int = Field(14, ge=0, le=2000, description="The number of vesicles.")
    spots: int = Field(120, ge=0, le=1_000_000, description="The number of points.")

    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        overhang = view.size_um * (-0.1, OVERHANG, OVERHANG)
        low, high = view.low_um - overhang, view.high_um + overhang
        if self.depths_um:
            low[0], high[0] = sorted(self.depths_um)
        for positions, each in self._parts(low, high, view, random):
            canvas.add_points(positions[positions[:, 0] >= view.shallowest_um], each)

    def _parts(
        self, low: Floats, high: Floats, view: View, random: np.random.Generator
    ) -> Iterator[tuple[Floats, float]]:
        """Emitters and the dye in each, such that all parts look about equally bright."""
        width, step = float(view.size_um[1:].max()), view.pixel_um / EMITTERS_PER_PIXEL
        for _ in range(self.filaments):
            points = random.uniform(low, high) + _filament(1.2 * width, step, random)
            inside = ((points >= low) & (points <= high)).all(axis=1)
            yield points[inside], random.uniform(0.6, 1.4) / EMITTERS_PER_PIXEL
        for _ in range(self.shells):
            radius = min(random.uniform(0.04, 0.1) * width, float(high[0] - low[0]) / 2)
            centre = low + (radius, 0, 0) + random.random(3) * (high - low - (2 * radius, 0, 0))
            wall, area = _surface(radius, step)
            yield centre + wall, random.uniform(0.15, 0.3) * area / view.pixel_um**2
        yield random.uniform(low, high, (self.spots, 3)), 3.0


class Pollen(Specimen):
    """A grain with a spiked wall around three chambers (after Broxton et al., Fig. 8)."""

    name = "pollen"
    diameter_um: Length | None = Field(
        None, description="The diameter across the tips of the spikes. Default: 80% of the view."
    )
    depth_um: Position | None = Field(
        None, description="The depth of its centre. Default: mid-volume."
    )
    spikes: int = Field(40, ge=0, le=1000, description="The number of spikes.")

    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        tip = (self.diameter_um or 0.8 * float(view.size_um.min())) / 2
        depth = view.middle_depth_um if self.depth_um is None else self.depth_um
        centre = view.axis_um + np.array([depth, 0, 0])
        step = view.pixel_um / EMITTERS_PER_PIXEL
        wall, area = _surface(0.72 * tip, step)
        canvas.add_points(centre + wall, area)
        chamber, area = _surface(0.24 * tip, step)
        for angle in 0.4, 2.5, 4.6:
            offset = 0.36 * tip * np.array([0.5 * np.sin(angle), np.cos(angle), np.sin(angle)])
            canvas.add_points(centre + offset + chamber, 1.5 * area)
        along = np.linspace(0.72, 1, 200)[:, None]
        taper = np.linspace(1.5, 0.5, 200) * (0.3 * tip) ** 2 / 200
        turn = np.linalg.qr(random.normal(size=(3, 3))).Q
        for direction in _directions(self.spikes) @ turn:
            spread = random.normal(size=(200, 3)) * 0.06 * (1 - along)
            canvas.add_points(centre + tip * (along * direction + spread), taper)


def _filament(length: float, step: float, random: np.random.Generator) -> Floats:
    """A gently bending, mostly level line through the origin."""
    along = np.linspace(0, 1, max(round(length / step), 2))
    heading, tilt = (np.polyval(random.normal(0, bend, 3), 2 * along - 1) for bend in (0.7, 0.25))
    heading += random.uniform(0, np.pi)
    level = np.cos(tilt)
    strides = np.stack([np.sin(tilt), level * np.sin(heading), level * np.cos(heading)], axis=1)
    points: Floats = np.cumsum(step * strides, axis=0)
    return points - points[[len(points) // 2]]


def _surface(radius: float, step: float) -> tuple[Floats, float]:
    """Points about `step` apart on a sphere, and the area that each stands for."""
    area = 4 * np.pi * radius**2
    count = int(np.clip(area / step**2, 1, MAX_SURFACE_EMITTERS))
    return radius * _directions(count), area / count


def _directions(count: int) -> Floats:
    """Evenly spread unit vectors, on a golden-angle spiral."""
    index = np.arange(count) + 0.5
    z, angle = 1 - 2 * index / max(count, 1), np.pi * (1 + 5**0.5) * index
    ring = np.sqrt(1 - z**2)
    return np.stack([z, ring * np.sin(angle), ring * np.cos(angle)], axis=1)
