"""The trials from the stated optics to the fitted ones, judged by held-out pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refocal.estimation.wavefront.patches import SHORT_REACH, Patches, Trial
from refocal.estimation.wavefront.steps import Steps
from refocal.estimation.wavefront.terms import HIGHEST, LOWEST, MOUNTANT, PUPIL, RIM, TERMS
from refocal.model.geometry import Floats

FIRST_PRICE, PRICE = 0.007, 0.002
"""The share of the held-out loss that any departure has to gain, and each of its terms."""
HAZY = 0.12
"""The smooth share of the misfit from which a shorter reach is tried."""
SMOOTH_PRICE = 0.05
"""What a departure has to gain besides, if all of the misfit were smooth."""
DETAIL_SHARE = 0.35
"""How much of a new cone's gain has to lie in the detail. Of a true one's, a half or more does."""
STEPS, CLOSING_STEPS = 4, 3
CONVERGED = 0.005
"""A restoration that goes on and gains less than this share is limited by noise."""
KEPT_GAIN = 0.7
"""The share of the held-out gain that the closing steps have to keep."""
FACTORS = {"pupil": 0.89, "rim": 0.4}
"""The terms that only widen the PSF, as a smoother specimen would, and their steps. The slope for
a fixed specimen says nothing of them, so they are found by trials alone."""
SHORT_STEP = 0.35


class Search:
    """The first trial, and the best so far."""

    def __init__(
        self, patches: Patches, start: Floats, terms: Sequence[str], unknown: Sequence[str] = ()
    ) -> None:
        """The start of an `unknown` term is a mere guess, and needs no evidence against it."""
        self.patches, self.start, self.terms, self.unknown = patches, start, terms, unknown
        self.steps = Steps(start, [term for term in terms if term not in FACTORS], unknown)
        self.first = self.best = patches.trial(start)
        self._least_loss = self.first.loss

    def run(self) -> None:
        if not (self.first.loss > 0 and np.ptp(self.patches.measurement.data) > 0):
            return
        if self.first.smooth_share > HAZY:
            nearer = replace(self.patches, reach=SHORT_REACH)
            if (trial := nearer.trial(self.start)).loss < self.first.loss:
                self.patches, self.first, self.best = nearer, trial, trial
        self._narrow()  # First, or a small pupil would pass for spherical aberration.
        before = self.best
        self._descend()
        if self.best is not before:
            self._narrow()
        if self._pays(self.best, FIRST_PRICE):
            self._close_in()
        else:
            self.best = self.first

    @property
    def gain(self) -> float:
        """The share by which the held-out loss fell, in the best of the trials that were kept."""
        return 1 - self._least_loss / self.first.loss if self.best is not self.first else 0.0

    def _claims(self, trial: Trial) -> set[str]:
        """The terms in which a trial departs from what was stated."""
        moved = {term for term, own in TERMS.items() if any(trial.values[own] != self.start[own])}
        return moved - {*self.unknown, *["focus"] * bool(self.unknown)}

    def _shows_in_detail(self, trial: Trial, other: Trial) -> bool:
        """Whether a trial's gain over another is more than a poor model of haze could give.

        Beside a large bright body, a patch misses much haze, and any narrower cone of light gains.
        """
        if self._is_only_a_better_guess(trial):
            return True
        narrows = any(trial.values[[PUPIL, RIM, MOUNTANT]] != other.values[[PUPIL, RIM, MOUNTANT]])
        share = (other.detail_loss - trial.detail_loss) / max(other.loss - trial.loss, 1e-30)
        return self._pays(trial, PRICE) and (share > DETAIL_SHARE or not narrows)

    def _pays(self, trial: Trial, price: float) -> bool:
        price += SMOOTH_PRICE * self.first.smooth_share
        is_better = trial.detail_loss < (1 - price) * self.first.detail_loss
        return is_better or self._is_only_a_better_guess(trial)

    def _is_only_a_better_guess(self, trial: Trial) -> bool:
        is_clear = self.first.smooth_share < HAZY / 2
        return is_clear and trial.loss < self.first.loss and not self._claims(trial)

    def _tried(self, values: Floats) -> Trial:
        """A new trial, which becomes the best if it pays for its terms."""

        def cost(trial: Trial) -> float:
            return trial.loss * (1 + PRICE * len(self._claims(trial)))

        trial = self.patches.trial(values)
        if cost(trial) < cost(self.best) and self._shows_in_detail(trial, self.best):
            self.best, self._least_loss = trial, trial.loss
        return trial

    def _descend(self) -> None:
        """Steps for as long as they gain."""
        for _ in range(STEPS):
            if (values := self.steps.after(self.patches, self.best)) is None:
                return
            if (trial := self._tried(values)) is self.best:
                continue
            if trial.loss > self.best.loss:
                if self.best is not self.first and not self._pays(self.best, FIRST_PRICE):
                    halfway = (values + self.best.values) / 2
                    self._tried(np.where(values == self.start, values, halfway))
                return
            if values[MOUNTANT] == self.best.values[MOUNTANT]:
                return
            if self.best.values[MOUNTANT] != self.start[MOUNTANT] or self.unknown:
                return
            self.steps.give_up("mountant")  # The gain may be that of the other terms.

    def _close_in(self) -> None:
        """Steps that follow the slopes alone. Only their end has to pass the held-out pixels.

        A short trial favours too little aberration, as less blur is undone sooner. So the specimen
        goes on converging, unless that only fits noise.
        """
        values, before = self.best.values, self.start
        last = self.patches.trial(values, self.best)
        is_noisy = last.loss > (1 - CONVERGED) * self.best.loss
        if is_noisy:  # Noise sways these two, so they are not taken up at this point.
            last = self.best
            for term in {"spherical", "mountant"} - {*self._claims(last), *self.unknown}:
                self.steps.give_up(term)
        for count in range(CLOSING_STEPS):
            if count:
                last = self.patches.trial(values, None if is_noisy else last)
            if (stepped := self.steps.after(self.patches, last)) is None:
                break
            # An entry that turns back has overshot, and goes only half of the way.
            is_halved = ((stepped - values) * (values - before) < 0) & (stepped != self.start)
            before, values = values, np.where(is_halved, (values + stepped) / 2, stepped)
        if (values == self.best.values).all():
            return
        closed = last if is_noisy and (last.values == values).all() else self.patches.trial(values)
        gain = 1 - closed.loss / self.first.loss
        if is_noisy and self.first.smooth_share < HAZY / 2:
            passes = gain > -FIRST_PRICE  # The terms are supported, and noise hides their size.
        else:
            passes = gain > KEPT_GAIN * self.gain and self._shows_in_detail(closed, self.first)
        if passes:
            self.best, self._least_loss = closed, min(self._least_loss, closed.loss)

    def _narrow(self) -> None:
        """Tries other sizes and rims of the pupil, by whole steps and then by a short one."""

        def gains(term: str, steps: float) -> bool:
            (entry,), values = TERMS[term], self.best.values.copy()
            values[entry] = min(values[entry] * FACTORS[term] ** steps, HIGHEST[entry])
            is_new = LOWEST[entry] <= values[entry] != self.best.values[entry]
            return bool(is_new) and self._tried(values) is self.best

        for term in (term for term in FACTORS if term in self.terms):
            at = self.best
            for way in 1, -1:
                while gains(term, way):
                    pass
                if self.best is not at:
                    if not gains(term, -SHORT_STEP):
                        gains(term, SHORT_STEP)
                    break
