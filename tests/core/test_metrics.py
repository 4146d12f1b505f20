import numpy as np
import pytest
from scipy.special import kl_div

from refocal import i_divergence, relative_error, smoothed_error

TRUTH, ESTIMATE = np.random.default_rng(0).random((2, 6, 12, 12), np.float32)
VOXEL_UM = (0.2, 0.1, 0.1)


def test_the_i_divergence_is_scipys():
    truth = TRUTH * (TRUTH > 0.5)
    assert i_divergence(ESTIMATE, truth) == pytest.approx(kl_div(truth, ESTIMATE).sum(), rel=1e-5)
    assert i_divergence(truth, truth) == pytest.approx(0, abs=1e-9)


def test_a_negative_estimate_has_a_large_but_finite_i_divergence():
    assert i_divergence(ESTIMATE, TRUTH) < i_divergence(ESTIMATE - 0.5, TRUTH) < np.inf


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_errors_do_not_depend_on_the_unit(scale):
    assert relative_error(1.25 * scale * TRUTH, scale * TRUTH) == pytest.approx(0.25)
    scaled = smoothed_error(scale * ESTIMATE, scale * TRUTH, VOXEL_UM)
    assert scaled == pytest.approx(smoothed_error(ESTIMATE, TRUTH, VOXEL_UM), rel=1e-5)


def test_the_smoothed_error_of_a_displaced_point_is_that_of_two_gaussians():
    truth = np.zeros((21, 41, 41))
    truth[10, 20, 20] = 1
    error = smoothed_error(7 * np.roll(truth, 3, axis=2), truth, (-0.1, 0.04, 0.04))
    overlap = np.exp(-(0.12**2) / (4 * 0.08**2))
    assert error == pytest.approx(np.sqrt(1 - overlap**2), rel=1e-3)
    assert smoothed_error(0 * truth, truth, VOXEL_UM) == 1
