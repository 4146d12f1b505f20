"""Trial restorations, for a specimen with no spots or a PSF that widens but stays symmetric.

A filter cannot tell a wide PSF from a smooth specimen. But no specimen has negative light, so a
PSF that is too wide fails to fit the sharpest features, while one that is too narrow still does.
"""

from collections import deque
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from refocal.arrays.device import Device
from refocal.model.geometry import Acquisition
from refocal.model.operator import Measurement, Operator
from refocal.model.problem import Problem
from refocal.model.psf import PsfModel
from refocal.recipe.sections import Recipe

ITERATIONS, WITHOUT_HEAD_START = 28, 70
HELD_OUT = 0.15
"""Share of the pixels that judge a trial and take no part in it: a narrow PSF fits noise too."""
SLIGHTLY, CLEARLY = 0.997, 0.99
"""What a move has to lower their deviance by. A wide PSF gains a little just by smoothing."""
KNEE = 0.2
"""Once a move gains under this share of the best one's gain, it only speeds up convergence."""
SHALLOWER = 0.15, 0.3, 0.5, 0.75, 1.0
"""Moves towards the coverslip, as shares of the gap between it and the specimen."""
DEEPER = 0.2, 0.5, 1.0
"""Moves away from it, as shares of the specimen's middle focus."""
LEAST_MOVE_UM = 0.5


def refined(
    operator: Operator[Any],
    psf: PsfModel,
    found: Acquisition,
    lit_um: tuple[float, float],
    column: Measurement,
    may_turn: bool,
    device: Device,
) -> tuple[Acquisition, bool]:
    """A first guess, moved to fit a column of the stack, and whether it fits as well turned."""
    solver = Recipe().build_solver()
    top, middle = lit_um
    held = np.random.default_rng(0).random(column.data.shape) < HELD_OUT

    def misfit(acquisition: Acquisition) -> float:
        imaging = operator.imaging(psf, acquisition, operator.grid(psf, acquisition), device)
        problem = Problem.of(imaging, replace(column, weights=column.weights * ~held))
        unseen = problem.weighted(device.array(column.weights * held))
        steps = solver.steps(problem)
        count = ITERATIONS if next(steps).provisional else WITHOUT_HEAD_START
        (last,) = deque(islice(steps, count - 1), maxlen=1)
        return float(device.host(unseen.deviance(imaging.project(last.estimate))).item())

    def descent(start: Acquisition, gap_um: float, middle_um: float) -> tuple[float, float]:
        """How far to move a specimen with this gap above it, and the misfit there."""
        distance, least, steepest = 0.0, misfit(start), 0.0
        shallower = [-share * gap_um for share in SHALLOWER if share * gap_um > LEAST_MOVE_UM]
        deeper = [share * middle_um for share in DEEPER]
        for way, gain in (shallower, SLIGHTLY), (deeper, CLEARLY):
            for further in way if distance == 0 else ():
                value = misfit(_moved(start, further))
                steepest = max(steepest, least - value)
                if value > gain * least or least - value < KNEE * steepest:
                    break
                distance, least = further, value
        return distance, least

    distance, least = descent(found, top, middle)
    best = _moved(found, distance)
    if not may_turn:
        return best, False
    # Turned about the specimen's middle, its far side faces the coverslip, at an unknown gap.
    turned = replace(
        _moved(best, 2 * (middle - found.focus_um[0].item())),
        z_direction="toward-coverslip" if best.z_sign > 0 else "into-sample",
    )
    further, value = descent(turned, middle + distance, middle + distance)
    if value < CLEARLY * least:
        return _moved(turned, further), False
    return best, least > CLEARLY * value


def _moved(acquisition: Acquisition, distance_um: float) -> Acquisition:
    first = acquisition.focus_um[0].item()
    return replace(acquisition, first_focus_um=round(first + distance_um, 2))
