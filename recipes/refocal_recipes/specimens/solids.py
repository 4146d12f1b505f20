"""Specimens of simple geometry."""

from typing import Annotated

import numpy as np
from pydantic import Field

from refocal import Axis, Canvas, Floats, Length, Position, Specimen, View

MAX_OBJECTS = 10_000
Centres = Annotated[
    tuple[tuple[Position, Position, Position], ...],
    Field(
        min_length=1,
        max_length=MAX_OBJECTS,
        description="Each centre: its depth, then y and x from the middle of the field.",
    ),
]
Diameter = Annotated[Length, Field(description="The outer diameter.")]
Wall = Annotated[Length | None, Field(description="Makes each a hollow shell, this thick.")]


class Spheres(Specimen):
    """Evenly stained spheres or shells, where you put them."""

    name = "spheres"
    centres_um: Centres
    diameter_um: Diameter
    wall_um: Wall = None

    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        centres = view.axis_um + np.array(self.centres_um)
        _draw_spheres(canvas, centres, self.diameter_um, self.wall_um)


class ThreeSpheres(Spheres):
    """Three small spheres, one above the other (Preza and Conchello, Fig. 1)."""

    name = "three-spheres"
    centres_um: Centres = ((0.225, 0, 0), (1.125, 0, 0), (2.025, 0, 0))
    diameter_um: Diameter = 0.45


class LargeBead(Spheres):
    """A 4 um bead that touches the coverslip (Preza and Conchello, Fig. 2)."""

    name = "large-bead"
    centres_um: Centres = ((2, 0, 0),)
    diameter_um: Diameter = 4


class Annulus(Spheres):
    """A shell, or a ring in a stack of one row (Preza and Conchello, Fig. 3)."""

    name = "annulus"
    centres_um: Centres = ((1.2, 0, 0),)
    diameter_um: Diameter = 2.4
    wall_um: Wall = 0.6


class TwoDiscs(Spheres):
    """Two small spheres, or discs in a stack of one row (Preza and Conchello, Fig. 6)."""

    name = "two-discs"
    centres_um: Centres = ((0.18, 0, 0), (1.04, 0, 0))
    diameter_um: Diameter = 0.36


class Beads(Specimen):
    """Equal beads, scattered through the field of view."""

    name = "beads"
    count: int = Field(20, ge=1, le=MAX_OBJECTS, description="The number of beads.")
    diameter_um: Diameter = 0.2

    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        centres = view.low_um + view.size_um * random.uniform(0.1, 0.9, (self.count, 3))
        _draw_spheres(canvas, centres, self.diameter_um, None)


class Usaf(Specimen):
    """Bright bars of a USAF 1951 target, in one plane, with a column for each group."""

    name = "usaf"
    depth_um: Position | None = Field(None, description="Its depth. Default: mid-volume.")
    groups: tuple[Annotated[int, Field(ge=-2, le=13)], ...] = Field(
        (7, 8, 9),
        min_length=1,
        max_length=16,
        description="The groups, left to right. Group g starts at 2^g line pairs per millimetre.",
    )

    def patches(self) -> list[tuple[float, float, float]]:
        """Each element's period, and the y and x of its corner from the middle of the field.

        Three upright bars fill a square of 2.5 periods there; three level ones fill another,
        3.5 periods to its right.
        """
        patches, left = [], 0.0
        for group in self.groups:
            periods = 1000 / 2 ** (group + np.arange(6) / 6)
            tops = 3.5 * (np.cumsum(periods) - periods) - (3.5 * periods.sum() - periods[-1]) / 2
            patches += [(period, top, left) for period, top in zip(periods, tops, strict=True)]
            left += 7 * periods[0]
        middle = (left - periods[0]) / 2
        return [(float(period), float(top), float(left - middle)) for period, top, left in patches]

    def draw(self, canvas: Canvas, view: View, random: np.random.Generator) -> None:
        depth = view.middle_depth_um if self.depth_um is None else self.depth_um
        film = Axis.even(depth, 1e-3, 1)
        for period, top, left in self.patches():
            y, x = view.axis_um[1:] + (top, left) + period / 4
            upright = np.tile([1.0, 0, 1, 0, 1], (1, 5, 1)) * (period / 2) ** 2
            rows = Axis.even(y, period / 2, 5)
            for bars, start in (upright, x), (upright.mT, x + 3.5 * period):
                canvas.add_cells(bars, [film, rows, Axis.even(start, period / 2, 5)])


def _draw_spheres(canvas: Canvas, centres: Floats, diameter: float, wall: float | None) -> None:
    voxels = [float(axis.sizes.min()) for axis in canvas.axes]
    count = int(np.clip(4 * diameter / min(voxels), 8, 160)) + 2
    step = diameter / (count - 2)
    offsets = step * (np.arange(count, dtype=np.float32) - (count - 1) / 2)
    radius = np.sqrt(sum(np.ix_(offsets**2, offsets**2, offsets**2)))
    amounts = np.clip((diameter / 2 - radius) / step + 0.5, 0, 1)
    if wall is not None and wall < diameter / 2:
        amounts -= np.clip((diameter / 2 - wall - radius) / step + 0.5, 0, 1)
    amounts *= step**3
    if diameter < 2 * max(voxels):
        # Sharing by overlap would move so small a sphere to the centre of its voxel.
        points = offsets[np.argwhere(amounts > 0)]
        for centre in centres:
            canvas.add_points(centre + points, amounts[amounts > 0])
    else:
        for centre in centres:
            canvas.add_cells(amounts, [Axis.even(at + offsets[0], step, count) for at in centre])
