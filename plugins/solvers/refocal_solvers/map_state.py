"""EM's step, turned by a prior's gradient and shortened by its stiffness.

Each voxel is multiplied by 1 + (likelihood's slope - weight * prior's gradient) / (A'w + weight *
stiffness), so the estimate comes to rest exactly where the penalised likelihood is greatest.
"""

from refocal import Prior, Problem, Step
from refocal_solvers.em import USUAL_DRAG, EmState
from refocal_solvers.penalising import Penalising


class MapState(EmState):
    def __init__(self, problem: Problem, prior: Prior) -> None:
        super().__init__(problem)
        level = self.device.xp.max(self.point, axis=(1, 2, 3), keepdims=True)
        if prior.unit_counts:
            level[...] = prior.unit_counts
        self.penalising = Penalising(problem, prior, level)

    def penalised_step(self, weight: float) -> Step:
        self.drag = USUAL_DRAG  # A prior pulls back, so with less the estimate would swing.
        self.find_slope()
        self.penalising.subtract(weight, self.point, self.slope)
        return self.climb(accelerate=True, damping=weight * self.penalising.stiffness)
