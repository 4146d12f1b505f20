"""When to stop: at a given count, at rest, or once held-out pixels are predicted no better."""

import math
from typing import Any

import numpy as np

from refocal.arrays.device import Array
from refocal.contracts.problem import Problem
from refocal.contracts.psf import Floats
from refocal.contracts.solver import Step
from refocal.solving.held_out import HeldOut

MOST_ITERATIONS = 1000
SPACING = 1.05
"""From one judged iteration to the next."""
DEVIANCE_SPACING = 1.15
"""The same for the fitted pixels' deviance, which takes a pass over the whole image."""
PATIENCE = 1.36
"""A gain is measured over this many times the iterations."""
TIE = 0.001
"""A later iteration is preferred to the best unless its loss is higher by this share."""
LEAST_GAIN = 0.0005
"""As a share of the loss. It grows with the square of the count, as late gains are dear."""
LATE = 2
"""A run goes past this many times its usual count only while the detail gains too."""
SYSTEMATIC_GAIN = 0.3
"""The least gain too, times the square of the misfit's share that is no noise. What shrinks more
slowly than that is the model's own fault, and fitting it would spoil the specimen."""
SWING = 0.05
"""While the fitted pixels gain more than this, and than the others lose, momentum is to blame."""
MISMATCH = 0.3
"""With so much of the misfit systematic, the loss may fall while noise is being fitted."""
GRAIN = 0.02
"""If the detail's loss then rises by this share, the run goes back to where it was as low before.
Swings of the momentum raise it by half as much."""
EARLY_ITERATIONS = 15
STEEP = 0.03
"""In those, nothing before a step that lowers the fitted pixels' deviance by this share is kept:
a few bright points may have no held-out pixel near them."""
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


class Plateau(Count):
    """Stops once the held-out loss has levelled off or risen, and chooses where it was least."""

    def __init__(self, held_out: HeldOut, usual: int) -> None:
        super().__init__(held_out.rest, usual)
        self._held_out, self._usual = held_out, usual
        self._losses: dict[int, float] = {}
        self._details: dict[int, float] = {}
        self._deviances: dict[int, float] = {}
        self._due = self._best = self._chosen = 0

    def is_done(self, iteration: int, step: Step) -> bool:
        self.total = max(self.total, math.ceil(PATIENCE * self._best), iteration + 1)
        if iteration < self._due:
            return iteration >= MOST_ITERATIONS
        self._due = math.ceil(SPACING * iteration)
        prediction = self._prediction(step)
        self._details[iteration] = self._held_out.detail_loss(prediction)
        if step.provisional:
            return iteration >= MOST_ITERATIONS
        self._judge(iteration, prediction)
        systematic = self._held_out.systematic_share(prediction)
        has_levelled = self._has_levelled(iteration, systematic)
        is_due = has_levelled or PATIENCE * iteration >= self._usual
        if is_due and systematic > MISMATCH and (count := self._before_the_grain(iteration)):
            # While the rise is too small to tell, the run goes on.
            has_levelled = self._details[iteration] > (1 + GRAIN) * min(self._details.values())
            self.better_count = count if has_levelled else None
        if has_levelled or iteration >= MOST_ITERATIONS:
            self.total = iteration
            return True
        if not self._has_risen(iteration):
            self._keep(step)
            self._chosen = iteration
        return False

    def choice(self, iteration: int, step: Step) -> tuple[int, Array]:
        if iteration not in self._losses:
            self._judge(iteration, self._prediction(step))
        if self._has_risen(iteration):
            return self._chosen, self._kept
        self._kept = None
        return super().choice(iteration, step)

    def _has_levelled(self, iteration: int, systematic: float) -> bool:
        (gain, rise), lateness = _changes(self._losses, iteration), iteration / self._usual
        if rise > TIE and systematic < MISMATCH:
            fitted_gain, _ = _changes(self._deviances, iteration)
            if fitted_gain > max(SWING, rise):
                return False
        if self._has_risen(iteration) and gain <= 0:
            return True
        if lateness >= LATE and _changes(self._details, iteration)[0] < TIE:
            return True
        # Earlier than usual, a level stretch is often only a swing of the momentum.
        wanted = LEAST_GAIN * lateness**2 if lateness >= 1 else -1
        if lateness >= 1 / PATIENCE:
            wanted = max(wanted, SYSTEMATIC_GAIN * systematic**2)
        return not gain > wanted

    def _has_risen(self, iteration: int) -> bool:
        return self._losses[iteration] > (1 + TIE) * self._losses[self._best]

    def _before_the_grain(self, iteration: int) -> int | None:
        """Where the detail's loss levelled off, if that is long ago and it is still rising."""
        details = self._details
        least = min(details, key=details.__getitem__)
        first = next(k for k, loss in details.items() if loss <= (1 + GRAIN) * details[least])
        since = [loss for k, loss in details.items() if least <= k < iteration]
        is_rising = details[iteration] > max(since, default=math.inf)
        return first if is_rising and 2 * first <= iteration else None

    def _prediction(self, step: Step) -> Array:
        given = step.prediction
        return self.problem.imaging.project(step.estimate) if given is None else given

    def _judge(self, iteration: int, prediction: Array) -> None:
        last, is_early = max(self._deviances, default=0), iteration <= EARLY_ITERATIONS
        if is_early or iteration >= DEVIANCE_SPACING * last:
            deviance = float(self.problem.device.xp.sum(self.problem.deviance(prediction)))
            if is_early and deviance < (1 - STEEP) * self._deviances.get(last, math.inf):
                self._losses, self._best = {}, 0
            self._deviances[iteration] = deviance
        loss = self._losses[iteration] = self._held_out.loss(prediction)
        if not self._best or loss < self._losses[self._best]:
            self._best = iteration


def _changes(losses: dict[int, float], iteration: int) -> tuple[float, float]:
    """How far the stretch that ends here goes below and above the least loss before it."""
    before = {k: loss for k, loss in losses.items() if max(PATIENCE * k, k + 2) <= iteration}
    least = min(before.values(), default=math.inf)
    shares = [loss / least for k, loss in losses.items() if k not in before and least > 0]
    return 1 - min(shares, default=1), max(shares, default=1) - 1


def _squares(xp: Any, now: Array, before: Array, scale: Array) -> tuple[Array, Array]:
    change, size = scale * (now - before), scale * now
    return change * change, size * size
