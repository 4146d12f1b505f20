"""The Python API as researchers use it: own arrays, operators, estimates, callbacks and keys."""

import pickle
from typing import Annotated

import numpy as np
import pylops
import pytest
import scipy.sparse.linalg
import xarray
from pydantic import Field

import refocal
from light_fields import SMALL_OPTICS, fine_image, fine_sheet, recorded
from runs import GEOMETRY, KEYS, OPTICS, Echo, Identity, assert_same, spots

SAMPLING = {key: value for key, value in GEOMETRY.items() if key != "background"}
SHAPE = (10, 32, 32)


@pytest.fixture(scope="module")
def blur():
    return refocal.linear_operator(SHAPE, microscope=OPTICS, **SAMPLING)


@pytest.fixture(scope="module")
def expected(blur):
    """Of points that lie in the margins too."""
    specimen = 3e4 * (np.random.default_rng(0).random(blur.grid.shape) < 0.001)
    return np.maximum(blur @ specimen.astype("f4"), 0) + 10


@pytest.fixture(scope="module")
def image(expected):
    return np.random.default_rng(1).poisson(expected)


def counted(iterations, **solver):
    return KEYS | {"solver": {"name": "dv-em", "iterations": iterations, **solver}}


@pytest.mark.parametrize("iterations", [50, "auto"])
def test_a_callback_sees_each_step_and_can_cancel(image, iterations):
    seen = []

    def callback(progress):
        seen.append(progress.iteration)
        return progress.iteration == 4

    restored = refocal.restore(image, **counted(iterations), callback=callback)
    assert seen == [1, 2, 3, 4]
    assert restored.solvers[0].iterations == 4
    assert_same(restored, refocal.restore(image, **KEYS | {"solver": restored.solvers[0]}))


def test_cancelling_leaves_the_other_jobs_undone(image, caplog):
    seen = []
    both = np.stack([image, image])
    restored = refocal.restore(both, **KEYS, callback=lambda step: seen.append(step) or True)
    assert len(seen) == 1
    assert np.array_equal(restored.volume[0], seen[0].volumes[0])
    assert not restored.volume[1].any()
    assert "cancelled before 1 of its jobs" in caplog.text


def test_criteria_combine(image):
    def count(stop):
        restored = refocal.restore(image, **KEYS, stop=stop)
        assert len(restored.history["iteration"]) == restored.solvers[0].iterations
        return restored.solvers[0].iterations

    assert count(refocal.MaxIterations(5) | refocal.MaxIterations(8)) == 5
    assert count(refocal.MaxIterations(5) & refocal.MaxIterations(8)) == 8
    assert count(refocal.Converged(0.5) | refocal.MaxIterations(999)) == 45


