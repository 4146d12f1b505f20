"""What held-out bands of rows say of the errors in them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from problems import cell
from refocal.solving.validation import BufferedSplit


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_the_variance_inflation_is_that_of_a_moving_average(width):
    problem, _ = cell(100, shape=(8, 48, 256))
    noise = np.random.default_rng(0).normal(size=problem.data.shape).astype(np.float32)
    data = 1000 + 30 * ndimage.uniform_filter1d(noise, width, mode="wrap")
    split = BufferedSplit(replace(problem, data=data), 0, 4)
    lags = np.arange(1, width)
    along_x = 1 + 2 * np.sum((1 - lags / width) * (1 - lags / 32))
    found = split.variance_inflation(np.full_like(data, 1000) - problem.background)
    assert found**0.5 == pytest.approx(along_x, rel=0.12)
