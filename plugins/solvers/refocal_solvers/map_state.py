"""EM's step, turned by a prior's gradient and shortened by its stiffness.

Each voxel is multiplied by 1 + (likelihood's slope - weight * prior's gradient) / (A'w + weight *
stiffness), so the estimate comes to rest exactly where the penalised likelihood is greatest.
"""

from refocal import Prior, Problem, Step
from refocal_solvers.em import EmState
from refocal_solvers.penalising import Penalising

FRICTION = 3
"""More than EM has after its head start: a prior pulls back, and the estimate would swing."""


class MapState(EmState):
    def __init__(self, problem: Problem, prior: Prior) -> None:
        super().__init__(problem)
        level = self.device.xp.max(self.point, axis=(1, 2, 3), keepdims=True)
        self.penalising = Penalising(problem, prior, level)

    def penalised_step(self, weight: float) -> Step:
        self.friction = FRICTION
        self.find_slope()
        self.penalising.subtract(weight, self.point, self.slope)
        return self.climb(accelerate=True, damping=weight * self.penalising.stiffness)
