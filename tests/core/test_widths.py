import numpy as np
import pytest

from refocal import half_width


@pytest.mark.parametrize("sigma", [1.0, 2.5, 9.0])
@pytest.mark.parametrize("centre", [40.0, 40.4])
def test_a_gaussians_width_is_found_however_it_is_sampled(sigma, centre):
    profile = np.exp(-((np.arange(90) - centre) ** 2) / (2 * sigma**2))
    assert half_width(profile, 40) == pytest.approx(2.3548 * sigma, rel=0.01)


@pytest.mark.parametrize("profile", [[1.0], [0.1, 0.5, 1.0, 0.9]])
def test_a_profile_that_ends_too_soon_has_no_width(profile):
    assert np.isnan(half_width(np.array(profile), int(np.argmax(profile))))
