"""The linear baselines against dense linear algebra."""

import numpy as np

import refocal
from problems import cell, dense
from refocal_solvers import BackProjection, LeastSquares


def weighted(device):
    """A problem, and its matrix, signal, weights and largest round trip."""
    problem = dense((3, 4, 5), (1, 1, 1), device)
    weights = np.random.default_rng(1).random(60)
    matrix, signal = problem.imaging.matrix, device.host(problem.data).ravel() - 3
    problem = problem.weighted(device.array(weights.reshape(1, 3, 4, 5)))
    return problem, matrix, signal, weights, (matrix.T @ matrix).sum(axis=1).max()


def test_least_squares_solves_the_normal_equations_and_stays(device):
    problem, matrix, signal, weights, gain = weighted(device)
    normal = matrix.T @ (weights[:, None] * matrix) + 0.05**2 * gain * np.eye(60)
    expected = np.linalg.solve(normal, matrix.T @ (weights * signal))
    found = refocal.solve(problem, LeastSquares(damping=0.05, iterations=300)).volumes
    assert refocal.relative_error(found.ravel(), expected) < 1e-4


def test_back_projection_is_the_adjoint_of_all_pixels(device):
    problem, matrix, signal, weights, gain = weighted(device)
    solution = refocal.solve(problem, BackProjection())
    assert solution.iterations == 1
    expected = matrix.T @ (weights * signal) / gain
    np.testing.assert_allclose(solution.volumes.ravel(), expected, rtol=1e-4)


def test_least_squares_by_default_improves_on_the_image():
    problem, error = cell(1000)
    assert error(refocal.solve(problem, LeastSquares()).volumes) < 0.7 * error(problem.data)
