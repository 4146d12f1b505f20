"""Trial restorations, for a PSF that widens with depth but stays nearly symmetric.

A filter cannot tell such a PSF from a smooth specimen. But no specimen has negative light, so a
PSF that is too wide fails to fit the sharpest features, while one that is too narrow still does.
"""

from collections import deque
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from refocal.arrays.device import Device
from refocal.contracts.geometry import Acquisition
from refocal.contracts.operator import Measurement, Operator
from refocal.contracts.problem import Problem
from refocal.contracts.psf import PsfModel
from refocal.recipe.sections import Recipe

ITERATIONS = 28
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
) -> Acquisition:
    """Moves a first guess for as long as that improves the fit to a column of the stack."""
    solver = Recipe().build_solver()
    top, middle = lit_um
    held = np.random.default_rng(0).random(column.data.shape) < HELD_OUT

    def misfit(acquisition: Acquisition) -> float:
        imaging = operator.imaging(psf, acquisition, operator.grid(psf, acquisition), device)
        problem = Problem.of(imaging, replace(column, weights=column.weights * ~held))
        unseen = problem.weighted(device.array(column.weights * held))
        (last,) = deque(islice(solver.steps(problem), ITERATIONS), maxlen=1)
        return float(device.host(unseen.deviance(imaging.project(last.estimate))).item())

    def moved(distance_um: float) -> Acquisition:
        return replace(found, first_focus_um=round(found.focus_um[0].item() + distance_um, 2))

    distance, least, steepest = 0.0, misfit(found), 0.0
    shallower = [-share * top for share in SHALLOWER if share * top > LEAST_MOVE_UM]
    for way, gain in (shallower, SLIGHTLY), ([share * middle for share in DEEPER], CLEARLY):
        for further in way if distance == 0 else ():
            value = misfit(moved(further))
            steepest = max(steepest, least - value)
            if value > gain * least or least - value < KNEE * steepest:
                break
            distance, least = further, value

    best = moved(distance)
    if not may_turn:
        return best
    turned = replace(
        best,
        first_focus_um=round(2 * (middle + distance) - best.focus_um[0].item(), 2),
        z_direction="toward-coverslip" if best.z_sign > 0 else "into-sample",
    )
    return turned if misfit(turned) < CLEARLY * least else best
