"""The search, on losses that are known in closed form."""

import numpy as np
import pytest

from refocal import Parameter
from refocal.solving import fitter


@pytest.fixture
def best(monkeypatch):
    """`best(loss, parameter)` gives the fitted value and those that were tried."""

    def best(loss, parameter, inflation=1.0):
        tried = []

        def losses(value, _split, _solver, _parameter):
            tried.append(value)
            return loss(value), inflation

        monkeypatch.setattr(fitter, "_validation", losses)
        return fitter.fit(parameter, lambda value: (value, None), lambda _: None)[0], tried

    return best


@pytest.mark.parametrize("start", [None, 0, 4, 9])
def test_finds_the_vertex_of_a_parabola_from_any_start(best, start):
    parameter = Parameter(tuple(range(10)), start, refinements=1)
    value, tried = best(lambda x: np.exp((x - 6.3) ** 2 / 9), parameter)
    assert value == pytest.approx(6.3)
    assert len(set(tried)) == len(tried)


def test_a_positive_range_is_searched_in_ratios(best):
    value, _ = best(lambda x: 1 + abs(np.log(x / 0.02)) ** 1.5, Parameter.between(1e-3, 10))
    assert value == pytest.approx(0.02, rel=0.1)


def test_stays_within_its_range(best):
    assert best(lambda x: 9 - x, Parameter.between(-1, 1))[0] == 1


def test_a_step_has_to_gain_enough(best):
    parameter = Parameter((0, 1, 2, 3), 0, refinements=0, least_gains=(0, 0.05))
    assert best([1, 0.9, 0.88, 0.5].__getitem__, parameter)[0] == 1


@pytest.mark.parametrize(("inflation", "expected"), [(1, 1), (3, 3), (1000, 4)])
def test_a_loss_counts_for_less_where_errors_are_shared(best, inflation, expected):
    parameter = Parameter(tuple(range(9)), 0, refinements=0, least_gains=(0.02, -0.02))
    assert best(lambda value: np.exp(0.01 * value**2 + 1e-4), parameter, inflation)[0] == expected


def test_the_discount_ends_sooner_past_a_clear_minimum(best):
    parameter = Parameter(tuple(range(9)), 0, refinements=0, least_gains=(0.02, -0.02))
    assert best(lambda value: np.exp(0.1 * (value - 3) ** 2), parameter, 1000)[0] == 5
