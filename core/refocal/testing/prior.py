"""The contract of priors, on a grid of oblong voxels and uneven planes."""

from dataclasses import replace

import numpy as np
import pytest

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Array, Device
from refocal.arrays.stencil import Tracer
from refocal.model.geometry import Floats, Grid, Shape
from refocal.model.prior import Prior
from refocal.model.space import Space
from refocal.testing.common import DeviceConformance, assert_close

_GRID = Grid(
    depths_um=(-0.7, -0.3, 0.0, 0.2, 0.4, 0.6, 0.9),
    thickness_um=(0.4, 0.35, 0.25, 0.2, 0.2, 0.25, 0.3),
    pixel_um=(0.12, 0.1),
    plane_shape=(6, 7),
    crop_start=(2, 0, 0),
    crop_shape=(4, 6, 7),
)


def _space(shape: Shape, device: Device) -> Space:
    grid = _GRID if shape[0] > 1 else Grid((0.0,), (0.2,), _GRID.pixel_um, (1, 1), (0, 0, 0), shape)
    return Space(replace(grid, plane_shape=shape[1:]), device)


def _density(shape: Shape, spread: float = 0.5) -> Floats:
    return np.random.default_rng(0).lognormal(0, spread, (1, *shape))


class PriorConformance(DeviceConformance):
    """Give a fixture `prior`."""

    @pytest.fixture
    def component(self, prior: Prior) -> Prior:
        return prior

    @pytest.mark.parametrize("shape", [(7, 3, 4), (1, 4, 5), (7, 1, 5), (1, 1, 1)])
    def test_the_gradient_is_the_penaltys(self, prior: Prior, shape: Shape) -> None:
        space, density = _space(shape, cpu()), _density(shape)

        def total(change: Floats) -> float:
            penalty = prior.penalty(density + change / space.volumes, space)
            return float(np.sum(space.volumes * penalty))

        nudges = 1e-5 * np.eye(density.size).reshape(-1, *density.shape)
        expected = np.reshape([total(each) - total(-each) for each in nudges], density.shape) / 2e-5
        np.testing.assert_allclose(prior.gradient(density, space), expected, rtol=1e-3, atol=1e-5)

    def test_sees_no_farther_than_its_reach(self, prior: Prior) -> None:
        space, density = _space(_GRID.shape, cpu()), _density(_GRID.shape)
        before = prior.gradient(density, space)
        density[0, 3, 0, 3] *= 2
        changed = np.argwhere(np.abs(prior.gradient(density, space) - before)[0] > 1e-9)
        assert np.abs(changed - (3, 0, 3)).max(initial=0) <= prior.reach

    @pytest.mark.parametrize("spread", [0.01, 0.5])
    def test_is_no_stiffer_than_it_says(self, prior: Prior, spread: float) -> None:
        space, density = _space(_GRID.shape, cpu()), _density(_GRID.shape, spread)
        gradient, direction = prior.gradient(density, space), np.log(density)
        assert gradient.max() <= prior.stiffness(space), "a step would take a voxel below 0"
        for _ in range(30):  # The power method, on the curvature times the density.
            direction /= np.abs(direction).max() or 1
            direction = (prior.gradient(density * (1 + 1e-6 * direction), space) - gradient) / 1e-6
        assert np.abs(direction).max() <= 1.2 * prior.stiffness(space)

    def test_fuses_if_it_says_so(self, prior: Prior, device: Device) -> None:
        if not prior.fuses:
            pytest.skip("this prior does not claim to")

        def stencil(tracer: Device, density: Array) -> Array:
            return prior.gradient(density, _space(_GRID.shape, tracer))

        Tracer().source(stencil, numbers=0)  # Raises for what cannot be fused, without a GPU too.
        if subtract := device.subtractor(stencil, numbers=0):
            values, found = _density(_GRID.shape), device.zeros(_GRID.shape)
            subtract(found, device.array(values[0]))
            expected = stencil(cpu(), values)[0]
            assert_close(-device.host(found), expected, 1e-4, "one kernel gives the same")

    def test_works_on_the_device_and_keeps_the_density(self, prior: Prior, device: Device) -> None:
        values = _density(_GRID.shape)
        density = device.array(values)
        for method in prior.penalty, prior.gradient:
            found = method(density, _space(_GRID.shape, device))
            assert found.dtype == density.dtype, "results are float32"
            expected = method(values, _space(_GRID.shape, cpu()))
            assert_close(device.host(found), expected, 1e-4, "each device gives the same")
        assert_close(device.host(density), values, 1e-6, "the density is left as it is")
