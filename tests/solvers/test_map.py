"""`map` against a general-purpose optimiser, against EM, and against a real confocal stack."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy import ndimage, optimize

import refocal
from problems import CONFOCAL, cell, dense, least_error
from refocal.solving.fitter import fit_solver
from refocal_solvers import DepthVariantEm, MaximumAPosteriori
from refocal_solvers.penalty import PenaltyGradient

PRIORS = ["adaptive-roughness", "goods-roughness", "total-variation", "hessian", "sparsity"]
SIDES = (2.5, 1.25, 1)
LEVEL = 30


def ahead(values, axis):
    return np.diff(values, axis=axis, append=values.take([-1], axis)) / SIDES[axis]


def penalty(prior, x):
    """From the definitions, with none of the solver's code."""
    if prior == "sparsity":
        return x.sum()
    rough = sum(ahead(np.sqrt(x), axis) ** 2 for axis in range(3))
    if prior == "goods-roughness":
        return 4 * rough.sum()
    if prior == "adaptive-roughness":
        knee = 0.3 * np.sqrt(LEVEL)
        return (2 * rough + 76 * knee * (np.sqrt(rough + knee**2) - knee)).sum()
    parts = [ahead(x, axis) for axis in range(3)]
    if prior == "hessian":
        parts = [
            np.diff(parts[a], axis=a, prepend=0) / SIDES[a] if a == b else ahead(parts[a], b)
            for a, b in np.ndindex(3, 3)
        ]
    return (np.sqrt(sum(part**2 for part in parts) + (0.2 * x) ** 2) - 0.2 * x).sum()


@pytest.mark.parametrize("prior", PRIORS)
def test_finds_what_an_optimiser_finds(prior):
    shape, weight = (3, 3, 4), 0.03
    problem = dense(shape, tuple(0.1 * side for side in SIDES))
    data = problem.data.ravel()

    def objective(root):
        expected = problem.imaging.matrix @ root**2 + 3
        misfit = (expected - data - data * np.log(expected / data)).sum()
        return misfit + weight * penalty(prior, root.reshape(shape) ** 2)

    best = optimize.minimize(objective, np.sqrt(data, dtype=float), method="BFGS")
    keys = {"name": prior} | ({"level_counts": LEVEL} if prior == "adaptive-roughness" else {})
    solver = MaximumAPosteriori(prior=keys, weight=weight, iterations=1500)
    found = refocal.solve(problem, solver).volumes.ravel()
    assert objective(np.sqrt(found, dtype=float)) == pytest.approx(best.fun, rel=1e-4)
    assert refocal.relative_error(found, best.x**2) < 0.005


@pytest.mark.parametrize("prior", PRIORS)
def test_every_device_and_scale_give_the_same(prior, device):
    solver = MaximumAPosteriori(prior=prior, weight=0.03, iterations=12)
    expected = refocal.solve(dense((3, 4, 5), (2, 1, 1)), solver).volumes
    problem = dense((3, 4, 5), (2, 1, 1), device)
    faint = replace(problem, data=1e-15 * problem.data, background=1e-15 * problem.background)
    assert refocal.relative_error(1e15 * refocal.solve(faint, solver).volumes, expected) < 1e-3


@pytest.mark.parametrize("prior", PRIORS)
def test_blocks_have_no_seams(prior, monkeypatch):
    problem, _ = cell(100, shape=(8, 12, 12))
    estimate = np.random.default_rng(0).random((1, *problem.grid.shape), np.float32)
    slopes = np.zeros((2, *estimate.shape), np.float32)
    prior = MaximumAPosteriori(prior=prior).prior
    for slope, values in zip(slopes, (1 << 30, 1000), strict=True):
        monkeypatch.setattr(problem.device, "piece_values", values)
        PenaltyGradient(problem, prior, problem.device).subtract(1, estimate, slope)
    np.testing.assert_allclose(*slopes, rtol=1e-4, atol=1e-4)


def test_derivatives_are_true_on_uneven_planes():
    depths = np.array([-3, -1.5, -0.5, 0, 0.5, 1, 2, 4])
    grid = refocal.Grid(
        tuple(depths), tuple(np.gradient(depths)), (0.25, 0.1), (5, 5), (3, 0, 0), (3, 5, 5)
    )
    z, y, x = np.meshgrid(depths / 0.1, 2.5 * np.arange(5), np.arange(5), indexing="ij")
    space = refocal.Space(grid, refocal.cpu())
    laplacian = space.divergence(space.slopes((z**2 + 2 * y**2 + 4 * x**2)[None]))
    np.testing.assert_allclose(laplacian[0, 1:-1, 1:-1, 1:-1], 14, rtol=1e-5)


