"""The trials from the stated optics to the fitted ones, judged by held-out pixels."""

from collections.abc import Sequence

import numpy as np

from refocal.estimation.wavefront.mirror import mirrored
from refocal.estimation.wavefront.steps import Steps
from refocal.estimation.wavefront.terms import (
    DIRECTION,
    FOCUS,
    HIGHEST,
    LOWEST,
    MOUNTANT,
    SPHERICAL,
    TERMS,
)
from refocal.estimation.wavefront.trials import Trials
from refocal.model.geometry import Floats

PRICE, FIRST_PRICE = 0.002, 0.005
"""The share of the held-out loss that a trial has to gain, and that all of them have to."""
PUPIL_PRICE = 0.01
"""The same for another size or rim of the pupil. A wider PSF gains a little just by smoothing."""
CONTENDER, PLAUSIBLE_WAVES = 0.01, 0.2
"""The other direction is fitted too, if it starts within this share of the best loss, and with no
more spherical aberration than this."""
STEPS = 4
SETTLED = 2
"""A step within this many standard errors is the last, and needs no trial."""
FACTORS = {"pupil": 0.89, "rim": 0.4}
"""The terms that only widen the PSF, as a smoother specimen would, and their steps. The slope for
a fixed specimen says nothing of them, so they are found by trials alone."""


class Search:
    """The best values so far."""

    def __init__(self, trials: Trials, terms: Sequence[str], unknown: Sequence[str] = ()) -> None:
        """The start of an `unknown` term is a mere guess, and needs no evidence against it."""
        self.trials, self.terms, self.unknown = trials, terms, unknown
        self.start = self.best = trials.start
        self.steps = self._steps(self.start)
        self._is_stated = np.ones(len(self.start), bool)
        self._is_stated[[MOUNTANT, FOCUS]] = not unknown
        self.is_tied = False
        """Whether the other direction fits as well."""

    def run(self, may_move: bool, may_turn: bool) -> Floats:
        """The fitted values. The first focus may move and the direction turn, if they are open."""
        if not (np.ptp(self.trials.patches.measurement.data) > 0 and self._loss(self.start) > 0):
            return self.start
        self._narrow()  # First, or a small pupil would pass for spherical aberration.
        before, values = self.best, self._descend()
        if may_turn and "spherical" in self.terms:
            values = self._either_way(values, may_move)
        if self.best is not before and self._narrow():
            values = self._descend()
        if self.gain < FIRST_PRICE and ((values != self.start) & self._is_stated).any():
            self.best = values = self.start
        return values

    @property
    def gain(self) -> float:
        """The share by which the held-out loss fell."""
        return (
            0.0 if self.best is self.start else 1 - self._loss(self.best) / self._loss(self.start)
        )

    def _loss(self, values: Floats) -> float:
        return self.trials.at(values).loss

    def _steps(self, placed: Floats) -> Steps:
        """Steps that take this placement as their start."""
        start = self.start.copy()
        start[[FOCUS, DIRECTION]] = placed[[FOCUS, DIRECTION]]
        terms = [term for term in self.terms if term not in FACTORS]
        return Steps(self.trials, start, terms, self.unknown)

    def _gains(self, values: Floats, price: float = PRICE) -> bool:
        """Takes these values as the best, if they are."""
        if self._loss(values) < (1 - price) * self._loss(self.best):
            self.best = values
        return values is self.best

    def _either_way(self, values: Floats, may_move: bool) -> Floats:
        """These values or the other direction's, as spherical aberration can turn a placement."""
        is_matched = not self.trials.psf.varies_with_depth
        if is_matched and (values == self.start)[[SPHERICAL, MOUNTANT]].all():
            return values
        best, steps, turned = self.best, self.steps, mirrored(self.trials, self.best, may_move)
        if abs(turned[SPHERICAL]) > PLAUSIBLE_WAVES:
            return values
        if self._loss(turned) > (1 + CONTENDER) * self._loss(best):
            return values
        self.best, self.steps = turned, self._steps(turned)
        found, rival, self.best = self._descend(), self.best, best
        self.is_tied = not is_matched and abs(self._loss(rival) / self._loss(best) - 1) <= PRICE
        is_mirror_image = is_matched and rival[MOUNTANT] == self.start[MOUNTANT]
        if not is_mirror_image and self._gains(rival):
            return found
        self.steps = steps
        return values

    def _descend(self) -> Floats:
        """Steps for as long as they gain, and the values at their end."""
        for count in range(STEPS):
            last, start = self.best, self.steps.start
            values = self.steps.after(last)
            is_new = ((values != last) & (last == start) & self._is_stated).any()
            if not (is_new or (np.abs(values - last) > SETTLED * self.steps.errors).any()):
                return values
            if self._gains(values, PRICE * is_new):
                continue
            if not count:
                break
            if self._loss(values) < (1 + PRICE) * self._loss(last):
                # Held-out pixels cannot tell the sizes apart, but the residual shows those of the
                # terms that are not round. The others drift with the noise.
                is_shown = (np.arange(len(last)) < SPHERICAL) & (last != start) & (values != start)
                return np.where(is_shown, values, last)
            if not self._gains(np.where(values == start, values, (values + last) / 2)):
                break
        return self.best

    def _narrow(self) -> bool:
        """Tries other sizes and rims of the pupil, and says whether one gained."""

        def gains(term: str, way: int) -> bool:
            (entry,), values = TERMS[term], self.best.copy()
            values[entry] = min(values[entry] * FACTORS[term] ** way, HIGHEST[entry])
            is_new = LOWEST[entry] <= values[entry] != self.best[entry]
            return bool(is_new) and self._gains(values, PUPIL_PRICE)

        before = self.best
        for term in (term for term in FACTORS if term in self.terms):
            at = self.best
            for way in 1, -1:
                while gains(term, way):
                    pass
                if self.best is not at:
                    break
        return self.best is not before
