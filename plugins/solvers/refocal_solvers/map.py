"""Maximum a posteriori: the Poisson likelihood, less a weighted penalty.

Each step is a positive definite multiple of the likelihood's slope less the weighted prior's
gradient, so the estimate converges exactly to where the penalised likelihood is greatest.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field

from refocal import Auto, Parameter, Prior, Problem, Solver, Space, Step
from refocal_solvers.deflation import DeflatedStep, first_gain, is_worthwhile
from refocal_solvers.em import HEAD_START, PLAIN_ITERATIONS, USUAL_MOMENTUM, EmState
from refocal_solvers.penalty import PenaltyGradient

SHORT_HEAD_START = 4
FIRST_WEIGHT = 0.046
"""Where the search starts, relative to the sensitivity's root over the prior's curvature bound."""
WEIGHT_RATIO, WEIGHT_STEPS = 3.0, 8
"""The ratio of neighbouring candidates, and how many lie on either side of the first."""
TIE = 4e-3
"""A heavier weight that loses by less than this share is still preferred, if errors are
independent. A short trial hides the harm of a light one."""
CAUTION = 1.3
"""The best weight is raised by this factor, since the blur hides some noise from a prediction."""
TOLERANCE_PER_ROOT_WEIGHT, TOLERANCES = 1.4, (0.02, 0.07)
"""The change in 5 long steps at which the error all but ceases to fall, and its limits. It follows
the error that noise leaves, as the weight does."""
MISFIT_TOLERANCE = 0.2
ALL_ITERATIONS = 256
"""About how many a default run takes, with its weight's trials."""


class MaximumAPosteriori(Solver):
    """The likelihood of photon counts with a prior, which keeps noise from growing."""

    name = "map"
    converges = True
    volumes = 5
    images = 2

    prior: Prior = Field(
        "adaptive-roughness", validate_default=True, description="What is expected of the specimen."
    )
    weight: Annotated[float, Field(ge=0, le=1e6)] | Auto = Field(
        "auto",
        description="Of the prior against the likelihood. More is smoother. It does not depend on "
        "the data's scale. auto finds the one that best predicts held-out pixels.",
    )

    head_start: int | None = Field(
        None,
        ge=0,
        le=HEAD_START,
        description="How many early iterations take long steps without the prior. By default "
        f"{SHORT_HEAD_START} ({HEAD_START} without deflation), or fewer, so that the prior acts in "
        "half of all iterations.",
    )
    deflate: bool | Auto = Field(
        "auto",
        description="Adds a far longer step that moves light between nearby voxels. False leaves "
        "EM's step, which can take several times as many iterations. auto adds it where it pays.",
    )

    @property
    def usual_iterations(self) -> int:
        return 45 if self.deflate else 100

    @property
    def convergence(self) -> dict[str, Any]:
        if not self.deflate:
            return {"misfit_tolerance": MISFIT_TOLERANCE}
        (least, most), root = TOLERANCES, math.sqrt(float(self.weight))
        tolerance = min(max(TOLERANCE_PER_ROOT_WEIGHT * root, least), most)
        return {"span": 5, "tolerance": (0.01, tolerance), "misfit_tolerance": MISFIT_TOLERANCE}

    def settle(self, problem: Problem) -> Self:
        settled = self.but(prior=self.prior.settle(problem))
        if self.deflate != "auto" or self.weight == "auto":
            return settled
        damping = self.weight * settled.prior.stiffness(Space(problem.grid, problem.device))
        return settled.but(deflate=is_worthwhile(problem, damping))

    def parameters(self, problem: Problem) -> list[Parameter]:
        if self.weight != "auto":
            return []
        curvature = self.prior.stiffness(Space(problem.grid, problem.device))
        sensitivity = float(problem.device.xp.max(problem.sensitivity))
        first = FIRST_WEIGHT * math.sqrt(sensitivity) / max(curvature, 1)
        weight = Parameter(
            tuple(first * WEIGHT_RATIO**step for step in range(-WEIGHT_STEPS, WEIGHT_STEPS + 1)),
            start=WEIGHT_STEPS,
            key="weight",
            is_logarithmic=True,
            refinements=1,
            iterations=(60, 60),  # With fewer, a heavy weight wins by clearing the noise sooner.
            # The long head start fits the noise at once, and so shows the harm of a light weight.
            trial_keys=(("deflate", False),),
            least_gains=(TIE, -TIE),
            rounded=lambda best: float(f"{CAUTION * best:.2g}"),
        )
        return [weight]

    def steps(self, problem: Problem) -> Iterator[Step]:
        gain = first_gain(problem) if self.deflate else 0
        device = problem.device.compiling((problem.frames, *problem.grid.shape), ALL_ITERATIONS)
        state, weight = EmState(problem, device), float(self.weight)
        penalty = PenaltyGradient(problem, self.prior, device)
        damping = weight * penalty.curvature_bound
        is_warm = problem.initial is None and (yield from state.head_start(self._head_start))
        if self.deflate:
            climb = DeflatedStep(state, damping, gain).climb
        else:
            if is_warm or problem.initial is not None:
                yield from state.resume_momentum(PLAIN_ITERATIONS * is_warm)
            state.momentum = USUAL_MOMENTUM  # A prior pulls back, so more would overshoot.
            climb = partial(state.climb, accelerate=True, damping=damping)
        while True:
            state.find_slope()
            penalty.subtract(weight, state.point, state.slope)
            yield climb()

    @property
    def _head_start(self) -> int:
        usual, plain = (SHORT_HEAD_START, 0) if self.deflate else (HEAD_START, PLAIN_ITERATIONS)
        if self.head_start is not None or self.iterations == "auto":
            return usual if self.head_start is None else self.head_start
        return max(min(usual, self.iterations // 2 - 1 - plain), 0)
