"""Stopping once held-out pixels are predicted no better."""

import math
from dataclasses import dataclass

from refocal.arrays.device import Array
from refocal.solving.stopping import Progress, StoppingCriterion
from refocal.solving.validation import ValidationSplit

MARGIN = 0.005
"""The share of a loss that matters: the price of a usual count, and the least gain in detail."""
PATIENCE = 4 / 3
"""A run goes on to this multiple of its best iteration, as momentum makes the loss swing."""
EARLIEST = 9
"""No earlier iteration is kept: a few bright points may have no held-out pixel near them."""
SPACING = 1.05
"""The ratio of one judged iteration to the one before. Judging each would slow a GPU."""
KEPT_VOLUMES = 2
"""The estimates that it holds: the best by the loss, and the best by the detail."""


@dataclass
class _Kept:
    """An iteration, its held-out losses and a copy of its estimate."""

    iteration: int = 0
    loss: float = math.inf
    detail: float = math.inf
    estimate: Array = None

    def take(self, progress: Progress, loss: float, detail: float) -> None:
        if self.estimate is None:
            self.estimate = progress.problem.device.empty(progress.step.estimate.shape)
        self.estimate[...] = progress.step.estimate
        self.iteration, self.loss, self.detail = progress.iteration, loss, detail


class ValidationPlateau(StoppingCriterion):
    """Early stopping by a validation split.

    An iteration is the best so far if its held-out loss is lower by more than its price. The run
    ends once its last quarter has brought no new best, and keeps the best. But where the model
    misfits, the loss falls even while grain grows, so an earlier one with better detail wins.
    """

    def __init__(self, split: ValidationSplit, usual_iterations: int) -> None:
        self._split, self._usual, self.expected = split, usual_iterations, usual_iterations
        self._by_loss, self._by_detail = _Kept(), _Kept()
        self._judged, self._detail, self._gains_detail = 0, math.inf, True

    def is_met(self, progress: Progress) -> bool:
        iteration = progress.iteration
        if iteration >= SPACING * self._judged or iteration == self._end:
            self._judge(progress)
        self.expected = max(self.expected, self._end, iteration + 1)
        return 0 < self._end <= iteration and not progress.step.provisional

    @property
    def _end(self) -> int:
        """The last iteration, unless a better one turns up. It is 0 while none is kept."""
        return math.ceil(PATIENCE * self._by_loss.iteration)

    def ends_warm_up(self, iteration: int) -> bool:
        return not self._gains_detail

    def best(self, last: Progress) -> tuple[int, Array] | None:
        if last.iteration > self._judged:
            self._judge(last)
        kept, other = self._by_loss, self._by_detail
        is_grainy = other.iteration < kept.iteration and other.detail < (1 - MARGIN) * kept.detail
        if is_grainy and self._split.systematic_share(last.prediction):
            kept = other
        return (kept.iteration, kept.estimate) if kept.iteration else None

    def _judge(self, progress: Progress) -> None:
        prediction, self._judged = progress.prediction, progress.iteration
        loss, detail = self._split.loss(prediction), self._split.detail_loss(prediction)
        self._gains_detail, self._detail = detail < (1 - MARGIN) * self._detail, detail
        if progress.iteration < EARLIEST:
            return
        if detail < (1 - MARGIN) * self._by_detail.detail:
            self._by_detail.take(progress, loss, detail)
        if progress.step.provisional:
            return
        if loss * math.exp(self._price(progress.iteration, prediction)) < self._by_loss.loss:
            self._by_loss.take(progress, loss, detail)

    def _price(self, iteration: int, prediction: Array) -> float:
        """The least relative gain that is worth the iterations since the best.

        A shared misfit that shrinks slowly is the model's fault. Fitting it spoils the specimen.
        """
        shared = self._split.systematic_share(prediction)
        each = MARGIN / self._usual + shared**2 / max(iteration, self._usual)
        return each * (iteration - self._by_loss.iteration)
