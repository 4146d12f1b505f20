"""The one fitter: trial restorations of a sample, judged by pixels that are held out of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from refocal.arrays.device import Array
from refocal.model.parameter import Parameter
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.solving.stopping import Converged, Progress
from refocal.solving.validation import BufferedSplit, ValidationSplit

TRIAL_STRIDE = 6
"""A trial holds out one pixel in this many. Its result is discarded, so it can spare more."""
BAND_STRIDE = 12
"""A trial of a solver's key holds out one band in this many rows."""
DISCOUNTED = 2
"""How many steps past the best are discounted: under a very wrong model, every one would be.
One more is, if no lower value is worse, as the trials then cannot tell where harm starts."""
REFINEMENT = 0.4
"""The spacing of closer candidates, relative to that of the last ones."""
AT_REST, REST_SPAN = 0.01, 5
"""A trial of a solver that converges ends early once it changes this little in so many steps."""

TrialModel = Callable[[float], tuple[Problem, Solver]]
"""The sample's problem and the solver, with one value of a parameter."""

held_out_pixels = partial(ValidationSplit, seed=0, stride=TRIAL_STRIDE)
_bands = partial(BufferedSplit, seed=0, stride=BAND_STRIDE)


def fit(
    parameter: Parameter,
    model: TrialModel,
    hold_out: Callable[[Problem], ValidationSplit] = held_out_pixels,
) -> tuple[float, float]:
    """The best value, and the validation loss of the nearest candidate."""
    values, last = parameter.values, len(parameter.values) - 1

    tried: dict[int, tuple[float, float]] = {}

    def trial(index: int) -> tuple[float, float]:
        if index not in tried:
            problem, solver = model(values[index])
            tried[index] = _validation(problem, hold_out(problem), solver, parameter)
        return tried[index]

    def rise(index: int) -> float:
        """The logarithm of the loss's ratio to the next candidate, less where errors are shared."""
        (own, following), inflations = zip(trial(index), trial(index + 1), strict=True)
        tie = min(tried.values())[0] * (1 + abs(parameter.least_gains[1]))
        tied = [at for at, (loss, _) in tried.items() if loss <= tie]
        is_near = index - max(tied) < DISCOUNTED + (min(tried) in tied)
        return float(math.log(following / own) / (min(inflations) if is_near else 1))

    best = parameter.start
    if best is None:
        best = min(range(len(values)), key=trial)
    elif math.isfinite(trial(best)[0]):
        best = _downhill(parameter, best, rise)
    value, (loss, _) = values[best], trial(best)
    if not math.isfinite(loss):  # No pixel could be spared.
        return parameter.rounded(parameter.first_guess), loss
    if parameter.refinements and 0 < best < last:
        # The slope is linear between its values on either side, as for a parabola.
        before, after = (rise(index) - parameter.least_gains[0] for index in (best - 1, best))
        shift = before / (before - after) - 0.5 if before < after else 0.0
        offsets = REFINEMENT * np.arange(-2, 3)
        closer = _interpolated(parameter, best + np.clip(shift, -1, 1) + offsets)
        value = closer[2]
        if parameter.refinements > 1 and all(a < b for a, b in pairwise(closer)):
            again = replace(
                parameter, values=closer, start=2, refinements=parameter.refinements - 1
            )
            return fit(again, model, hold_out)
    return parameter.rounded(value), loss


def fit_solver(sample: Problem, solver: Solver) -> Solver:
    """The solver with a value for each of its automatic keys but `iterations`."""
    solver = solver.settle(sample)
    parameters = solver.parameters(sample)
    solver = solver.but(**{each.key: each.first_guess for each in parameters})
    for parameter in parameters:
        solver = _with_fitted(solver, parameter, sample)
    return solver.settle(sample) if parameters else solver


def trial_estimate(problem: Problem, solver: Solver, iterations: int) -> Array:
    """The estimate after a short restoration."""
    *_, (_, step) = zip(range(iterations), solver.steps(problem), strict=False)
    return step.estimate


def _with_fitted(solver: Solver, parameter: Parameter, sample: Problem) -> Solver:
    """The solver with one parameter fitted. The trials share a warm-up, which it cannot affect."""
    tried, warm, count = solver.but(**dict(parameter.trial_keys)), None, 0
    hold_out = held_out_pixels if sample.imaging.is_sparse else _bands
    if split := hold_out(sample):
        for step in tried.but(iterations="auto").steps(split.training):
            if not step.provisional or count + 1 >= parameter.iterations[0] / 2:
                break
            warm, count = sample.device.xp.asarray(step.estimate, copy=True), count + 1
    if count:
        left = parameter.iterations[0] - count
        sample = replace(sample, initial=warm)
        parameter = replace(parameter, iterations=(left, left))
    value, _ = fit(parameter, lambda each: (sample, tried.but(**{parameter.key: each})), hold_out)
    return solver.but(**{parameter.key: value})


def _validation(
    problem: Problem, split: ValidationSplit, solver: Solver, parameter: Parameter
) -> tuple[float, float]:
    """The loss at the end of a trial, and its variance inflation."""
    if not split:
        return math.inf, 1.0
    count, rest = 0, Converged(AT_REST, span=REST_SPAN)
    for iteration, step in enumerate(solver.steps(split.training), 1):
        count = count or parameter.iterations[not step.provisional]
        progress = Progress(iteration, count, 0, step, split.training)
        if iteration == count or (solver.converges and rest.is_met(progress)):
            break
    prediction = problem.imaging.project(step.estimate)
    return split.loss(prediction), split.variance_inflation(prediction)


def _downhill(parameter: Parameter, start: int, rise: Callable[[int], float]) -> int:
    """The index at which steps stop paying. The way that has to gain less is tried first."""
    at, steepest = start, 0.0
    for least_gain, way in sorted(zip(parameter.least_gains, (-1, 1), strict=True)):
        while 0 <= at + way < len(parameter.values):
            gain = -way * rise(min(at, at + way))
            steepest = max(steepest, gain)
            if gain <= least_gain or (parameter.knee and gain < parameter.knee * steepest):
                break
            at += way
        if at != start:
            break
    return at


def _interpolated(parameter: Parameter, indices: Array) -> tuple[float, ...]:
    values = np.log(parameter.values) if parameter.is_logarithmic else np.array(parameter.values)
    found = np.interp(indices, np.arange(len(values)), values)
    return tuple(np.ravel(np.exp(found) if parameter.is_logarithmic else found).tolist())
