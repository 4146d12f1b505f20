"""EM against the equation written out with a dense matrix, and on cases that are hard for it."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refocal
from problems import cell
from refocal_operators import Strata
from refocal_psf import Confocal, Widefield
from refocal_solvers import DepthVariantEm

OPTICS = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}


def beads(shape, pixel=0.08, background=5.0, peak=500, psf=None, device=None, seed=0):
    """A problem with a few points in it, and the specimen."""
    psf = psf or Widefield(**OPTICS)
    acquisition = refocal.Acquisition(shape, (0.2, pixel, pixel), 1.0, "into-sample")
    grid = Strata().grid(psf, acquisition)
    random = np.random.default_rng(seed)
    specimen = np.zeros((1, *grid.shape), np.float32)
    specimen[0][grid.crop][*(random.integers(size, size=4) for size in shape)] = 1
    image = Strata().imaging(psf, acquisition, grid, refocal.cpu()).project(specimen).clip(0)
    data = random.poisson(image * peak / image.max() + background)
    one = np.ones((1, 1, 1, 1))
    imaging = Strata().imaging(psf, acquisition, grid, device or refocal.cpu())
    problem = refocal.Problem.of(imaging, refocal.Measurement(data, background * one, one))
    return problem, specimen * peak / image.max()


def deviances(problem, iterations, **keys):
    steps = islice(DepthVariantEm(**keys).steps(problem), iterations)
    return np.array([problem.deviance(problem.imaging.project(s.estimate)).item() for s in steps])


def test_the_plain_update_is_the_papers(device):
    matrix = np.random.default_rng(0).random((24, 24))
    data = np.random.default_rng(1).poisson(30, 24)

    class Dense(refocal.Imaging):
        def forward(self, specimen, out, matrix=matrix):
            product = matrix @ device.host(specimen).ravel()
            out[...] = device.array(product.reshape(out.shape))
            return out

        def adjoint(self, image, out):
            return self.forward(image, out, matrix.T)

    grid = refocal.Grid.like(refocal.Acquisition((2, 3, 4), (1, 1, 1)))
    one = np.ones((1, 1, 1, 1))
    measurement = refocal.Measurement(data.reshape(1, 2, 3, 4), 3 * one, one)
    problem = refocal.Problem.of(Dense(grid, grid.shape, device), measurement)
    expected = device.host(problem.start()).ravel()
    for _ in range(10):
        expected = expected * (matrix.T @ (data / (matrix @ expected + 3))) / matrix.sum(axis=0)
    solution = refocal.solve(problem, DepthVariantEm(accelerate=False, iterations=10))
    np.testing.assert_allclose(solution.volumes.ravel(), expected, rtol=1e-4)


@pytest.mark.parametrize("background", [0, 5])
def test_the_plain_update_never_lowers_the_likelihood(background):
    problem, _ = beads((10, 16, 16), background=background)
    assert np.all(np.diff(deviances(problem, 40, accelerate=False)) < 0)


@settings(max_examples=8)
@given(
    shape=st.tuples(st.integers(1, 40), st.sampled_from([1, 12]), st.integers(8, 20)),
    pixel=st.sampled_from([0.07, 0.1, 0.2, 0.5]),
    background=st.sampled_from([0, 20]),
    peak=st.sampled_from([20, 20_000]),
    psf=st.sampled_from([None, Confocal(**OPTICS, excitation_nm=488, pinhole_au=1)]),
)
def test_acceleration_is_stable_and_ends_ahead(shape, pixel, background, peak, psf):
    problem, _ = beads(shape, pixel, background, peak, psf)
    plain, fast = deviances(problem, 40, accelerate=False), deviances(problem, 40)
    assert fast.max() < 3 * plain[0]
    assert fast[-1] < 1.02 * plain[-1]


def test_the_head_start_gains_detail_and_keeps_the_light():
    problem, specimen = beads((32, 24, 24), peak=5000)
    at_beads = specimen[:, *problem.grid.crop] > 0
    fast = refocal.solve(problem, DepthVariantEm(iterations=14)).volumes
    plain = refocal.solve(problem, DepthVariantEm(iterations=42, accelerate=False)).volumes
    assert fast[at_beads].sum() > plain[at_beads].sum()
    light = (problem.data - problem.background).sum()
    for step in islice(DepthVariantEm().steps(problem), 4, 20):
        assert problem.imaging.project(step.estimate).sum() == pytest.approx(light, rel=0.05)


def test_the_head_start_does_not_swing_on_bright_beads():
    problem, error = cell(10_000, shape=(32, 48, 48), specimen={"name": "beads", "count": 8})
    steps = islice(DepthVariantEm().steps(problem), 11, 25)
    errors = [error(problem.written(step.estimate)) for step in steps]
    assert max(errors) < 1.5 * errors[-1]


def test_momentum_does_not_sweep_the_light_from_a_dim_stack():
    problem, _ = beads((24, 48, 48), pixel=0.1, background=20, peak=30)
    steps = islice(DepthVariantEm().steps(problem), 18, 100)
    light = [problem.imaging.project(step.estimate).sum() for step in steps]
    assert min(light) > 0.75 * light[-1]


@pytest.mark.parametrize("scale", [1e-15, 1e6])
def test_every_device_and_scale_give_the_same_volume(device, scale):
    solver = DepthVariantEm(iterations=22)
    expected = refocal.solve(beads((16, 8, 12))[0], solver).volumes
    problem, _ = beads((16, 8, 12), device=device)
    counts = scale * problem.data, scale * problem.background
    volumes = refocal.solve(
        refocal.Problem(problem.imaging, *counts, problem.weights), solver
    ).volumes
    assert np.linalg.norm(volumes / scale - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("accelerate", [False, True])
def test_only_the_image_of_the_estimate_itself_is_called_exact(accelerate):
    problem, _ = beads((4, 8, 8))
    for step in islice(DepthVariantEm(accelerate=accelerate).steps(problem), 3):
        is_same = np.array_equal(step.prediction, problem.imaging.project(step.estimate))
        assert step.is_exact == is_same == (not accelerate)
