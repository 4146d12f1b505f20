"""The misfit, its likely cause, and the residual's picture."""

import numpy as np
import pytest
from scipy import ndimage

import refocal
from refocal.outputs import publish
from refocal.solving.residual import Residual
from runs import GEOMETRY, KEYS, OPTICS, Echo, Identity, save


class Even(Echo):
    """Predicts an even 390 above the background."""

    def steps(self, problem):
        yield refocal.Step(0 * problem.data + 390)


EVEN = KEYS | {"operator": Identity(), "solver": Even(), "camera": {"zero_variance": None}}
NOISE = np.random.default_rng(0).poisson(400, (4, 50, 64)).astype(np.float32)


def misfit(device, data, expected):
    parts = data[None], np.zeros((1, 1, 1, 1)), np.ones((1, 1, 1, 1))
    imaging = Identity().build(None, refocal.Acquisition(data.shape, (1, 1, 1)), None, device)
    problem = refocal.Problem.of(imaging, refocal.Measurement(*parts))
    return Residual(problem, device.array(expected[None]), np.s_[:, :], 0).misfit


@pytest.mark.parametrize(("photons", "gain"), [(0.2, 1), (30, 0.01), (1e5, 50)])
def test_noise_alone_has_a_misfit_of_1_at_any_brightness_and_gain(device, photons, gain):
    expected = photons * np.broadcast_to(np.linspace(0.2, 2, 64), NOISE.shape).copy()
    data = np.random.default_rng(0).poisson(expected)
    assert misfit(device, gain * data, gain * expected).ratio == pytest.approx(1, abs=0.07)


def test_an_error_adds_its_power_to_that_of_the_noise():
    error = np.zeros(NOISE.shape)
    error[0] = 80  # 4 standard deviations, in a quarter of the pixels.
    (found,) = refocal.restore(NOISE + error, **EVEN).misfits
    assert found == pytest.approx((1 + 16 / 4) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("filtered", "most"),
    [
        (lambda data: ndimage.shift(data, (0, 0.5, 0.5), order=1, mode="wrap"), 1.1),
        (lambda data: ndimage.gaussian_filter(data, (0, 1, 1)), 1.4),
    ],
)
def test_the_noise_of_interpolated_or_denoised_data_is_not_taken_for_a_misfit(filtered, most):
    found = misfit(refocal.select_device("cpu"), filtered(NOISE), np.full(NOISE.shape, 400.0))
    assert 0.9 < found.ratio < most
    assert found.unexplained < found.residual / 2


@pytest.mark.parametrize("memory_gb", [0.22, 4])
def test_the_picture_shows_where_the_fit_fails_tiled_or_resumed(tmp_path, monkeypatch, memory_gb):
    image = np.stack([NOISE, NOISE, NOISE])[:, None]
    image[0, 0, 2, 37:42, 30:50] += 200  # 10 standard deviations.
    keys = {
        "input": {"path": save(tmp_path / "cell.tif", image), **GEOMETRY},
        **{key: EVEN[key] for key in ("microscope", "operator", "solver", "camera")},
        "memory_gb": memory_gb,
        "output": tmp_path / "out.ome.tif",
    }
    drawn = []

    def interrupted(rows):
        drawn.append(rows)
        raise KeyboardInterrupt

    monkeypatch.setattr(publish, "draw_panels", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            refocal.run(keys)
    for _, (before, after, residual) in drawn:
        z, y = residual.views.z, residual.views.y
        assert (z, y in range(37, 42), after.views.z, after.views.y) == (2, True, z, y)
        np.testing.assert_allclose(before.views.xy, image[0, 0, z] - 10)
        expected = (image[0, 0] - 400) / 20
        np.testing.assert_allclose(residual.views.xy, expected[z], rtol=0.15)
        np.testing.assert_allclose(residual.views.xz, expected[:, y], rtol=0.15)
    monkeypatch.undo()
    (output,) = refocal.run(keys)
    assert output.record["jobs_resumed"] == output.record["jobs"]
    assert (output.record["tiles"] != [1, 1]) == (memory_gb < 1)
    assert output.record["misfit"] == pytest.approx(np.sqrt(np.mean(expected**2)), rel=0.08)


def simulated(peak_counts=2000, **true):
    simulate = {"shape": [12, 40, 40], "peak_counts": peak_counts, "background_counts": 10}
    return {
        "input": {"simulate": simulate | {"microscope": true}, **GEOMETRY, "first_focus_um": 0},
        "microscope": OPTICS,
        "solver": {"name": "dv-em", "iterations": 40},
    }


@pytest.mark.parametrize(
    ("keys", "changes", "cause"),
    [
        (simulated(20), [], None),
        (simulated(1e6), [], None),
        (simulated(na=1.4), ["microscope.na=0.7", "solver.iterations=100"], "optics"),
        (simulated(), ["input.background=600"], "background"),
        (simulated(), ["solver.iterations=2"], "iterations"),
        (simulated() | {"solver": {"name": "map", "weight": 10, "iterations": 60}}, [], "weight"),
    ],
)
def test_a_misfit_is_noted_with_its_cause(tmp_path, caplog, keys, changes, cause):
    (output,) = refocal.run(keys | {"output": tmp_path / "out.ome.tif"}, changes)
    notes = [note for note in output.record["notes"] if "does not explain" in note]
    causes = "optics", "background", "iterations", "weight", "saturat"
    assert [each for each in causes if each in "".join(notes)] == ([cause] if cause else [])
    assert caplog.text.count("does not explain") == len(notes)


def test_a_repeat_names_the_cause_that_its_record_holds(tmp_path):
    (first,) = refocal.run(simulated() | {"output": tmp_path / "a.tif"}, ["solver.iterations=2"])
    first.record_path.write_text(first.record_path.read_text().replace("likely", "surely"))
    (again,) = refocal.run(first.record_path, [f"output={tmp_path / 'b.tif'}"])
    assert "surely needs more" in again.record["notes"][-1]


def test_clipping_that_was_fitted_is_named(caplog):
    recipe = refocal.load_recipe(simulated(), ["input.simulate.specimen=beads"])
    image = refocal.simulate(recipe, refocal.select_device("cpu")).image
    keys = KEYS | {"first_focus_um": 0, "solver": {"name": "dv-em", "iterations": 60}}
    refocal.restore(np.minimum(image, np.quantile(image, 0.8)), camera={"saturation": 1e5}, **keys)
    assert "likely saturated" in caplog.text
