"""What is found in the first frame, and what must never be taken for a fault."""

from functools import cache

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.ndimage import gaussian_filter, rotate, shift

from emitters import PSF, point
from light_sheets import SHEET
from problems import WIDEFIELD
from refocal import Acquisition, load_recipe, simulate
from refocal.camera.estimate import estimate_camera
from refocal.camera.sensor import LeftOut, Sensor
from refocal.camera.settings import Camera
from refocal_psf import LightSheet, Widefield
from runs import spots

SHAPE = (16, 48, 48)


def settled(frame, voxel_um=(0.3, 0.1, 0.1), psf=PSF, **keys):
    acquisition = Acquisition(frame.shape, voxel_um)
    return estimate_camera(Camera(**keys), "auto", frame, psf=psf, acquisition=acquisition)


def measured(frame, **keys):
    return Sensor.of(*settled(frame, **keys), frame.shape).measure(frame[None])


def poisson(mean, shape=SHAPE):
    return np.random.default_rng(0).poisson(np.broadcast_to(mean, shape))


def ball(radius):
    return 1.0 * (radius >= np.linalg.norm(np.indices(SHAPE).T - np.array(SHAPE) // 2, axis=-1).T)


def clipped_noise(mean):
    return np.maximum(np.random.default_rng(0).normal(mean, 20, SHAPE), 0).round()


INNOCENT = {
    "zeros": lambda: np.zeros(SHAPE, "u2"),
    "a constant": lambda: np.full(SHAPE, 7.5),
    "a constant at full scale": lambda: np.full(SHAPE, 255, "u1"),
    "one lit voxel": lambda: 1000 * ball(0),
    "a mask": lambda: 255 * ball(6),
    "a noise-free plateau": lambda: (1000 * gaussian_filter(ball(14), 1) + 10).round(),
    "a noise-free point": lambda: point(SHAPE).round(),
    "a point that peaks at 255": lambda: (point(SHAPE, peak=245) + 10).round().astype("u1"),
    "spots": lambda: spots(SHAPE),
    "tiled spots": lambda: np.tile(spots((16, 16, 16)), (1, 3, 3)),
    "sparse photons": lambda: poisson(0.02),
    "dim photons": lambda: poisson(0.7),
    "a confocal cell on black": lambda: poisson(300 * gaussian_filter(ball(20), 2)),
    "an offset set too low": lambda: clipped_noise(np.linspace(-15, 90, 16)[:, None, None]),
    "a line along z": lambda: poisson(10 + point(SHAPE, peak=3000)[8]),
}


@pytest.mark.parametrize("name", INNOCENT)
def test_true_data_are_all_fitted(name):
    measurement, left_out = measured(INNOCENT[name]())
    assert not left_out
    assert measurement.weights.shape == measurement.background.shape == (1, 1, 1, 1)


@pytest.mark.parametrize(("planes", "step_um"), [(1, 1), (4, 0.5), (16, 0.3), (16, 8)])
def test_an_undersampled_point_is_not_a_hot_pixel(planes, step_um):
    psf = Widefield(na=0.3, immersion_index=1, sample_index=1, emission_nm=520)
    fine = point((planes, 120, 120), (step_um, 0.6, 0.6), 500, psf)
    frame = poisson(
        np.roll(fine, 2, (1, 2)).reshape(-1, 24, 5, 24, 5).sum((2, 4)) + 10, (planes, 24, 24)
    )
    assert settled(frame, (step_um, 3, 3), psf)[0].hot_pixels == ()


def test_real_recordings_have_no_faults(data):
    for path in sorted(data.glob("stacks/*.tif")):
        image = tifffile.imread(path)
        for frame in image.swapaxes(0, 1) if image.ndim == 4 else [image]:
            assert not measured(frame, psf=None)[1], path.name


@pytest.mark.parametrize("planes", [3, 16])
def test_hot_pixels_are_found_anywhere(planes):
    frame = spots((planes, 48, 48))
    hot = ((0, 47), (10, 10), (10, 11), (30, 0), (41, 17))
    for (y, x), counts in zip(hot, (400, 3000, 2000, 60_000, 300), strict=True):
        frame[:, y, x] += counts
    camera, _ = settled(frame)
    assert (camera.hot_pixels, camera.saturation) == (hot, None)


def test_a_stuck_pixel_sets_no_saturation_level():
    frame = spots(SHAPE)
    frame[:, 5, 6] = 5000
    camera, _ = settled(frame)
    assert (camera.hot_pixels, camera.saturation) == (((5, 6),), None)


def test_a_dark_frame_shows_the_hot_pixels_of_a_single_plane(tmp_path):
    dark = poisson(100, (48, 48)).astype("u2")
    dark[7, 9] = 900
    tifffile.imwrite(tmp_path / "dark.tif", dark)
    camera, background = settled(poisson(300, (1, 48, 48)), dark=tmp_path / "dark.tif")
    assert camera.hot_pixels == ((7, 9),)
    assert background == pytest.approx(dark.mean())


@pytest.mark.parametrize("level", [255, 4095, 16_383, 65_520, 3995])
@pytest.mark.parametrize("scale", [1, 1e-15, 1e6])
def test_clipping_is_found_at_any_level_and_scale(level, scale):
    true = poisson(point(SHAPE, peak=4 * level) + 10)
    frame = np.minimum(true, level).astype("u2" if scale == 1 else "f4") * scale
    assert measured(frame)[1] == LeftOut(saturated=np.count_nonzero(true >= level))


def test_later_frames_may_saturate_or_be_padded_where_the_first_is_not():
    first = poisson(point(SHAPE, peak=1000) + 30)
    later = np.minimum(8 * first, 4095)
    later[:, :2] = 0
    sensor = Sensor.of(*settled(first), SHAPE)
    _, left_out = sensor.measure(np.stack([first, later]))
    assert left_out == LeftOut(saturated=np.count_nonzero(later == 4095), blank=16 * 2 * 48)


@pytest.mark.parametrize("mean", [0.02, 0.3, 1])
def test_a_series_that_fades_to_true_zeros_is_not_taken_for_padded(mean):
    sensor = Sensor.of(*settled(poisson(30)), SHAPE)
    assert not sensor.measure(poisson(mean)[None])[1]


PADDED = {
    "shifted": lambda frame, fill: shift(frame, (2, 3.5, -5.25), order=1, cval=fill),
    "rotated": lambda frame, fill: rotate(frame, 12, (1, 2), reshape=False, order=1, cval=fill),
    "in z": lambda frame, fill: shift(frame, (-3, 0, 0), order=0, cval=fill),
    "a missing tile": lambda frame, fill: np.where(
        ball(40)[:1] * np.pad(np.ones((12, 12)), 18), fill, frame
    ),
}


@pytest.mark.parametrize("name", PADDED)
@pytest.mark.parametrize("fill", [0, -32_768])
def test_padding_gets_no_weight_and_does_not_lower_the_background(name, fill):
    frame = PADDED[name](poisson(point(SHAPE) + 100.0).astype(float), fill)
    measurement, left_out = measured(frame)
    weights = measurement.weights[0]
    assert np.mean(weights[frame == fill]) < 0.01
    assert left_out.blank == pytest.approx(np.count_nonzero(frame == fill), rel=0.01)
    assert (measurement.background + measurement.offset).item() == pytest.approx(100, abs=10)


@pytest.mark.parametrize(("level", "peak", "radius"), [(1600, 300, 12), (4, 30, 22)])
def test_a_mask_is_found_around_a_small_cell_and_in_photon_counts(level, peak, radius):
    frame = poisson(point(SHAPE, peak=peak) + level) * ball(radius)
    assert measured(frame)[1].blank == pytest.approx(np.count_nonzero(ball(radius) == 0), rel=0.02)


def test_a_thresholds_zeros_do_not_hide_the_offset():
    frame = poisson(300 * gaussian_filter(ball(16), 3) + 20)
    low, high = (settled(np.where(frame > 100, frame + offset, 0)) for offset in (100, 1600))
    assert high[0].zero_variance - low[0].zero_variance == pytest.approx(1500, abs=1)
    assert high[1] - low[1] == pytest.approx(1500, abs=1)


def test_variance_that_equals_the_mean_on_an_offset_is_no_photon_count():
    frame = 20 * poisson(200 * gaussian_filter(ball(12), 4) + 4) + 1600
    camera, _ = estimate_camera(Camera(), 1680.0, frame)
    assert camera.zero_variance == pytest.approx(1600, abs=30)


def test_noise_under_one_count_leaves_a_pedestal():
    light = 2 + 1.2 * gaussian_filter(ball(14), 4)
    camera, background = settled(np.random.default_rng(0).normal(light, 0.1).round())
    assert camera.zero_variance < background - 1


@pytest.mark.parametrize(("true", "peak"), [(0, 30), (2, 30), (10, 200), (1000, 50)])
def test_the_background_is_found_under_a_point(true, peak):
    _, background = settled(poisson(point(SHAPE, peak=peak) + true))
    assert true - 0.4 * true**0.5 <= background <= true + 0.1 * true**0.5 + 0.01


def test_haze_is_not_taken_for_background(data):
    for name, darkest in ("simulated/cell.tif", 15), ("stacks/nucleus-widefield.tif", 1758):
        assert settled(tifffile.imread(data / name))[1] < darkest


@cache
def haze():
    """A crop of a cell whose haze fills it, with a peak of 1."""
    cell = {"specimen": "cell", "shape": SHAPE, "peak_counts": 1, "background_counts": 0}
    given = {"simulate": cell | {"noise": False}, "voxel_um": (0.24, 0.1, 0.1)}
    return simulate(load_recipe({"input": given, "microscope": WIDEFIELD})).image.clip(0)


@pytest.mark.parametrize("peak", [1e4, 1e5, 1e6, 1e7])
def test_nor_is_very_bright_haze(peak):
    assert settled(poisson(peak * haze() + 10))[1] <= 10


def test_an_offset_is_found_under_haze():
    assert settled(poisson(1000 * haze()) + 500)[1] == pytest.approx(500, abs=50)


def test_a_known_offset_is_the_background():
    assert settled(poisson(300), offset=100)[1] == 100


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=3, max_dims=3, max_side=13),
        elements=st.sampled_from([0, 1, -3, 255, 65_535, 2**-50, 2**40, np.nan, np.inf, -np.inf]),
    )
)
@pytest.mark.filterwarnings("error")
def test_any_frame_gives_a_finite_measurement_and_stays_as_it_was(frame):
    before = frame.copy()
    measurement, _ = measured(frame)
    assert all(np.isfinite(part).all() for part in vars(measurement).values() if part is not None)
    assert not np.broadcast_to(measurement.weights[0], frame.shape)[~np.isfinite(frame)].any()
    np.testing.assert_array_equal(frame, before)


@pytest.mark.parametrize("level", [0.5, 10, 300])
def test_a_sectioned_stack_rests_on_its_background(level):
    sheet = LightSheet(**{key: SHEET[key] for key in SHEET.keys() - {"name"}})
    frame = poisson(level + 2000 * gaussian_filter(ball(1), 1))
    assert settled(frame, psf=sheet)[1] == pytest.approx(level, abs=0.04 * level**0.5)
