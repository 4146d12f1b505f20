"""Maximum a posteriori: the Poisson likelihood, less a weighted penalty."""

import math
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field

from refocal import Auto, Prior, Problem, Solver, Step, sample
from refocal_solvers.em import SETTLING_ITERATIONS, SHARP_ITERATIONS
from refocal_solvers.map_state import MapState
from refocal_solvers.weight import best_weight


class MaximumAPosteriori(Solver):
    """The likelihood of photon counts with a prior, which keeps noise from growing."""

    name = "map"
    converges = True
    volumes = 4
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
        le=SHARP_ITERATIONS,
        description="How many early iterations take long steps without the prior. By default "
        f"{SHARP_ITERATIONS}, or fewer, so that the prior acts in half of all iterations.",
    )

    @property
    def usual_iterations(self) -> int:
        return 120

    def settle(self, problem: Problem) -> Self:
        if self.weight != "auto":
            return self.but(prior=self.prior.settle(problem))
        window = sample(problem)  # Once for both, as it builds an operator.
        prior = self.prior.settle(window)
        return self.but(prior=prior, weight=best_weight(window, prior))

    def steps(self, problem: Problem) -> Iterator[Step]:
        settled = self.settle(problem)
        state = MapState(problem, settled.prior)
        count = self.head_start
        if count is None:
            half = math.inf if self.iterations == "auto" else self.iterations // 2
            count = int(min(SHARP_ITERATIONS, half - 1 - SETTLING_ITERATIONS))
        if count > 0:
            yield from state.sharp_steps(count)
        while True:
            yield state.penalised_step(float(settled.weight))
