"""Stopping once held-out pixels are predicted no better."""

import math

from refocal.arrays.device import Array
from refocal.model.solver import Step
from refocal.solving.stopping import MOST_ITERATIONS, Count
from refocal.solving.validation import ValidationSplit

SPACING = 1.05
"""From one judged iteration to the next."""
PATIENCE = 1.36
"""A gain is measured over this many times the iterations."""
TIE = 0.001
"""A later iteration is preferred to the best unless its loss is higher by this share."""
LEAST_GAIN = 0.0005
"""As a share of the loss. It grows with the square of the count, as late gains are dear."""
LATE = 2
"""Times the usual count. A run goes on from there only while the detail gains too."""
BRIGHT = 40
"""Data are bright if the loss has fallen so many times over. Their noise does little harm."""
BRIGHT_TIE = 0.01
SWING = 0.05
"""Until it is late, a smaller rise in bright data's loss is put down to the momentum."""
SYSTEMATIC_GAIN = 0.3
"""The least gain too, times the square of the misfit's share that is no noise. What shrinks more
slowly than that is the model's own fault, and fitting it would spoil the specimen."""
MISMATCH = 0.3
"""With so much of the misfit systematic, the loss may fall while noise is being fitted."""
GRAIN = 0.01
"""If the detail's loss then rises by this share, the run goes back to where it was as low."""
WARM_UP_GAIN = 0.003
"""A warm-up that gains less detail in an iteration is mostly lifting noise."""
EARLY_ITERATIONS = 15
STEEP = 0.03
"""In those, nothing before a step that lowers the fitted pixels' deviance by this share is kept:
a few bright points may have no held-out pixel near them."""


class Plateau(Count):
    """Stops once the held-out loss has levelled off or risen, and chooses where it was least."""

    def __init__(self, held_out: ValidationSplit, usual: int) -> None:
        super().__init__(held_out.rest, usual)
        self._held_out, self._usual = held_out, usual
        self._losses: dict[int, float] = {}
        self._details: dict[int, float] = {}
        self._due = self._best = self._chosen = 0
        self._deviance, self._first_loss = math.inf, 0.0

    def is_done(self, iteration: int, step: Step) -> bool:
        self.total = max(self.total, math.ceil(PATIENCE * self._best), iteration + 1)
        if iteration < self._due:
            return iteration >= MOST_ITERATIONS
        self._due = math.ceil(SPACING * iteration)
        prediction = self._prediction(step)
        self._details[iteration] = self._held_out.detail_loss(prediction)
        self._first_loss = self._first_loss or self._held_out.loss(prediction)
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

    def has_warmed_up(self, iteration: int) -> bool:
        now, before = (self._details.get(k) for k in (iteration, iteration - 1))
        return bool(now and before and now > (1 - WARM_UP_GAIN) * before)

    def choice(self, iteration: int, step: Step) -> tuple[int, Array]:
        if iteration not in self._losses:
            self._judge(iteration, self._prediction(step))
        if self._has_risen(iteration):
            return self._chosen, self._kept
        self._kept = None
        return super().choice(iteration, step)

    def _has_levelled(self, iteration: int, systematic: float) -> bool:
        gain, lateness = _gain(self._losses, iteration), iteration / self._usual
        if lateness >= 1 / PATIENCE and gain < SYSTEMATIC_GAIN * systematic**2:
            return True
        if lateness >= LATE and _gain(self._details, iteration) < TIE:
            return True
        if lateness < LATE and self._is_bright:
            return gain <= 0 and self._rise(iteration) > SWING
        # Earlier than usual, a level stretch is often only a swing of the momentum.
        if lateness < 1:
            return gain <= 0 and self._has_risen(iteration)
        return gain <= LEAST_GAIN * lateness**2

    @property
    def _is_bright(self) -> bool:
        return self._first_loss > BRIGHT * self._losses[self._best]

    def _has_risen(self, iteration: int) -> bool:
        return self._rise(iteration) > (BRIGHT_TIE if self._is_bright else TIE)

    def _rise(self, iteration: int) -> float:
        return self._losses[iteration] / self._losses[self._best] - 1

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


def _gain(losses: dict[int, float], iteration: int) -> float:
    """The share by which the least loss has fallen over the stretch that ends here."""
    before = [loss for k, loss in losses.items() if max(PATIENCE * k, k + 2) <= iteration]
    return 1 - min(losses.values()) / min(before, default=math.inf)
