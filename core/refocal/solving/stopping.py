"""Stopping criteria. They combine with `|` and `&`, and each serves one run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refocal.arrays.device import Array
from refocal.model.geometry import Floats
from refocal.model.problem import Problem
from refocal.model.solver import Step
from refocal.solving.validation import ValidationSplit

LOOSEST = 0.1
"""Under a very wrong model the misfit is large before the haze has cleared, so it has a limit."""
MISFIT_STRIDE = 6
"""One pixel in this many shows the misfit."""
SLOWING = 0.3
"""The share of its largest value to which a change has to fall, as it may start slowly."""


@dataclass(frozen=True)
class Progress:
    """The state of a run after one iteration."""

    iteration: int
    """Counted from 1."""
    total: int
    """The iterations expected in all; under `auto`, a guess that may change."""
    seconds: float
    """The time spent solving so far, without that of callbacks."""
    step: Step
    problem: Problem

    @property
    def volumes(self) -> Floats:
        """A copy of the estimate as a result would hold it, with axes (frames, z, y, x)."""
        return self.problem.device.host_copy(self.problem.written(self.step.estimate))

    @property
    def prediction(self) -> Array:
        """The step's image without background, computed here only if the solver gave none."""
        given = self.step.prediction
        return self.problem.imaging.project(self.step.estimate) if given is None else given

    @property
    def image(self) -> Array:
        """The same of this very estimate."""
        step = self.step
        return step.prediction if step.is_exact else self.problem.imaging.project(step.estimate)


class StoppingCriterion(ABC):
    expected: int = 0
    """A guess at the iteration at which it will be met, for showing progress."""

    @abstractmethod
    def is_met(self, progress: Progress) -> bool:
        """Whether to stop. It is called once after each iteration."""

    def ends_warm_up(self, iteration: int) -> bool:
        """Whether to end the solver's warm-up. It is called after `is_met`, if that can be done."""
        return False

    def best(self, last: Progress) -> tuple[int, Array] | None:
        """An earlier iteration and its estimate, if that is better than the last."""
        return None

    def __or__(self, other: StoppingCriterion) -> StoppingCriterion:
        return _Combined((self, other), any)

    def __and__(self, other: StoppingCriterion) -> StoppingCriterion:
        return _Combined((self, other), all)


class _Combined(StoppingCriterion):
    def __init__(
        self, parts: tuple[StoppingCriterion, ...], rule: Callable[[Iterable[bool]], bool]
    ) -> None:
        self._parts, self._rule = parts, rule

    def is_met(self, progress: Progress) -> bool:
        verdicts = [part.is_met(progress) for part in self._parts]  # Each sees every iteration.
        self.expected = (min if self._rule is any else max)(part.expected for part in self._parts)
        return self._rule(verdicts)

    def ends_warm_up(self, iteration: int) -> bool:
        return any(part.ends_warm_up(iteration) for part in self._parts)

    def best(self, last: Progress) -> tuple[int, Array] | None:
        return next(filter(None, (part.best(last) for part in self._parts)), None)


class MaxIterations(StoppingCriterion):
    """Stops after a given number of iterations."""

    def __init__(self, count: int) -> None:
        self.expected = count

    def is_met(self, progress: Progress) -> bool:
        return progress.iteration >= self.expected


class Converged(StoppingCriterion):
    """Stops once the result's relative change in `span` iterations slows to within `tolerance`.

    Fitting a wrong model closely spoils the specimen, so the tolerance rises to `misfit_tolerance`
    times the share of the misfit that is not noise.
    """

    def __init__(
        self,
        tolerance: float | tuple[float, float] = (0.01, 0.05),
        expected: int = 120,
        span: int = 15,
        misfit_tolerance: float = 0,
    ) -> None:
        self._tolerance, self.expected, self._span = np.broadcast_to(tolerance, 2), expected, span
        self._misfit_tolerance = misfit_tolerance
        self._pixels: ValidationSplit | None = None
        self._earlier: Array = None
        self._largest: Floats | float = 0.0

    def is_met(self, progress: Progress) -> bool:
        if progress.iteration % self._span or progress.step.provisional:
            return False
        problem = progress.problem
        written = problem.written(progress.step.estimate)
        if self._earlier is None:
            self._earlier = problem.device.empty(written.shape)
        elif self._has_slowed(progress, written):
            self._earlier = None
            return True
        self._earlier[...] = written
        self.expected = max(self.expected, progress.iteration + self._span)
        return False

    def _has_slowed(self, progress: Progress, written: Array) -> bool:
        problem = progress.problem
        sums = problem.device.sums(_squares, written, self._earlier, 1 / problem.mean_count)
        moved, size = map(problem.device.host, sums)
        change = np.sqrt(moved / np.where(size > 0, size, np.inf))
        self._largest = np.maximum(self._largest, change)
        tightest, loosest = self._tolerance
        if self._misfit_tolerance and loosest < change.max() <= LOOSEST:
            self._pixels = self._pixels or ValidationSplit(problem, 0, MISFIT_STRIDE)
            misfit = self._pixels.systematic_share(progress.prediction)
            loosest = max(loosest, self._misfit_tolerance * misfit)
        return bool((change <= np.clip(SLOWING * self._largest, tightest, loosest)).all())


def _squares(xp: Any, now: Array, before: Array, scale: Array) -> tuple[Array, Array]:
    change, size = scale * (now - before), scale * now
    return change * change, size * size
