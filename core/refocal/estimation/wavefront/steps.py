"""Gauss-Newton steps, in those terms on which the patches' blocks agree."""

from collections.abc import Sequence

import numpy as np

from refocal.estimation.wavefront.slopes import normal_equations
from refocal.estimation.wavefront.terms import (
    DIRECTION,
    FOCUS,
    HIGHEST,
    LOWEST,
    MOUNTANT,
    SPHERICAL,
    TERMS,
    ZERNIKE,
)
from refocal.estimation.wavefront.trials import Trials
from refocal.model.geometry import Floats

SHOWN = 0.45, 0.7
"""About the share of a wrong pupil's effect that is left in the residual: of the terms that are not
round, and of those that are. The specimen takes up the rest, so steps are lengthened by this."""
SHOWN_RANGES = (0.2, 1.0), (0.5, 1.2)
"""Its ranges once it is measured."""
SIGMAS, ROUND_SIGMAS = 3.0, 1.5
"""How many standard errors a term has to lie from its start to be tried. The round ones stand in
for each other, so that each is less sure than their sum."""
ROUND = {"spherical", "mountant", "focus"}
VAGUEST = {"mountant": 0.05, "focus": 5.0}
"""The errors from which a stack is taken not to show these at all."""
LEAST_ERRORS = 0.002, 0.004
"""The errors in waves that all blocks have in common, for the same two kinds of term, as found
through simulated perfect optics."""
LONGEST = np.array([*[0.08] * len(ZERNIKE), 1, 1, 0.06, 3.0, 1])
"""The longest step in each entry."""
IN_GLASS_UM = 1.0
"""How far the specimen may seem to reach into the coverslip, as aberrations move its focus."""


class Steps:
    """Proposes the values that follow a trial's."""

    def __init__(
        self, trials: Trials, start: Floats, terms: Sequence[str], unknown: Sequence[str]
    ) -> None:
        self.trials = trials
        self.start, self.terms, self.unknown = start, terms, unknown
        self.errors = np.full(len(start), np.nan)
        """Each entry's standard error at the last step. NaN if it has none."""
        lowest = LOWEST.copy()
        # Nothing shines in the glass, where the model would have no aberration.
        lowest[FOCUS] = trials.patches.on_coverslip_um(trials.psf, start[DIRECTION]) - IN_GLASS_UM
        self._lowest, self._highest = np.minimum(lowest, start), np.maximum(HIGHEST, start)
        self._shown = np.where(np.arange(len(start)) < SPHERICAL, *SHOWN)
        self._last: tuple[Floats, Floats] | None = None

    def after(self, last: Floats) -> Floats:
        """The next values."""
        if not self.terms:
            return last
        entries = [entry for term in self.terms for entry in TERMS[term]]
        groups = {term: [entries.index(entry) for entry in TERMS[term]] for term in self.terms}
        curvatures, slopes = normal_equations(self.trials, last, [*entries, SPHERICAL])
        # A mountant and a depth are as unsure as the spherical aberration that they cause.
        *sizes, spherical = np.sqrt(np.abs(np.diag(curvatures.sum(axis=0)))) + 1e-30
        uneven, even = LEAST_ERRORS
        least = np.where(np.less(entries, SPHERICAL), uneven, even * spherical / np.array(sizes))
        curvatures, slopes = curvatures[:, :-1, :-1], slopes[:, :-1]
        self._measure_shown(last, entries, curvatures.sum(axis=0), slopes.sum(axis=0))
        curvatures *= np.sqrt(np.outer(self._shown[entries], self._shown[entries]))
        moved = (last - self.start)[entries]
        curvature = curvatures.sum(axis=0)
        bounded: dict[int, float] = {}
        for _ in range(3):  # An entry that meets its bound stays there, and the others make do.
            step = np.zeros(len(self.start))
            step[entries] = -moved
            step[[*bounded]] = [value - last[entry] for entry, value in bounded.items()]
            own = {term: at for term, at in groups.items() if TERMS[term][0] not in bounded}
            pulls = slopes - curvatures @ step[entries]
            free, errors = _supported(curvatures, pulls, own, least, self.unknown)
            self.errors[entries] = np.where(errors > 0, errors, self.errors[entries])
            step[np.array(entries)[free]] += (
                np.linalg.pinv(curvature[np.ix_(free, free)]) @ pulls.sum(axis=0)[free]
            )
            rooms = (last + step).clip(self._lowest, self._highest)
            beyond = [
                at for at in (MOUNTANT, FOCUS) if not np.isclose(rooms[at], last[at] + step[at])
            ]
            if not beyond:
                break
            entry = beyond[0]
            is_near = abs(rooms[entry] - self.start[entry]) < self.errors[entry]
            bounded[entry] = self.start[entry] if is_near else rooms[entry]
        values = last + step / max(np.abs(step / LONGEST).max(), 1)
        values = values.clip(self._lowest, self._highest)
        return np.where(np.isclose(values, self.start), self.start, values)

    def _measure_shown(
        self, values: Floats, entries: list[int], curvature: Floats, slope: Floats
    ) -> None:
        """Corrects that share by how the last step changed the slope, as in the secant method."""
        slopes = np.zeros(len(values))
        slopes[entries] = slope
        if self._last:
            is_round = np.arange(len(values)) >= SPHERICAL
            for own, limits in zip((~is_round, is_round), SHOWN_RANGES, strict=True):
                step = (values - self._last[0]) * own
                if (expected := step[entries] @ curvature @ step[entries]) > 0:
                    measured = (self._last[1] - slopes) @ step / expected
                    self._shown[own] = np.clip(max(measured, self._shown[own][0] / 2), *limits)
        self._last = values, slopes


def _supported(
    curvatures: Floats,
    pulls: Floats,
    groups: dict[str, list[int]],
    least: Floats,
    unknown: Sequence[str],
) -> tuple[list[int], Floats]:
    """The entries whose estimates lie well away from their start, and all standard errors.

    `pulls` are the blocks' slopes at the start.
    The weakest group is put back to its start, in turn, until all that are left are significant.
    The errors come from the scatter between blocks, so they hold the specimen's own bias too.
    """
    curvature, pull = curvatures.sum(axis=0), pulls.sum(axis=0)
    left = pulls - curvatures @ (np.linalg.pinv(curvature) @ pull)
    scatter, errors, kept = left.T @ left, np.zeros(len(pull)), dict(groups)
    while kept:
        free, inverse = np.concatenate([*kept.values()]), np.zeros_like(curvature)
        inverse[np.ix_(free, free)] = np.linalg.pinv(curvature[np.ix_(free, free)])
        wanted = inverse @ pull
        errors[free] = np.sqrt(np.diag(inverse @ scatter @ inverse) + least**2)[free]
        support = {
            term: float(np.linalg.norm(wanted[own] / errors[own]))
            / (ROUND_SIGMAS if term in ROUND else SIGMAS)
            for term, own in kept.items()
        }
        if "focus" in kept and len(ROUND & kept.keys()) > 1:
            support["focus"] = np.inf  # The placement took them for depth, and has to give way.
        # Beads at one depth show no mountant, and spherical aberration says the same more plainly.
        support |= {t: 0.0 for t in VAGUEST if t in kept and errors[kept[t][0]] > VAGUEST[t]}
        # A guess needs no evidence against it. But one that does not show is the last to be put
        # back, or its wild step would leave the others no length.
        for term in kept.keys() & unknown:
            support[term] = np.inf if errors[kept[term][0]] <= VAGUEST[term] else 1
        if min(support.values()) > 1:
            return free.tolist(), errors
        del kept[min(support, key=support.__getitem__)]
    return [], errors
