"""Stopping once held-out pixels are predicted no better."""

import math

from refocal.arrays.device import Array
from refocal.solving.stopping import Progress, StoppingCriterion
from refocal.solving.validation import ValidationSplit

SPACING = 1.05
"""The ratio of one judged iteration to the one before."""
PATIENCE = 1.36
"""The ratio of the two iterations between which a gain is measured."""
TIE = 0.001
"""A later iteration is preferred to the best unless its loss is higher by this share."""
LEAST_GAIN = 0.0005
"""The share of the loss that is worth going on for. It grows with the square of the count."""
LATE = 2
"""The multiple of the usual count past which a run goes on only while the detail gains too."""
BRIGHT = 40
"""Data are bright if the loss has fallen by this factor. Their noise does little harm."""
BRIGHT_TIE = 0.01
SWING = 0.05
"""Until it is late, a smaller rise in bright data's loss is put down to the momentum."""
SYSTEMATIC_GAIN = 0.3
"""Another least gain, times the square of the misfit's systematic share. A misfit that shrinks
more slowly is the model's own fault, and fitting it would spoil the specimen."""
MISMATCH = 0.3
"""The systematic share of the misfit above which the loss may fall while noise is being fitted."""
NOISE_AMPLIFICATION = 0.01
"""If the detail's loss then rises by this share, the result is the estimate from before."""
WARM_UP_GAIN = 0.003
"""A warm-up that gains less detail in an iteration is mostly amplifying noise."""
EARLY_ITERATIONS = 15
STEEP = 0.03
"""In the early iterations, nothing is kept from before a step that lowers the training deviance by
this share: a few bright points may have no held-out pixel near them."""
KEPT_VOLUMES = 2
"""The estimates that it holds: the best by the loss, and the best by the detail's loss."""


class ValidationPlateau(StoppingCriterion):
    """Stops once the held-out loss has levelled off or risen, and chooses where it was least."""

    def __init__(self, split: ValidationSplit, usual_iterations: int) -> None:
        self._split, self._usual, self.expected = split, usual_iterations, usual_iterations
        self._losses: dict[int, float] = {}
        self._details: dict[int, float] = {}
        self._due = self._best = 0
        self._deviance, self._first_loss = math.inf, 0.0
        self._kept: dict[str, tuple[int, Array]] = {}
        self._has_amplified_noise = False

    def is_met(self, progress: Progress) -> bool:
        iteration = progress.iteration
        self.expected = max(self.expected, math.ceil(PATIENCE * self._best), iteration + 1)
        if iteration < self._due:
            return False
        self._due = math.ceil(SPACING * iteration)
        prediction = progress.prediction
        detail = self._details[iteration] = self._split.detail_loss(prediction)
        self._first_loss = self._first_loss or self._split.loss(prediction)
        kept_detail = self._details[self._kept["detail"][0]] if self._kept else math.inf
        if not (1 + NOISE_AMPLIFICATION) * detail >= kept_detail:
            self._keep("detail", progress)
        if progress.step.provisional:
            return False
        self._judge(iteration, prediction)
        systematic = self._split.systematic_share(prediction)
        has_levelled = self._has_levelled(iteration, systematic)
        is_due = has_levelled or PATIENCE * iteration >= self._usual
        if is_due and systematic > MISMATCH and self._is_amplifying_noise(iteration):
            # While the rise is too small to tell, the run goes on.
            has_levelled = detail > (1 + NOISE_AMPLIFICATION) * min(self._details.values())
            self._has_amplified_noise = has_levelled
        if not (has_levelled or self._has_risen(iteration)):
            self._keep("loss", progress)
        return has_levelled

    def ends_warm_up(self, iteration: int) -> bool:
        now, before = (self._details.get(k) for k in (iteration, iteration - 1))
        return bool(now and before and now > (1 - WARM_UP_GAIN) * before)

    def best(self, last: Progress) -> tuple[int, Array] | None:
        if self._has_amplified_noise:
            return self._kept["detail"]
        if last.iteration not in self._losses:
            self._judge(last.iteration, last.prediction)
        return self._kept["loss"] if self._has_risen(last.iteration) else None

    def _keep(self, measure: str, progress: Progress) -> None:
        estimate = progress.step.estimate
        _, kept = self._kept.get(measure) or (0, progress.problem.device.empty(estimate.shape))
        kept[...] = estimate
        self._kept[measure] = progress.iteration, kept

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

    def _is_amplifying_noise(self, iteration: int) -> bool:
        """Whether the detail's loss levelled off long ago, and is still rising."""
        details = self._details
        least = min(details, key=details.__getitem__)
        level = (1 + NOISE_AMPLIFICATION) * details[least]
        first = next(k for k, loss in details.items() if loss <= level)
        since = [loss for k, loss in details.items() if least <= k < iteration]
        return details[iteration] > max(since, default=math.inf) and 2 * first <= iteration

    def _judge(self, iteration: int, prediction: Array) -> None:
        if iteration <= EARLY_ITERATIONS:
            training = self._split.training
            deviance = float(training.device.xp.sum(training.deviance(prediction)))
            if deviance < (1 - STEEP) * self._deviance:
                self._losses, self._best = {}, 0
            self._deviance = deviance
        loss = self._losses[iteration] = self._split.loss(prediction)
        if not self._best or loss < self._losses[self._best]:
            self._best = iteration


def _gain(losses: dict[int, float], iteration: int) -> float:
    """The share by which the least loss has fallen over the stretch that ends here."""
    before = [loss for k, loss in losses.items() if max(PATIENCE * k, k + 2) <= iteration]
    return 1 - min(losses.values()) / min(before, default=math.inf)
