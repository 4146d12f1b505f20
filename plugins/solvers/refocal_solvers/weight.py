"""Choosing a prior's weight: short trials on a sample of the data, judged by held-out pixels."""

import math
from functools import cache

from refocal import Prior, Problem, ValidationSplit
from refocal_solvers.map_state import MapState

HELD_OUT_STRIDE = 6
"""Trials are thrown away, so they can spare many pixels. Fewer could not tell weights apart."""
TRIAL_ITERATIONS = 60
"""With fewer, a heavy weight wins by clearing the head start's noise sooner."""
HANDICAP = 10
"""A heavier weight converges later, so it has only to match a lighter one this much earlier."""
TIE = 5e-4
"""A heavier weight that loses by less than this share is still preferred."""
CAUTION = 1.25
"""The weight is raised by this factor, since the blur hides some noise from a prediction."""
FIRST_SHARE = 0.05
"""Only sets where the search starts."""
RUNG = 3.0
"""From one weight that is tried to the next."""
MOST_RUNGS = 7
"""Either way from the first."""


def best_weight(window: Problem, prior: Prior) -> float:
    """The weight at which more of it starts to predict the held-out pixels worse."""
    held_out = ValidationSplit(window, seed=0, stride=HELD_OUT_STRIDE)
    state = MapState(held_out.rest, prior)
    xp = state.device.xp
    seen = float(xp.max(held_out.rest.sensitivity))
    first = FIRST_SHARE * math.sqrt(seen) / max(state.penalising.stiffness, 1)
    if not held_out:
        return _rounded(first)
    remaining = TRIAL_ITERATIONS - sum(1 for _ in state.sharp_steps())
    start, age = xp.asarray(state.estimate, copy=True), xp.asarray(state.age, copy=True)

    @cache
    def trial(rung: int) -> tuple[float, float]:
        """The loss a little before the end, and at it."""
        state.estimate[...] = state.point[...] = start
        state.age = age
        losses = []
        for left in reversed(range(remaining)):
            step = state.penalised_step(first * RUNG**rung)
            if left in (HANDICAP, 0):
                losses.append(held_out.loss(step.prediction))
        return losses[0], losses[1]

    def harm(rung: int) -> float:
        """Of going up from this rung to the next."""
        return math.log(trial(rung + 1)[1] / max(trial(rung))) - TIE

    way = -1 if harm(0) > 0 else 1
    for rung in range(0, way * MOST_RUNGS, way):
        here, there = harm(rung), harm(rung + way)
        if (here > 0) != (there > 0):
            return _rounded(CAUTION * first * RUNG ** (rung + 0.5 + way * here / (here - there)))
    # No weight was too heavy, as in an empty frame, or none light enough, as without noise.
    return _rounded(first * RUNG ** (way * MOST_RUNGS))


def _rounded(weight: float) -> float:
    return float(f"{weight:.2g}")
