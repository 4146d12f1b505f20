"""The camera's corrections, against the statistics that they stand for."""

import numpy as np
import pytest
import tifffile

import refocal
import runs
from emitters import imaged, scattered
from refocal.camera.sensor import LeftOut, Sensor
from refocal.camera.settings import Camera
from refocal.cli import main

SHAPE = (6, 24, 28)
SHADING = np.outer(np.linspace(0.5, 1.5, 24), np.ones(28))


def saved(path, image):
    tifffile.imwrite(path, np.asarray(image, np.float32), photometric="minisblack")
    return path


def test_a_flat_field_and_plane_gains_keep_the_poisson_likelihood(tmp_path):
    gains = (1.3, 0.8, 1.0, 0.9, 1.1, 0.9)
    flat = saved(tmp_path / "flat.tif", 5000 * SHADING + 100)
    raw, light = runs.spots() + 100, np.random.default_rng(0).uniform(1, 50, SHAPE)
    sensor = Sensor.of(Camera(offset=100, flat=flat, plane_gains=gains), 110.0, SHAPE)
    seen, _ = sensor.measure(raw[None])

    def deviance(counts, expected):
        return counts * np.log(counts / expected) - counts + expected

    direct = deviance(raw, SHADING * np.reshape(gains, (-1, 1, 1)) * light + 110)
    ours = seen.weights * deviance(seen.data, light + seen.background)
    np.testing.assert_allclose(ours[0], direct, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("photons", [0, 3, 200])
def test_with_read_noise_the_variance_is_the_gain_times_the_mean(tmp_path, photons):
    random, shape = np.random.default_rng(0), (60, 24, 28)
    dark = random.uniform(90, 110, shape[1:])
    raw = 2.2 * random.poisson(photons, shape) + dark + random.normal(0, 4, shape)
    darks = saved(tmp_path / "dark.tif", [dark - 1, dark + 1])
    seen, _ = Sensor.of(Camera(dark=darks, gain=2.2, read_noise=4), 0.0, shape).measure(raw[None])
    assert seen.data.var() == pytest.approx(2.2 * seen.data.mean(), rel=0.03)
    assert np.mean(seen.data - seen.background) == pytest.approx(2.2 * photons, abs=0.3)


def test_a_tile_is_a_part_of_the_whole_and_counts_add_up(tmp_path):
    shading = SHADING.copy()
    shading[20, 3] = 0
    flat = saved(tmp_path / "flat.tif", shading)
    camera = Camera(flat=flat, hot_pixels=[[11, 13], [2, 2]], saturation=300)
    sensor = Sensor.of(camera, np.random.default_rng(0).uniform(5, 9, SHAPE), SHAPE)
    raw = runs.spots((2, *SHAPE))
    whole, all_out = sensor.measure(raw)
    top, top_out = sensor.measure(raw[:, :, :16], counted=(slice(12), slice(None)))
    low, low_out = sensor.measure(raw[:, :, 8:], (0, 8, 0), (slice(4, None), slice(None)))
    for name in "data", "background", "weights":
        array = getattr(whole, name)
        np.testing.assert_array_equal(getattr(top, name), array[:, :, :16])
        np.testing.assert_array_equal(getattr(low, name), array[:, :, 8:])
    assert top_out + low_out == all_out
    assert (all_out.hot, all_out.unlit) == (24, 12)
    assert all_out.saturated > 0


def test_clean_float_frames_are_not_copied():
    raw = runs.spots()[None].astype(np.float32)
    seen, left_out = Sensor.of(Camera(), 10.0, SHAPE).measure(raw)
    assert np.shares_memory(seen.data, raw)
    assert left_out == LeftOut()


def test_a_background_image_is_taken_out(tmp_path):
    light = imaged([(1.5, 1.2, 1.4, 5000)], SHAPE, (0.3, 0.1, 0.1), 1.0)
    glow = saved(tmp_path / "glow.tif", 40 * SHADING)
    runs.save(tmp_path / "cell.tif", (light + 40 * SHADING).astype(np.float32))
    recipe = runs.recipe(
        tmp_path, input={"background": glow.name}, solver={"name": "dv-em", "iterations": 30}
    )
    assert main(["run", str(recipe)]) == 0
    assert runs.result(tmp_path).sum() == pytest.approx(5000, rel=0.1)


@pytest.mark.parametrize(
    ("camera", "said"),
    [
        ({"dark": "small.tif"}, "camera.dark: small.tif measures 1 x 5 x 5"),
        ({"dark": "absent.tif"}, "absent.tif"),
        ({"flat": "dim.tif", "offset": 100}, "camera.flat: dim.tif is no brighter"),
        ({"flat": "holed.tif"}, "camera.flat: holed.tif has pixels that are NaN"),
        ({"hot_pixels": [[24, 0]]}, "camera.hot_pixels: [24, 0] lies outside"),
        ({"plane_gains": [1, 1]}, "camera.plane_gains: there are 2 values for 6 planes"),
        ({"offset": 100, "saturation": 50}, "saturation has to be above offset"),
    ],
)
def test_a_mistake_is_named(tmp_path, capsys, camera, said):
    runs.save(tmp_path / "cell.tif", runs.spots())
    for name, image in {
        "small": np.ones((5, 5)),
        "dim": SHADING,
        "holed": SHADING * np.nan,
    }.items():
        saved(tmp_path / f"{name}.tif", image)
    assert main(["run", str(runs.recipe(tmp_path, camera=camera))]) == 2
    assert said in capsys.readouterr().err


def test_flicker_and_bleaching_are_fitted_better_than_by_plane_sums(tmp_path):
    random, shape = np.random.default_rng(0), (24, 48, 48)
    light = imaged(scattered((1, 5), 4.8, spots=20, filaments=0), shape, (0.3, 0.1, 0.1), 1.0)
    true = np.exp(-0.02 * np.arange(24)) * random.normal(1, 0.05, 24)
    image = random.poisson(2e5 * light * true[:, None, None] + 10)
    runs.save(tmp_path / "cell.tif", image.astype(np.float32))
    assert main(["run", str(runs.recipe(tmp_path, camera={"plane_gains": "auto"}))]) == 0
    fitted, summed = runs.record(tmp_path)["camera"]["plane_gains"], (image - 10).sum(axis=(1, 2))
    assert np.std(np.log(fitted / true)) < 0.7 * np.std(np.log(summed / true))
    assert np.std(np.diff(np.log(fitted / true))) < 0.015


def test_plane_gains_are_not_fitted_to_a_confocal_stack():
    confocal = runs.OPTICS | {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
    keys = runs.KEYS | {"microscope": confocal, "camera": {"plane_gains": "auto"}}
    with pytest.raises(refocal.RefocalError, match="auto needs a widefield stack"):
        refocal.restore(runs.spots(), **keys)
