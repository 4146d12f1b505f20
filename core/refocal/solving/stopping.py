"""When to stop: at a given count, at rest, or once held-out pixels are predicted no better."""

import math
from typing import Any

from refocal.arrays.device import Array
from refocal.contracts.problem import Problem
from refocal.contracts.solver import Step
from refocal.solving.held_out import HeldOut

MOST_ITERATIONS = 1000
SPACING = 1.05
"""From one judged iteration to the next."""
PATIENCE = 1.36
"""A gain is measured over this many times the iterations."""
TIE = 0.001
"""A later iteration is preferred to the best unless its loss is higher by this share."""
LEAST_GAIN = 0.002
"""As a share of the loss. It grows with the square of the count, as late gains are dear."""
SYSTEMATIC_GAIN = 0.21
"""The least gain too, as a share of the misfit that is no noise. What shrinks more slowly than
that is the model's own fault, and fitting it would spoil the specimen."""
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
REST_CHANGE = 0.05
"""An estimate is at rest once it changes by less than this share in those."""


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
        change, size = map(problem.device.host, problem.device.sums(_squares, *arrays))
        return bool((change <= REST_CHANGE**2 * size).all())


class Plateau(Count):
    """Stops once the held-out loss has levelled off or risen, and chooses where it was least."""

    def __init__(self, held_out: HeldOut, usual: int) -> None:
        super().__init__(held_out.rest, usual)
        self._held_out, self._usual = held_out, usual
        self._losses: dict[int, float] = {}
        self._details: dict[int, float] = {}
        self._due = self._best = self._chosen = 0
        self._deviance = math.inf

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
        before = [loss for k, loss in self._losses.items() if max(PATIENCE * k, k + 2) <= iteration]
        gain = 1 - self._losses[self._best] / min(before, default=math.inf)
        lateness = iteration / self._usual
        if self._has_risen(iteration) and gain <= 0:
            return True
        # Earlier than usual, a level stretch is often only a swing of the momentum.
        wanted = LEAST_GAIN * lateness**2 if lateness >= 1 else -1
        if lateness >= 1 / PATIENCE:
            wanted = max(wanted, SYSTEMATIC_GAIN * systematic)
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
        if iteration <= EARLY_ITERATIONS:
            deviance = float(self.problem.device.xp.sum(self.problem.deviance(prediction)))
            if deviance < (1 - STEEP) * self._deviance:
                self._losses, self._best = {}, 0
            self._deviance = deviance
        loss = self._losses[iteration] = self._held_out.loss(prediction)
        if not self._best or loss < self._losses[self._best]:
            self._best = iteration


def _squares(xp: Any, now: Array, before: Array, scale: Array) -> tuple[Array, Array]:
    change, size = scale * (now - before), scale * now
    return change * change, size * size
