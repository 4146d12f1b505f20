"""EM's step, turned by a prior's gradient and shortened by its stiffness.

Each voxel is multiplied by 1 + (likelihood's slope - weight * prior's gradient) / (A'w + weight *
stiffness), so the estimate comes to rest exactly where the penalised likelihood is greatest.
"""

from typing import Any

from refocal import Array, Prior, Problem, Step
from refocal_solvers.em import BRAKE, EmState, pixel_slope, update
from refocal_solvers.penalising import Penalising

FRICTION = 3
"""More than EM has after its head start: a prior pulls back, and the estimate would swing."""


class MapState(EmState):
    def __init__(self, problem: Problem, prior: Prior) -> None:
        super().__init__(problem)
        level = self.device.xp.max(self.point, axis=(1, 2, 3), keepdims=True)
        self.penalising = Penalising(problem, prior, level)

    def penalised_step(self, weight: float) -> Step:
        """One iteration. A frame that has moved downhill loses momentum."""
        self.friction = FRICTION
        self.compare(pixel_slope)
        self.problem.imaging.adjoint(self.residual, self.slope)
        self.penalising.subtract(weight, self.point, self.slope)
        damping = self.device.array([[[[weight * self.penalising.stiffness]]]])
        (climb,) = self.advance(_damped_update, damping)
        self.age = self.device.xp.where(climb < 0, BRAKE * self.age, self.age) + 1
        return Step(self.estimate, self.prediction)


def _damped_update(
    xp: Any,
    point: Array,
    previous: Array,
    slope: Array,
    sensitivity: Array,
    least: Array,
    momentum: Array,
    damping: Array,
) -> tuple[Array, Array, Array]:
    carried, estimate = update(xp, point, previous, slope, sensitivity + damping, least, momentum)
    return carried, estimate, slope * (estimate - previous)
