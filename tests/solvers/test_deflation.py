from itertools import islice

import numpy as np
import pytest

import refocal
from problems import CONFOCAL, cell
from refocal_solvers import MaximumAPosteriori, deflation
from refocal_solvers.coarse import CoarseGrid


@pytest.mark.parametrize("shape", [(20, 9, 14), (1, 8, 4), (3, 1, 6)])
def test_a_local_mean_is_symmetric_and_keeps_a_constant(device, shape):
    depths = np.arange(shape[0]) ** 1.2
    grid = refocal.Grid(tuple(depths), (1,) * shape[0], (1, 1), shape[1:], (0, 0, 0), shape)
    coarse = CoarseGrid(grid, device)
    weights, one, other = np.random.default_rng(0).random((3, 2, *shape), np.float32)

    def terms(xp, values, weights, share):
        return tuple(s * each for s in (1 - share, share) for each in (values * weights, weights))

    def mean(values):
        volumes = device.array(values), device.array(weights)
        knots = coarse.ratio(
            lambda slab: device.sums_along_z(terms, *slab.of(*volumes), slab.share)
        )

        def prolonged(slab):
            own, onward = coarse.ends(knots, slab)
            return device.host(own + slab.share * (onward - own))

        return np.concatenate(coarse.each_slab(prolonged), axis=1)

    np.testing.assert_allclose(mean(np.full_like(one, 3)), 3, rtol=1e-5)
    one, other = one - 0.5, other + one - 1
    forth, back = np.vdot(weights * one, mean(other)), np.vdot(weights * other, mean(one))
    assert forth == pytest.approx(back, rel=1e-3)
    assert 0 < np.vdot(weights * one, mean(one)) < 0.5 * np.vdot(weights * one, one)


def error_after(count, problem, error, **keys):
    *_, step = islice(MaximumAPosteriori(weight=3e-4, **keys).settle(problem).steps(problem), count)
    return error(problem.written(step.estimate))


def test_the_long_step_saves_over_half_of_the_iterations():
    case = cell(5000)
    assert error_after(35, *case) < error_after(70, *case, deflate=False)


def test_a_gain_that_is_far_too_large_backs_off(monkeypatch):
    case = cell(5000)
    usual = error_after(80, *case)
    monkeypatch.setattr(deflation, "_attenuation", lambda problem: deflation.MOST_GAIN)
    assert error_after(80, *case) < 1.3 * usual


def test_compiled_iterations_give_the_same(monkeypatch):
    problem, _ = cell(400, shape=(8, 12, 12))
    solver = MaximumAPosteriori(weight=0.003, iterations=12)
    plain = refocal.solve(problem, solver).volumes
    monkeypatch.setattr("refocal.arrays.cpu.COMPILED_VALUES", 1)
    compiled = refocal.solve(problem, solver).volumes
    assert 0 < np.linalg.norm(compiled - plain) < 1e-3 * np.linalg.norm(plain)


def test_auto_deflates_only_a_hazy_stack_under_a_light_prior():
    hazy, confocal = cell(400)[0], cell(400, CONFOCAL)[0]
    cases = (hazy, 0.002), (hazy, 0.2), (confocal, 0.002)
    found = [MaximumAPosteriori(weight=weight).settle(each).deflate for each, weight in cases]
    assert found == [True, False, False]
