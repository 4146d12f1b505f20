"""A first plane that was exposed while the stage was still on its way to the start."""

import numpy as np

from refocal.camera.noise import Raw

PLANES = 4
"""How many of a stack's first planes tell."""
CELL_PIXELS = 8
"""The side of the squares that are compared. In them, noise and a scan's step matter little."""
JUMP, LEAST_MISSING = 10, 0.25
"""The power that the first plane lacks: over that of later changes, and over the second's own."""


def is_flyback(planes: Raw) -> bool:
    """Whether the first of these planes lacks much of the light that the next ones all show."""
    rows, columns = (size // CELL_PIXELS for size in planes.shape[1:])
    if len(planes) < PLANES or rows * columns < 2:
        return False
    whole = planes[:PLANES, : rows * CELL_PIXELS, : columns * CELL_PIXELS]
    cells = whole.reshape(PLANES, rows, CELL_PIXELS, columns, CELL_PIXELS).mean((2, 4), float)
    # By brightness, not by place: a stage that has just arrived still swings to and fro.
    cells = np.sort(cells.reshape(PLANES, -1))
    missing = np.sum(np.maximum(cells[1] - cells[0], 0) ** 2)
    change = np.sum(np.diff(cells[1:], axis=0) ** 2, axis=1).max()
    light = np.sum((cells[1] - cells.min()) ** 2)
    return bool(missing > max(JUMP * change, LEAST_MISSING * light))
