"""Expectation maximisation: Preza and Conchello's Eq. 11, and Broxton et al.'s Eq. 9."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic import Field

from refocal import Array, Problem, Solver, Step


class DepthVariantEm(Solver):
    """Maximum likelihood for photon counts, by expectation maximisation."""

    name = "dv-em"

    accelerate: bool = Field(True, description="False gives the papers' plain update.")

    def steps(self, problem: Problem) -> Iterator[Step]:
        device, imaging = problem.device, problem.imaging
        point, estimate = problem.start(), problem.start()
        prediction, ratio = device.empty(problem.data.shape), device.empty(problem.data.shape)
        gathered = device.empty(point.shape)
        counts = problem.data, problem.background, problem.weights, problem.floor
        for age in count():
            imaging.forward(point, prediction)
            device.map(_ratio, prediction, *counts, out=[ratio])
            imaging.adjoint(ratio, gathered)
            momentum = device.array([[[[age / (age + 3) * self.accelerate]]]])
            parts = point, estimate, gathered, problem.sensitivity, momentum
            device.map(_update, *parts, out=[point, estimate])
            yield Step(estimate, prediction)


class RichardsonLucy(DepthVariantEm):
    """Richardson-Lucy: the same update as dv-em, under its other name."""

    name = "rl"


def _ratio(
    xp: Any, prediction: Array, data: Array, background: Array, weights: Array, floor: Array
) -> tuple[Array]:
    return (weights * xp.maximum(data, 0.0) / xp.maximum(prediction + background, floor),)


def _update(
    xp: Any, point: Array, previous: Array, gathered: Array, sensitivity: Array, momentum: Array
) -> tuple[Array, Array]:
    estimate = point * xp.maximum(gathered / sensitivity, 0.0)
    return xp.maximum(estimate + momentum * (estimate - previous), 0.1 * estimate), estimate