def test_the_brightest_tile_decides_when_to_stop():
    class Lit(refocal.StoppingCriterion):
        def is_met(self, progress):
            return progress.problem.data.max() < 100 or progress.iteration == 4

    image = np.full((2, 50, 64), 10)
    image[:, -3:, -3:] = 1000
    keys = KEYS | {"operator": Identity(), "memory_gb": 0.22}
    seen = []
    refocal.restore(image, **keys, stop=Lit(), callback=lambda at: seen.append(at.iteration))
    assert len(seen) > 4
    assert seen == [1, 2, 3, 4] * (len(seen) // 4)


def test_the_callers_own_errors_reach_them_unchanged(image):
    class Raising(refocal.StoppingCriterion):
        def is_met(self, progress):
            raise KeyError("mine")

    for keys in {"stop": Raising()}, {"callback": Raising().is_met}:
        with pytest.raises(KeyError, match="mine"):
            refocal.restore(image, **KEYS, **keys)
    for key in "stop", "callback":
        with pytest.raises(refocal.RefocalError, match=f"{key}: 5 is no"):
            refocal.restore(image, **KEYS, **{key: 5})


def test_the_history_of_a_series_is_that_of_its_reference_frame():
    frame, keys = spots((2, 24, 28)) - 0.0, KEYS | {"operator": Identity(), "background": 0}
    series = refocal.restore(np.stack([frame / 100, frame])[:, None], **keys)
    alone = refocal.restore(frame, **keys)
    assert series.history["deviance"][0] == pytest.approx(alone.history["deviance"][0], rel=1e-3)


def test_a_prediction_outlives_the_inputs_memory(image):
    both = np.stack([image, image])
    restored = refocal.restore(both, **KEYS, channels=[{"action": "copy"}, {}])
    both[:] = 0
    np.testing.assert_array_equal(restored.predicted[0], image)


def test_the_history_follows_the_fit(image):
    history = refocal.restore(image, **counted(60)).history
    assert history["iteration"].tolist() == list(range(1, 61))
    assert (np.diff(history["seconds"]) > 0).all()
    assert history["deviance"][0] > 5
    assert history["deviance"][-1] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("iterations", [60, "auto"])
def test_the_prediction_is_nearer_to_the_expectation_than_the_data_are(image, expected, iterations):
    keys = counted(iterations) | {"background": 1020, "camera": {"offset": 1000}}
    restored = pickle.loads(pickle.dumps(refocal.restore(2 * image + 1000, **keys)))
    error = np.linalg.norm((restored.predicted - 1000) / 2 - expected)
    assert error < 0.7 * np.linalg.norm(image - expected)


@pytest.mark.parametrize("shape", [(50, 64), (2, 50, 64), (2, 1, 50, 64), (3, 2, 2, 50, 64)])
def test_the_prediction_has_the_inputs_shape_in_tiles_too(shape):
    image = spots((1, *shape))[0]
    keys = KEYS | {"operator": Identity(), "solver": Echo(), "memory_gb": 0.22}
    np.testing.assert_allclose(refocal.restore(image, **keys).predicted, image, atol=1e-3)


def test_and_a_labelled_inputs_order(image):
    labelled = xarray.DataArray(image, dims=["z", "y", "x"]).transpose("y", "x", "z")
    plain = refocal.restore(image, **KEYS).predicted
    assert_same(refocal.restore(labelled, **KEYS).predicted, plain.transpose(1, 2, 0))


def test_a_raw_light_field_is_predicted_on_the_cameras_pixels_from_arrays():
    sheet = np.tile(fine_sheet(SMALL_OPTICS, 32), (12, 12))
    beads = fine_image(
        SMALL_OPTICS, [(9.0, 14.0, 18.0, 1e5), (-9.0, 22.0, 12.0, 1e5)], (12, 12), 32
    )
    shading = np.linspace(0.6, 1.2, 98)
    frame, white = (
        shading * recorded(x, 32, (8.4, 8.4), 0.8, (98, 98)) for x in (beads, 1e5 * sheet)
    )
    restored = refocal.restore(
        np.stack([frame, 2 * frame]) + 100,
        microscope={"name": "light-field", **SMALL_OPTICS},
        operator={"z_um": [-9, 9], "white": white + 100},
        camera={"dark": np.full(frame.shape, 100)},
        solver={"name": "dv-em", "iterations": 40},
    )
    light, frames = restored.predicted - 100, np.stack([frame, 2 * frame])
    assert light.sum(axis=(1, 2)) == pytest.approx(frames.sum(axis=(1, 2)), rel=0.1)
    shifts = (0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)
    right, *moved = (refocal.relative_error(np.roll(light, by, (1, 2)), frames) for by in shifts)
    assert right < 0.5 * min(moved)


def test_a_psf_may_be_an_array():
    z, y, x = np.ogrid[-4:5, -6:7, -6:7]
    psf = np.exp(-(z**2) / 4 - (y**2 + x**2) / 5)
    image = np.pad(1000 * psf, 4) + 10
    restored = refocal.restore(
        image, microscope=psf, background=10, solver={"name": "dv-em", "iterations": 50}
    )
    assert np.unravel_index(restored.volume.argmax(), image.shape) == (8, 10, 10)
    assert restored.volume.max() > 0.3 * restored.volume.sum()


def test_a_ready_operator_of_refocals_gives_what_its_keys_give(blur, image):
    ready = refocal.restore(
        image, operator=blur, background=10, solver={"name": "dv-em", "iterations": 20}
    )
    usual = refocal.restore(image, **counted(20))
    assert_same(ready, usual)
    assert (ready.voxel_um, ready.origin_um) == (usual.voxel_um, usual.origin_um)


@pytest.mark.parametrize("wrap", [pylops.MatrixMult, scipy.sparse.linalg.aslinearoperator])
def test_any_linear_operator_gives_richardson_lucy(wrap):
    random = np.random.default_rng(0)
    matrix, image = random.random((24, 24)) + 9 * np.eye(24), 1.0 + random.poisson(99, (2, 3, 4))
    start = random.uniform(3, 5, 24)
    solver = {"accelerate": False, "iterations": 5}
    keys = {
        "operator": wrap(matrix),
        "solver": solver,
        "background": 0,
        "camera": {"zero_variance": 0},
    }
    restored = refocal.restore(image, start=start.reshape(image.shape), **keys)
    for _ in range(5):
        start = start * (matrix.T @ (image.ravel() / (matrix @ start))) / matrix.sum(axis=0)
    np.testing.assert_allclose(restored.volume.ravel(), start, rtol=1e-4)


def test_an_operator_or_a_start_of_another_size_is_refused(blur, image):
    with pytest.raises(refocal.RefocalError, match="operator: it predicts 10 x 32 x 32 pixels"):
        refocal.restore(image[1:], operator=blur)
    with pytest.raises(refocal.RefocalError, match="the image has 32 x 10 x 32"):
        refocal.restore(image.swapaxes(0, 1), operator=blur)
    with pytest.raises(refocal.RefocalError, match=r"start: has the shape \(3, 2, 10, 32, 32\)"):
        refocal.restore(np.ones((2, 3, *SHAPE)), start=np.ones((3, 2, *SHAPE)), **KEYS)
    with pytest.raises(refocal.RefocalError, match=r"start: has the shape \(9, 32, 32\)"):
        refocal.restore(image, start=image[1:], **KEYS)


def test_a_run_goes_on_from_an_earlier_result(image):
    first = refocal.restore(image, **counted(40))
    cold, warm = (refocal.restore(image, **counted(3), start=start) for start in (None, first))
    assert refocal.relative_error(warm.volume, first.volume) < 0.3
    assert refocal.relative_error(cold.volume, first.volume) > 0.7


def test_least_squares_goes_on_from_a_start_too(image):
    keys = counted(1, name="least-squares", damping=0.3) | {"operator": Identity()}
    bright = image + 100.0
    least = (bright - 10) / (1 + 0.3**2)
    start = least * np.random.default_rng(0).uniform(0.5, 1.5, SHAPE)
    assert_same(refocal.restore(bright, **keys, start=start), least)

    keys = counted(1, name="least-squares")
    first = refocal.restore(image, **counted(40))
    cold, warm = (refocal.restore(image, **keys, start=start).volume for start in (None, first))
    assert refocal.relative_error(warm, first.volume) < 0.3
    assert refocal.relative_error(cold, first.volume) > 0.7


def test_a_run_with_an_array_is_refused_as_no_record_could_repeat_it():
    keys = {"input": {"path": "cell.tif"}, "camera": {"dark": np.zeros((4, 4))}}
    with pytest.raises(refocal.RefocalError, match="cannot hold an array"):
        refocal.run(keys)


def test_an_operator_may_differ_from_tile_to_tile():
    class Shaded(Identity):
        def build(self, psf, acquisition, grid, device):
            rows, columns = np.indices(acquisition.shape[1:]) + np.reshape(
                acquisition.corner_px, (2, 1, 1)
            )
            gains = np.broadcast_to(1 + rows + columns / 100, acquisition.shape)
            return pylops.Diagonal(gains.ravel().astype("f4"), dtype="float32")

        def tiling(self, psf, acquisition):
            return refocal.Tiling(overlap=(6, 4), is_shift_invariant=False)

    image = spots((2, 50, 64)) + 100.0
    keys = counted(1) | {"operator": Shaded(), "background": 0, "memory_gb": 0.22}
    rows, columns = np.indices((50, 64))
    restored = refocal.restore(image, crop={"y": [4, 50]}, **keys)
    assert_same(restored, (image / (1 + rows + columns / 100))[:, 4:])


class Beam(refocal.RadialPsf):
    """A third party's PSF, with a key that can be fitted."""

    name = "beam"
    sigma_um: Annotated[float | refocal.Auto, refocal.Parameter.between(0.08, 0.5)] = Field("auto")
    varies_with_depth = property(lambda self: False)
    is_axially_symmetric = property(lambda self: True)
    band_limit_per_um = property(lambda self: 0.6 / self.sigma_um)

    def intensity(self, focus_um, depth_um, radius_um):
        variance = self.sigma_um**2 * (
            1 + ((focus_um[:, None, None] - depth_um[:, None]) / 0.4) ** 2
        )
        return np.exp(-(radius_um**2) / (2 * variance)) / (2 * np.pi * variance)


@pytest.mark.parametrize("sigma_um", [0.13, 0.27])
def test_a_declared_key_is_fitted_and_recorded(tmp_path, sigma_um):
    simulation = {"specimen": {"name": "beads", "diameter_um": 0.05}, "shape": (12, 48, 48)}
    simulation |= {"microscope": Beam(sigma_um=sigma_um), "background_counts": 10}
    keys = {"input": {"simulate": simulation, **GEOMETRY}, "microscope": Beam()}
    keys["solver"] = KEYS["solver"]
    (output,) = refocal.run(keys | {"output": tmp_path / "beads.ome.tif"})
    (line,) = (
        each for each in output.record_path.read_text().splitlines() if each.startswith("  sigma")
    )
    assert float(line.split()[1]) == pytest.approx(sigma_um, rel=0.15)
    with pytest.raises(refocal.RefocalError, match="sigma_um: missing"):
        refocal.linear_operator(SHAPE, microscope=Beam(), **SAMPLING)


class Smear(refocal.Operator):
    """A third party's operator, whose fitted key is a whole number."""

    name = "smear"
    reach: Annotated[int | refocal.Auto, refocal.Parameter.between(1, 6)] = "auto"

    def build(self, psf, acquisition, grid, device):
        assert acquisition.first_focus_um is not None, "The geometry is known first."
        box = np.full(2 * self.reach + 1, 1 / (2 * self.reach + 1), "f4")
        return pylops.signalprocessing.Convolve1D(grid.shape, box, self.reach, dtype="float32")


def test_an_operators_key_is_fitted_or_asked_for(tmp_path):
    keys = {"microscope": OPTICS, "voxel_um": GEOMETRY["voxel_um"]}
    smear = refocal.linear_operator(SHAPE, **keys, first_focus_um=0, operator=Smear(reach=3))
    specimen = 3e4 * (np.random.default_rng(0).random(SHAPE) < 0.01)
    image = np.random.default_rng(1).poisson(np.maximum(smear @ specimen.astype("f4"), 0) + 10)
    restored = refocal.restore(image, **keys, background=10, operator=Smear(), solver="dv-em")
    assert refocal.relative_error(restored.volume, specimen) < 0.2
    with pytest.raises(refocal.RefocalError, match="reach: missing"):
        refocal.linear_operator(SHAPE, **keys, operator=Smear())