def test_by_default_beats_em_at_its_best_on_a_dim_stack_and_stays():
    problem, error = cell(40)
    solution = refocal.solve(problem, MaximumAPosteriori())
    assert error(solution.volumes) < least_error(problem, error, DepthVariantEm(iterations=100))
    assert np.array_equal(refocal.solve(problem, solution.solver).volumes, solution.volumes)
    later = refocal.solve(problem, solution.solver.but(iterations=300))
    assert error(later.volumes) == pytest.approx(error(solution.volumes), rel=0.05)


def test_the_weight_follows_the_photons_and_not_the_gain():
    def weight(problem):
        return fit_solver(problem, MaximumAPosteriori()).weight

    dim, bright = cell(40)[0], cell(2000)[0]
    amplified = replace(dim, data=37 * dim.data, background=37 * dim.background)
    assert weight(amplified) == pytest.approx(weight(dim), rel=0.1)
    assert weight(dim) > 2 * weight(bright)


def test_a_settled_prior_smooths_a_frame_the_same_whatever_else_it_holds():
    problem, _ = cell(100, shape=(8, 12, 12))
    solver = MaximumAPosteriori(weight=0.01).settle(problem)
    estimate = np.random.default_rng(0).random((1, *problem.grid.shape), np.float32)
    slopes = np.zeros((2, *estimate.shape), np.float32)
    for slope, scale in zip(slopes, (1, 100), strict=True):
        penalty = PenaltyGradient(
            replace(problem, data=scale * problem.data), solver.prior, problem.device
        )
        penalty.subtract(1, estimate, slope)
    assert slopes.any()
    np.testing.assert_array_equal(*slopes)


def test_the_default_prior_keeps_dim_beads_sharper_than_goods():
    problem, error = cell(40, CONFOCAL, (0.2, 0.07, 0.07), specimen={"name": "beads", "count": 5})
    solvers = MaximumAPosteriori(), MaximumAPosteriori(prior="goods-roughness")
    adaptive, goods = (error(refocal.solve(problem, solver).volumes) for solver in solvers)
    assert adaptive < 0.9 * goods


def test_a_plugin_adds_a_prior(install):
    install(
        "tikhonov",
        '''
        import refocal

        class Tikhonov(refocal.Prior):
            """The square."""
            name = "tikhonov"
            def penalty(self, density, space): return density**2 / 2
            def gradient(self, density, space): return 1 * density
            def stiffness(self, space): return 5.0

        @refocal.hookimpl
        def refocal_priors(): return [Tikhonov]
        ''',
    )
    keys = {"name": "map", "prior": "tikhonov", "weight": 0.2, "iterations": 60}
    solver, problem = refocal.load_recipe({"solver": keys}).build_solver(), dense((3, 4, 5), SIDES)
    held, free = (refocal.solve(problem, each).volumes for each in (solver, solver.but(weight=0)))
    assert held.max() < 0.5 * free.max()


@pytest.mark.parametrize(("solver", "least"), [("dv-em", 0.91), ("map", 0.958)])
def test_defaults_bring_a_real_widefield_stack_near_its_confocal_twin(data, solver, least):
    both = tifffile.imread(data / "stacks/nucleus-confocal-and-widefield.tif")
    confocal = ndimage.shift(both[:, 0].astype(float), (-2.3, 0.2, 3.6), order=1)
    water = {"na": 1.2, "immersion_index": 1.333, "sample_index": 1.333, "emission_nm": 460}
    restored = refocal.restore(
        both[:, 1],
        microscope={"name": "widefield", **water},
        voxel_um=(0.4994, 0.5119, 0.5119),
        first_focus_um=0,
        z_direction="into-sample",
        background=640,
        solver=solver,
    )
    assert np.corrcoef(restored.volume.ravel(), confocal.ravel())[0, 1] > least


def test_the_weight_survives_interpolation_which_spreads_the_noise():
    problem, _ = cell(400, CONFOCAL)
    shifted = ndimage.shift(problem.data, (0, 0, 0.5, 0.5), order=1, mode="nearest")
    weights = [
        fit_solver(each, MaximumAPosteriori()).weight
        for each in (problem, replace(problem, data=shifted))
    ]
    assert weights[1] > weights[0] / 2


def test_a_bright_stack_is_as_good_as_em_at_its_best():
    problem, error = cell(
        10_000, specimen={"name": "cell", "filaments": 0, "shells": 4, "spots": 0}
    )
    found = error(refocal.solve(problem, MaximumAPosteriori()).volumes)
    assert found < 1.05 * least_error(problem, error, DepthVariantEm(iterations=150))
