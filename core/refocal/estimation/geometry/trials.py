"""Trial restorations, for a specimen with no spots or a PSF that widens but stays symmetric.

A filter cannot tell a wide PSF from a smooth specimen. But no specimen has negative light, so a
PSF that is too wide fails to fit the sharpest features, while one that is too narrow still does.
"""

from dataclasses import replace
from typing import Any

from refocal.arrays.device import Device
from refocal.estimation.samples import trial_problem, trial_solver
from refocal.model.geometry import Acquisition
from refocal.model.measurement import Measurement
from refocal.model.operator import Operator
from refocal.model.parameter import Parameter
from refocal.model.problem import Problem
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.solving.fitter import fit

SLIGHT_GAIN, CLEAR_GAIN = 0.003, 0.01
"""The share of the loss that a shallower, and a deeper, move has to gain. A wide PSF gains a little
just by smoothing."""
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
    solver, (top, middle) = trial_solver(), lit_um

    def descent(start: Acquisition, gap_um: float, middle_um: float) -> tuple[float, float]:
        """How far to move a specimen with this gap above it, and the loss there."""

        def model(distance_um: float) -> tuple[Problem, Solver]:
            return trial_problem(operator, psf, _moved(start, distance_um), column, device), solver

        shallower = [-share * gap_um for share in SHALLOWER if share * gap_um > LEAST_MOVE_UM]
        moves = *reversed(shallower), 0.0, *(share * middle_um for share in DEEPER)
        gains = SLIGHT_GAIN, CLEAR_GAIN
        offset = Parameter(
            moves, len(shallower), refinements=0, least_gains=gains, knee=KNEE, rounded=float
        )
        return fit(offset, model)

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
    if value < (1 - CLEAR_GAIN) * least:
        return _moved(turned, further), False
    return best, least > (1 - CLEAR_GAIN) * value


def _moved(acquisition: Acquisition, distance_um: float) -> Acquisition:
    first = acquisition.focus_um[0].item()
    return replace(acquisition, first_focus_um=round(first + distance_um, 2))
