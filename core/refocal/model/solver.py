"""Solvers: what inverts a linear map. A solver only yields steps; `solve` owns the loop."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from refocal.arrays.device import Array
from refocal.components.component import Auto, Component
from refocal.model.parameter import Parameter, declared_parameters
from refocal.model.problem import Problem

MAX_ITERATIONS = 1_000_000


@dataclass(frozen=True)
class Step:
    """One iteration's result. Its arrays are lent: the next iteration may write over them."""

    estimate: Array
    prediction: Array | None = None
    """The image, without background, that the iteration computed on its way, if any.

    It may belong to an earlier or an extrapolated point, so as a rule it only steers.
    """
    provisional: bool = False
    """True during a warm-up whose fit may worsen on the way, where `auto` must not stop."""
    cut_short: Callable[[], dict[str, Any]] | None = None
    """Ends the warm-up, which `auto` asks once it gains no detail. Returns the keys that say so."""
    is_exact: bool = False
    """True if the prediction is the image of this very estimate, and so may be reported."""


class Solver(Component):
    """An algorithm. Its fields are the recipe's `solver` keys."""

    plugin_hook = "solver", "refocal_solvers"

    volumes: ClassVar[float] = 4
    """How many arrays of the estimate's size it holds, for predicting memory."""
    images: ClassVar[float] = 2
    """How many arrays of the data's size it holds."""
    converges: ClassVar[bool] = False
    """True if more iterations do no harm. `auto` then waits for it to converge."""

    iterations: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)] | Auto = Field(
        "auto", description="How many iterations to run; auto stops before noise is fitted."
    )
    held_out_seed: Annotated[int, Field(ge=0)] | None = Field(
        None,
        description="Picks the few pixels that are left out of the fit, by which iterations: auto "
        "judges it. A run record has it, so that the run can be repeated. null holds none out.",
    )

    @property
    def usual_iterations(self) -> int:
        """About how many iterations it needs. `auto` measures its progress against this."""
        return 150

    @property
    def convergence(self) -> dict[str, Any]:
        """For one that converges, the keys of the `Converged` that `auto` then means."""
        return {}

    def settle(self, problem: Problem) -> Self:
        """A copy with the automatic keys filled in that follow from a sample of the data.

        It is called again once any `parameters` are fitted.
        """
        return self

    def parameters(self, problem: Problem) -> list[Parameter]:
        """The keys that are then to be fitted, by trial restorations of that sample."""
        return declared_parameters(self)

    @abstractmethod
    def steps(self, problem: Problem) -> Iterator[Step]:
        """Yields once for each iteration, for as long as it is asked or until it is done."""
