"""Gauss-Newton steps, in those terms on which the patches' blocks agree."""

from collections.abc import Sequence

import numpy as np

from refocal.estimation.wavefront.patches import Patches, Trial
from refocal.estimation.wavefront.slopes import normal_equations
from refocal.estimation.wavefront.terms import FOCUS, HIGHEST, LOWEST, MOUNTANT, TERMS, ZERNIKE
from refocal.model.geometry import Floats

SHOWN = 0.7
"""About the share of a wrong pupil's effect that is left in the residual. The specimen takes up
the rest, so a step for a fixed specimen would be too short by this factor."""
SHOWN_RANGES = (0.2, 1.0), (0.5, 1.2)
"""Its range once it is measured: for the terms that are not round, and for those that are."""
SHOWN_OF_DEPTH = 0.65
"""A further such factor, for what only a depth or a mountant can do to the PSF."""
SIGMAS, ROUND_SIGMAS = 3.0, 1.5
"""How many standard errors a term has to lie from its start to be tried. The round ones stand in
for each other, so that each is less sure than their sum."""
ROUND = {"spherical", "mountant", "focus"}
VAGUEST = {"mountant": 0.05, "focus": 5.0}
"""The errors from which a stack is taken not to show these at all."""
LEAST_ERRORS = np.array([*[0.002] * (len(ZERNIKE) - 1), 0.007, 0, 0, 0.014, 0.3])
"""The errors that all blocks have in common, as found through simulated perfect optics."""
LONGEST = np.array([*[0.08] * len(ZERNIKE), 1, 1, 0.06, 3.0])
"""The longest step in each entry."""
SETTLED = 0.8
"""A step is not tried if it moves no entry by this share of its standard error."""


class Steps:
    """Proposes the values that follow a trial's."""

    def __init__(self, start: Floats, terms: Sequence[str], unknown: Sequence[str]) -> None:
        self.start, self.terms, self.unknown = start, terms, unknown
        self.errors = np.full(len(start), np.nan)
        """Each entry's standard error at the last step. NaN if it has none."""
        self._shown = np.full(len(start), SHOWN)
        self._last: tuple[Floats, Floats] | None = None

    def give_up(self, term: str) -> None:
        self.terms = [each for each in self.terms if each != term]

    def after(self, patches: Patches, trial: Trial) -> Floats | None:
        """The next values, or None if they lie within the errors of the trial's own."""
        if not (terms := self.terms):
            return None
        entries = [entry for term in terms for entry in TERMS[term]]
        groups = {term: [entries.index(entry) for entry in TERMS[term]] for term in terms}
        curvatures, slopes = normal_equations(patches, trial, entries)
        if not trial.is_continued:
            self._measure_shown(trial.values, entries, curvatures.sum(axis=0), slopes.sum(axis=0))
        curvatures *= np.sqrt(np.outer(self._shown[entries], self._shown[entries]))
        moved, least = (trial.values - self.start)[entries], LEAST_ERRORS[entries]
        free, errors = _supported(curvatures, slopes, moved, groups, least, self.unknown)
        self.errors[entries], step = errors, np.zeros(len(self.start))
        step[entries] = -moved
        if free:
            curvature, kept = curvatures.sum(axis=0), np.take(entries, free)
            pull = slopes.sum(axis=0) + curvature @ (moved * ~np.isin(entries, kept))
            own = curvature[np.ix_(free, free)]
            alone = 1 / np.maximum(np.diag(np.linalg.pinv(own)), 1e-30)
            own -= np.diag((1 - SHOWN_OF_DEPTH) * alone * np.isin(kept, (MOUNTANT, FOCUS)))
            step[kept] = np.linalg.pinv(own) @ pull[free]
        values = trial.values + step / max(np.abs(step / LONGEST).max(), 1)
        values = np.where(np.isclose(values, self.start), self.start, values.clip(LOWEST, HIGHEST))
        return values if np.any(np.abs(values - trial.values)[entries] > SETTLED * errors) else None

    def _measure_shown(
        self, values: Floats, entries: list[int], curvature: Floats, slope: Floats
    ) -> None:
        """Corrects that share by how the last step changed the slope, as in the secant method."""
        slopes = np.zeros(len(values))
        slopes[entries] = slope
        if self._last:
            is_round = np.arange(len(values)) >= TERMS["spherical"][0]
            for own, limits in zip((~is_round, is_round), SHOWN_RANGES, strict=True):
                step = (values - self._last[0]) * own
                if (expected := step[entries] @ curvature @ step[entries]) > 0:
                    measured = (self._last[1] - slopes) @ step / expected
                    self._shown[own] = np.clip(max(measured, self._shown[own][0] / 2), *limits)
        self._last = values, slopes


def _supported(
    curvatures: Floats,
    slopes: Floats,
    moved: Floats,
    groups: dict[str, list[int]],
    least: Floats,
    unknown: Sequence[str],
) -> tuple[list[int], Floats]:
    """The entries whose estimates lie well away from their start, and all standard errors.

    The weakest group is put back to its start, in turn, until all that are left are significant.
    The errors come from the scatter between blocks, so they hold the specimen's own bias too.
    """
    curvature, slope = curvatures.sum(axis=0), slopes.sum(axis=0)
    left = slopes - curvatures @ (np.linalg.pinv(curvature) @ slope)
    pull, scatter = slope + curvature @ moved, left.T @ left
    errors, kept = np.zeros(len(moved)), dict(groups)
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
