"""`iterations: auto`, with real solvers and with scripted ones."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

import refocal
from problems import CONFOCAL, WIDEFIELD, cell, dense, least_error
from refocal.components.registry import installed
from refocal.solving.loop import MOST_ITERATIONS
from refocal.solving.plateau import ValidationPlateau
from refocal_solvers import DepthVariantEm


def scripted(problem, misses, provisional=0, **keys):
    """Solves with steps that hold their own number, and miss each pixel by up to that much."""
    noise = problem.device.array(np.random.default_rng(0).uniform(-1, 1, problem.data.shape))

    class Scripted(refocal.Solver):
        name = "scripted"

        def steps(self, problem):
            estimate = problem.start()
            for number, miss in enumerate(misses, 1):
                estimate[...] = number if np.isfinite(miss) else miss
                prediction = problem.data + float(miss) * noise
                yield refocal.Step(estimate, prediction, provisional=number <= provisional)

    seen = []
    return refocal.solve(problem, Scripted(**keys), seen.append), seen


@pytest.fixture
def plain(device):
    return dense((4, 10, 12), (1, 1, 1), device)


@pytest.fixture(autouse=True)
def any_hole_will_do(request, monkeypatch):
    if "plain" in request.fixturenames:
        monkeypatch.setattr("refocal.solving.automatic.MOST_LOST_SENSITIVITY", 1)


def test_goes_back_to_the_best_iteration(plain):
    solution, seen = scripted(plain, [5 + 3 * abs(k - 12) for k in range(1, 99)])
    assert solution.iterations == solution.solver.iterations == 12
    assert np.all(solution.volumes == 12)
    assert len(seen) <= 18
    assert all(progress.iteration <= progress.total for progress in seen)


def test_waits_out_a_warm_up(plain):
    misses = [9] * 9 + [1] + [9] * 8 + [8, 7, 3, 7, 8] + [9] * 20
    assert scripted(plain, misses, provisional=18)[0].iterations == 21


def judged(loss, detail=None, shared=0.0, usual=50, warm_up=range(1, 9), cut_short=None):
    """The kept iteration, the last one and those that were judged, for losses by iteration."""
    seen = []

    class Counting(refocal.Solver):
        name = "counting"

        def steps(self, problem):
            for number in itertools.count(1):
                arrays = 0 * problem.start() + number, 0 * problem.data + number
                yield refocal.Step(*arrays, *((True, cut_short) if number in warm_up else ()))

    def held_out_loss(prediction):
        seen.append(int(prediction.max()))
        return loss(seen[-1])

    split = SimpleNamespace(
        loss=held_out_loss,
        detail_loss=lambda prediction: (detail or loss)(prediction.max()),
        systematic_share=lambda _: shared,
    )
    stop, run = ValidationPlateau(split, usual) | refocal.MaxIterations(400), []
    solution = refocal.solve(dense((1, 2, 2), (1, 1, 1)), Counting(), run.append, stop)
    assert np.all(solution.volumes == solution.iterations)
    return solution.iterations, len(run), seen


def test_outlasts_a_swing_of_the_momentum():
    kept, last, _ = judged(lambda k: np.interp(k, [1, 40, 45, 50, 80, 200], [9, 5, 6, 5, 4, 9]))
    assert kept == pytest.approx(80, rel=0.06)
    assert last < 120


@pytest.mark.parametrize("usual", [50, 500])
@pytest.mark.parametrize(("gain", "goes_on"), [(0.003, False), (0.008, True)])
def test_goes_on_only_for_a_gain_that_is_worth_its_time(gain, goes_on, usual):
    kept, _, _ = judged(lambda k: (1 - gain) ** (k / usual), usual=usual)
    assert kept == 400 if goes_on else kept < 12


@pytest.mark.parametrize(("shared", "expected"), [(0.5, 30), (0.3, 400)])
def test_does_not_chase_a_shared_misfit_that_shrinks_slowly(shared, expected):
    assert judged(lambda k: k**-0.15, shared=shared)[0] == pytest.approx(expected, rel=0.1)


def test_later_detail_does_not_overrule_the_loss():
    assert judged(lambda k: 100 + abs(k - 20), lambda k: 1 / k, shared=0.1)[0] == 20


@pytest.mark.parametrize(
    ("rise", "shared", "expected"), [(0.02, 0.4, 12), (0.02, 0, 60), (0.002, 0.4, 60)]
)
def test_detail_overrules_only_a_misfit_and_only_if_it_is_clearly_worse(rise, shared, expected):
    def detail(k):
        return np.interp(k, [1, 12, 20, 50], [2, 1, 0.999, 1 + rise])

    kept, _, _ = judged(lambda k: 100 + abs(k - 60), detail, shared)
    assert kept == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize(("gain", "ends"), [(0.002, True), (0.01, False)])
def test_a_warm_up_is_cut_short_once_it_gains_little_detail(gain, ends):
    asked = []
    judged(lambda k: (1 - gain) ** min(k, 15), cut_short=lambda: asked.append(1) or {})
    assert bool(asked) == ends


def test_judges_the_last_iteration_before_it_ends():
    _, last, _ = judged(lambda k: 100 + abs(k - 70))
    assert judged(lambda k: 100 + abs(k - 70) if k < last else 1 / k)[0] == 400


def test_does_not_end_in_a_later_warm_up():
    assert judged(lambda k: k + 1 if k < 30 else 1, warm_up=range(10, 30))[0] >= 30


def test_judges_few_of_the_late_iterations():
    _, last, seen = judged(lambda k: 1 / k)
    assert last == 400
    assert len(seen) < 100


def test_a_solver_may_end_by_itself(plain):
    assert scripted(plain, [9, 3])[0].iterations == 2
    assert scripted(plain, [9, 3], iterations=50)[0].iterations == 2


def test_an_endless_warm_up_is_cut_off(plain):
    solution, _ = scripted(plain, [1] * 2000, provisional=2000)
    assert solution.iterations == MOST_ITERATIONS


def test_values_that_are_not_finite_end_the_run_early(plain):
    with pytest.raises(refocal.RefocalError, match="not finite, by iteration 4"):
        scripted(plain, [1, 1] + [np.nan] * 500, iterations=500)


@pytest.mark.parametrize("fault", [np.float64, np.ravel, None])
def test_a_malformed_step_is_blamed_on_its_solver(fault):
    class Faulty(refocal.Solver):
        name = "faulty"

        def steps(self, problem):
            yield refocal.Step(fault(problem.start())) if fault else problem.start()

    with pytest.raises(refocal.RefocalError, match="faulty has a fault"):
        refocal.solve(dense((4, 10, 12), (1, 1, 1)), Faulty())


@pytest.mark.parametrize("seed", range(4))
def test_sharpens_one_point_that_no_held_out_pixel_sees(seed):
    problem, _ = cell(1, shape=(1, 32, 32))
    point = np.zeros((1, *problem.grid.shape), np.float32)
    point[0][problem.grid.crop][0, 10 + seed, 17] = 1
    image = problem.imaging.project(point).clip(0)
    data = np.random.default_rng(seed).poisson(200 * image / image.max() + 5).astype(np.float32)
    found = refocal.solve(replace(problem, data=data), DepthVariantEm()).volumes
    assert found.max() > 2 * data.max()


@pytest.mark.parametrize("peak", [30, 1000])
def test_is_near_the_best_iteration_and_can_be_repeated(peak):
    problem, error = cell(peak, shape=(24, 48, 48))
    seen = []
    solution = refocal.solve(problem, DepthVariantEm(), seen.append)
    best = least_error(problem, error, DepthVariantEm(iterations=120))
    assert error(solution.volumes) < 1.15 * best
    assert len(seen) < 1.5 * solution.iterations
    assert np.array_equal(refocal.solve(problem, solution.solver).volumes, solution.volumes)


def test_a_dim_stack_gets_a_shorter_head_start_which_the_record_repeats():
    dim, error = cell(20, voxel_um=(0.4, 0.16, 0.16), shape=(16, 48, 48), specimen="pollen")
    solution = refocal.solve(dim, DepthVariantEm())
    assert solution.solver.head_start < 15
    assert np.array_equal(refocal.solve(dim, solution.solver).volumes, solution.volumes)
    longer = refocal.solve(dim, solution.solver.but(head_start=15))
    assert error(solution.volumes) < error(longer.volumes)


def test_a_given_count_holds_nothing_out():
    problem, _ = cell(100)
    solution = refocal.solve(problem, DepthVariantEm(iterations=1))
    step = next(DepthVariantEm().steps(problem))
    assert solution.solver.held_out_seed is None
    assert np.array_equal(solution.volumes, problem.written(step.estimate))


def test_needs_no_gain_and_gives_a_batch_one_count():
    problem, _ = cell(100)
    scales = np.float32([2**-30, 2**10]).reshape(2, 1, 1, 1)
    batch = replace(problem, data=scales * problem.data, background=scales * problem.background)
    alone, both = (refocal.solve(each, DepthVariantEm()) for each in (problem, batch))
    assert both.iterations == alone.iterations
    for volume in both.volumes / scales:
        assert refocal.relative_error(volume, alone.volumes[0]) < 0.01


def test_leaves_no_holes_where_pixels_are_coarse():
    problem, _ = cell(500, CONFOCAL, (0.5, 0.2, 0.2), (8, 32, 32), oversample=1)
    solution = refocal.solve(problem, DepthVariantEm())
    told = refocal.solve(problem, DepthVariantEm(iterations=solution.iterations))
    assert np.array_equal(solution.volumes, told.volumes)
    assert solution.solver == told.solver


@pytest.mark.parametrize("solver", ["dv-em", "map", "least-squares"])
@pytest.mark.parametrize("case", ["one pixel", "dark", "even", "all left out", "below 0"])
def test_ends_on_data_with_nothing_to_judge_by(case, solver):
    problem = dense((1, 1, 1) if case == "one pixel" else (4, 10, 12), (1, 1, 1))
    level = {"dark": 0, "even": 3, "below 0": -1}.get(case, 9)
    weights = problem.weights * (case != "all left out")
    problem = replace(problem, data=0 * problem.data + level, weights=weights)
    solution = refocal.solve(problem, installed().components(refocal.Solver)[solver]())
    assert solution.iterations < 200
    assert np.abs(solution.volumes).max() < 30


def test_ends_on_data_without_noise():
    problem, error = cell(1000, shape=(10, 20, 20), noise=False)
    solution = refocal.solve(problem, DepthVariantEm())
    assert 30 < solution.iterations < MOST_ITERATIONS / 2
    assert error(solution.volumes) < error(problem.data) / 2


def test_stops_before_the_grain_where_the_model_misfits_real_haze(data):
    seen = []
    optics = {"na": 1.45, "immersion_index": 1.512, "sample_index": 1.45, "emission_nm": 461}
    restored = refocal.restore(
        tifffile.imread(data / "stacks/nucleus-widefield.tif"),
        microscope={"name": "widefield", **optics},
        voxel_um=(0.3, 0.13, 0.13),
        first_focus_um=7.5,
        z_direction="toward-coverslip",
        background=620,
        solver="dv-em",
        callback=lambda progress: seen.append(progress.iteration),
    )
    (solver,) = restored.solvers
    assert 8 <= solver.iterations <= 16
    assert seen == list(range(1, len(seen) + 1))  # It is solved once.


def test_goes_on_where_a_bright_stack_from_another_simulator_still_gains(data):
    image = tifffile.imread(data / "simulated/cell.tif")
    geometry = {"voxel_um": (0.24, 0.1, 0.1), "first_focus_um": -1, "z_direction": "into-sample"}
    crop = {"y": [48, 96], "x": [48, 96]}
    restored = refocal.restore(
        image, microscope=WIDEFIELD, background=10, solver="dv-em", crop=crop, **geometry
    )
    emitters = np.load(data / "simulated/cell-emitters.npy")
    canvas = refocal.Canvas.regular(restored.origin_um, restored.voxel_um, restored.volume.shape)
    truth = canvas.add_points(emitters[:, :3], emitters[:, 3]).volume
    error = refocal.smoothed_error(restored.volume, truth, restored.voxel_um, (0.2, 0.08, 0.08))
    assert error < 1.1 * 0.100  # The least in 300 iterations. Up to the 80th, it is over 0.11.
