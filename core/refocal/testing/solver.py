"""The contract of solvers, on a small problem that needs no other plugin."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Array, Device
from refocal.model.geometry import Floats, Grid, Shape
from refocal.model.imaging import Imaging
from refocal.model.measurement import Measurement
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.solving.automatic import solve
from refocal.solving.fitter import fit_solver
from refocal.testing.common import DeviceConformance, assert_close, through_pickle

ROUNDING = 5e-3
_IMAGE: Shape = (4, 9, 8)
_GRID = Grid(
    depths_um=(0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    thickness_um=(0.2,) * 6,
    pixel_um=(0.1, 0.1),
    plane_shape=(11, 10),
    crop_start=(1, 1, 1),
    crop_shape=_IMAGE,
)
_SPOTS = (1, 3, 4), (2, 6, 2)


class _Blur(Imaging):
    """A Gaussian blur as a matrix, from a grid with a margin of one voxel."""

    def __init__(self, device: Device) -> None:
        super().__init__(_GRID, _IMAGE, device)
        z, y, x = (
            np.exp(-((np.arange(n)[:, None] + 1 - np.arange(n + 2)) ** 2) / 2) for n in _IMAGE
        )
        self.matrix = device.array(np.kron(z, np.kron(y, x)) / (2 * np.pi))

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._times(self.matrix.mT, specimen, out)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._times(self.matrix, image, out)

    def _times(self, matrix: Array, frames: Array, out: Array) -> Array:
        xp = self.device.xp
        out[...] = xp.reshape(xp.reshape(frames, (frames.shape[0], -1)) @ matrix, out.shape)
        return out


def _spots() -> Measurement:
    """Two frames, each of one spot in a faint specimen, on a background of 100."""
    specimen = np.full((2, *_GRID.shape), 2, np.float32)
    for frame, spot, counts in zip(specimen, _SPOTS, (5000, 20_000), strict=True):
        frame[_GRID.crop][spot] = counts
    data = np.random.default_rng(0).poisson(_Blur(cpu()).project(specimen) + 100)
    one = np.ones((1, 1, 1, 1), np.float32)
    return Measurement(data.astype(np.float32), 100 * one, one)


def _restore(solver: Solver, measurement: Measurement, device: Device) -> Floats:
    return solve(Problem.of(_Blur(device), measurement), solver).volumes


class SolverConformance(DeviceConformance):
    """Give a fixture `solver`. If its iterations are `auto`, it runs 15."""

    non_negative: ClassVar[bool] = True
    """False for a linear method."""
    fits_the_data: ClassVar[bool] = True
    """False for a method that does not invert the blur, such as back-projection."""

    @pytest.fixture
    def component(self, solver: Solver) -> Solver:
        counted = solver.but(iterations=15) if solver.iterations == "auto" else solver
        return fit_solver(Problem.of(_Blur(cpu()), _spots()), counted)

    def test_finds_the_specimen(self, component: Solver, device: Device) -> None:
        volumes = _restore(component, _spots(), device)
        assert tuple(np.unravel_index(volume.argmax(), _IMAGE) for volume in volumes) == _SPOTS
        assert volumes.min() >= 0 or not self.non_negative

    def test_steps_on_the_device_and_keeps_the_problem(
        self, component: Solver, device: Device
    ) -> None:
        problem = Problem.of(_Blur(device), _spots())
        shared = problem.data, problem.background, problem.weights, problem.sensitivity
        before = [np.array(device.host(array)) for array in shared]
        for _, step in zip(range(3), component.steps(problem), strict=False):
            assert type(step.estimate) is type(problem.data)
            assert step.estimate.dtype == problem.data.dtype, "estimates are float32"
            assert step.estimate.shape == (2, *_GRID.shape)
            assert step.prediction is None or step.prediction.shape == problem.data.shape
        assert all(map(np.array_equal, map(device.host, shared), before, strict=True)), (
            "the problem changed"
        )

    def test_explains_the_data(self, component: Solver) -> None:
        if not self.fits_the_data:
            pytest.skip("this solver does not claim to")
        problem, steps = Problem.of(_Blur(cpu()), _spots()), []
        solve(problem, component, lambda progress: steps.append(progress.step.estimate.copy()))
        image = problem.imaging.project(steps[-1])
        signal = problem.data - problem.background
        assert_close(image, signal, 0.3, "the result's image is the data, less the background")

    def test_solves_each_frame_on_its_own(self, component: Solver) -> None:
        both = _spots()
        alone = _restore(component, replace(both, data=both.data[:1]), cpu())
        assert_close(
            _restore(component, both, cpu())[:1], alone, ROUNDING, "frames are independent"
        )

    @pytest.mark.parametrize("scale", [2.0**-40, 2.0**20])
    def test_scales_with_its_input(self, solver: Solver, component: Solver, scale: float) -> None:
        with_auto_keys, usual = solver.but(iterations=component.iterations), _spots()
        scaled = Measurement(scale * usual.data, scale * usual.background, usual.weights)
        expected, found = (_restore(with_auto_keys, each, cpu()) for each in (usual, scaled))
        assert_close(found / scale, expected, ROUNDING, "the result scales with the input")

    def test_ignores_pixels_of_weight_zero(self, component: Solver) -> None:
        weights = np.ones((1, *_IMAGE), np.float32)
        weights[0, :, 4, 5] = 0
        clean = replace(_spots(), weights=weights)
        spoilt = replace(clean, data=np.where(weights > 0, clean.data, 60_000))
        expected, found = (_restore(component, each, cpu()) for each in (clean, spoilt))
        assert_close(found, expected, ROUNDING, "a pixel of weight 0 has no effect")

    def test_a_dark_frame_stays_dark(self, component: Solver) -> None:
        spots = _spots()
        dark = Measurement(0 * spots.data, 0 * spots.background, spots.weights)
        assert np.abs(_restore(component, dark, cpu())).max() < 1e-3

    def test_a_worker_on_the_cpu_gets_the_same(self, component: Solver, device: Device) -> None:
        here = _restore(component, _spots(), device)
        there = _restore(through_pickle(component), _spots(), cpu())
        assert_close(here, there, ROUNDING, "the result depends only on the problem and the keys")
