import numpy as np

import refocal
from problems import cell
from runs import KEYS


def test_a_tall_stacks_weight_is_found_on_its_clearest_planes():
    problem, _ = cell(400, shape=(64, 12, 12))
    stack, empty = problem.data[0], np.random.default_rng(0).poisson(5, (70, 12, 12))
    seen = []

    class Watching(refocal.Solver):
        """Notes its sample."""

        name = "watching"
        level: float | refocal.Auto = "auto"

        def settle(self, problem):
            seen.append(problem.data[0])
            return self.but(level=1)

        def steps(self, problem):
            yield refocal.Step(problem.start())

    keys = KEYS | {"solver": Watching(iterations=1), "background": 5}
    refocal.restore(np.concatenate([empty, stack]), **keys)
    assert seen[0].shape == stack.shape
    assert (seen[0] - 5).sum() > 0.7 * (stack - 5).sum()


def test_a_solver_says_when_it_has_converged():
    class Halving(refocal.Solver):
        """Its distance from the limit halves at each step."""

        name = "halving"
        converges = True
        tolerance: float

        @property
        def convergence(self):
            return {"span": 1, "tolerance": self.tolerance}

        def steps(self, problem):
            for count in range(1, 99):
                yield refocal.Step(problem.start() * (1 + 0.5**count))

    problem, _ = cell(40, shape=(4, 8, 8))
    counts = [refocal.solve(problem, Halving(tolerance=each)).iterations for each in (0.1, 0.001)]
    assert counts == [4, 10]


def test_the_default_solver_has_a_history_of_its_deviance():
    problem, _ = cell(400, shape=(4, 8, 8))
    keys = KEYS | {"solver": {"weight": 0.01, "iterations": 8}}
    deviance = refocal.restore(problem.data[0], **keys).history["deviance"]
    assert 0 < deviance[-1] < deviance[0]
