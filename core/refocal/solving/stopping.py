"""When to stop: at a given count, or at rest."""

from typing import Any

import numpy as np

from refocal.arrays.device import Array
from refocal.model.geometry import Floats
from refocal.model.problem import Problem
from refocal.model.solver import Step

MOST_ITERATIONS = 1000
REST_ITERATIONS = 15
REST_CHANGE = (0.01, 0.05)
"""An estimate is at rest once it changes by less than a share in this range in those."""
REST_SLOWING = 0.3
"""That share, relative to its largest change. A bright one moves slowly, but has far to go."""


class Count:
    """Stops where it was told to, and chooses the last estimate."""

    def __init__(self, problem: Problem, total: int) -> None:
        self.problem = problem
        self.total = total
        self.better_count: int | None = None
        """An earlier iteration than any that was kept, if the run proves to have gone too far."""
        self._kept: Array = None

    def is_done(self, iteration: int, step: Step) -> bool:
        return iteration >= self.total

    def has_warmed_up(self, iteration: int) -> bool:
        """Asked after `is_done`, of a warm-up that can be cut short."""
        return False

    def choice(self, iteration: int, step: Step) -> tuple[int, Array]:
        """Given the last step, the iteration to keep and the written part of its specimen."""
        return iteration, self.problem.written(step.estimate)

    def _keep(self, step: Step) -> None:
        written = self.problem.written(step.estimate)
        if self._kept is None:
            self._kept = self.problem.device.empty(written.shape)
        self._kept[...] = written


class Rest(Count):
    """Stops once the estimate hardly changes."""

    _largest: Floats | float = 0.0

    def is_done(self, iteration: int, step: Step) -> bool:
        if iteration % REST_ITERATIONS == 0 and not step.provisional:
            if self._kept is not None and self._is_at_rest(step):
                self.total, self._kept = iteration, None
                return True
            self._keep(step)
            self.total = max(self.total, iteration + REST_ITERATIONS)
        return iteration >= MOST_ITERATIONS

    def _is_at_rest(self, step: Step) -> bool:
        problem = self.problem
        arrays = problem.written(step.estimate), self._kept, 1 / problem.mean_count
        moved, size = map(problem.device.host, problem.device.sums(_squares, *arrays))
        change = np.sqrt(moved / np.where(size > 0, size, np.inf))
        self._largest = np.maximum(self._largest, change)
        return bool((change <= np.clip(REST_SLOWING * self._largest, *REST_CHANGE)).all())


def _squares(xp: Any, now: Array, before: Array, scale: Array) -> tuple[Array, Array]:
    change, size = scale * (now - before), scale * now
    return change * change, size * size
