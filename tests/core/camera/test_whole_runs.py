"""The same photons through other cameras, in series, and with parts that were never imaged."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import xarray
from scipy.ndimage import binary_dilation

import refocal
import runs
from emitters import PSF, imaged, point, scattered
from light_fields import SMALL_OPTICS, binned, fine_image, fine_sheet, recorded
from refocal.camera.padding import padding_value
from refocal.estimation.reference_frame import reference_time
from refocal_psf import Confocal

SHAPE, VOXEL_UM = (16, 64, 64), (0.3, 0.1, 0.1)
KEYS = {"microscope": runs.OPTICS, **runs.GEOMETRY, "background": "auto"}
SCANNING = {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
CAMERAS = [(2.2, 1600, "u2"), (8, 32_768, "u2"), (4, -32_000, "i2"), (1e-3, 5, "f4")]


@cache
def light(is_confocal=False):
    keys = {k: v for k, v in (runs.OPTICS | SCANNING).items() if k != "name"}
    psf = Confocal(**keys) if is_confocal else PSF
    image = imaged(scattered((1.5, 4), 6.4), SHAPE, VOXEL_UM, 1.0, psf)
    return image / image.max()


def photons(mean, read_noise=0.0):
    random = np.random.default_rng(0)
    return random.poisson(mean) + random.normal(0, read_noise, mean.shape)


def counts(electrons, gain, offset, dtype):
    raw = electrons * gain + offset
    return (raw if dtype == "f4" else raw.round()).astype(dtype)


def distance(one, other):
    return np.linalg.norm(one - other) / np.linalg.norm(other)


DETECTORS = {
    "sCMOS": lambda: photons(150 * light() + 2, 1.6),
    "CCD": lambda: photons(150 * light(), 8),
    "photon counter": lambda: photons(40 * light(True) + 0.02),
    "PMT": lambda: np.random.default_rng(1).gamma(4 * photons(40 * light(True) + 0.05), 1 / 4),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_the_same_photons_give_the_same_stack_at_any_gain_and_offset(name):
    electrons = DETECTORS[name]()
    keys = KEYS | {"solver": {"name": "dv-em", "iterations": 20}}
    if name in ("photon counter", "PMT"):
        keys["microscope"] = runs.OPTICS | SCANNING
    expected = refocal.restore(electrons, **keys).volume
    for gain, *others in CAMERAS:
        found = refocal.restore(counts(electrons, gain, *others), **keys).volume
        assert distance(found / gain, expected) < 0.08  # Rounding adds a little noise.


@cache
def lenslets():
    emitters = [(9.0, 14.0, 18.0, 6e3), (-9.0, 22.0, 12.0, 6e3)]
    sheet = np.tile(fine_sheet(SMALL_OPTICS, 32), (12, 12))
    return fine_image(SMALL_OPTICS, emitters, (12, 12), 32) + 60 * sheet, sheet


def restore_light_field(frame, **operator):
    return refocal.restore(
        frame,
        microscope={"name": "light-field", **SMALL_OPTICS},
        operator={"z_um": {"start": -12, "stop": 12, "step": 3}, **operator},
        solver={"name": "dv-em", "iterations": 20},
    ).volume


@pytest.mark.parametrize("is_raw", [False, True])
def test_and_the_same_volume_from_a_light_field(is_raw, tmp_path):
    def image(fine):
        return recorded(fine, 32, (8.4, 8.4), 0.8, (98, 98)) if is_raw else binned(fine, 4)

    frame, white = (
        photons(image(k * part), 1.5) for k, part in zip((1, 1e5), lenslets(), strict=True)
    )

    def volume(*camera):
        tifffile.imwrite(tmp_path / "white.tif", counts(white, *camera))
        keys = {"white": tmp_path / "white.tif"} if is_raw else {"pixels_per_lenslet": 8}
        return restore_light_field(counts(frame, *camera), **keys) / camera[0]

    expected = volume(1, 0, "f4")
    for camera in CAMERAS:
        assert distance(volume(*camera), expected) < 0.05


def test_the_record_has_the_gain_and_the_level_of_zero_variance(tmp_path):
    runs.save(tmp_path / "cell.tif", counts(photons(2000 * light() + 5, 3), 2, 1600, "u2"))
    (output,) = refocal.run(runs.recipe(tmp_path, input={"background": "auto"}))
    camera, first = runs.record(tmp_path)["camera"], runs.result(tmp_path)
    assert camera["gain"] == pytest.approx(2, rel=0.1)
    assert camera["zero_variance"] == pytest.approx(1600 - 6**2 / 2, abs=12)
    refocal.run(output.record_path)
    runs.assert_same(runs.result(tmp_path), first)


@pytest.mark.parametrize(("order", "drift"), [(1, 0), (-1, 0), (1, 5)])
def test_a_series_fades_as_its_specimen_does(order, drift, tmp_path):
    shares = np.array([1, 0.25, 0.1, 0.01])[::order]
    moved = np.stack([np.roll(light(), drift * time, -1)[None] for time in range(4)])
    series = photons(20_000 * moved * shares[:, None, None, None, None], 1.5)
    runs.save(tmp_path / "cell.tif", counts(series, 1, 100, "u2"))
    keys = {"input": {"background": "auto"}, "solver": {"name": "dv-em", "iterations": 30}}
    (output,) = refocal.run(runs.recipe(tmp_path, **keys))
    first = runs.result(tmp_path)
    sums = first.sum(axis=(1, 2, 3))
    assert sums / sums.max() == pytest.approx(shares, rel=0.15)
    refocal.run(output.record_path)
    runs.assert_same(runs.result(tmp_path), first)


def test_a_steady_series_that_drifts_records_one_background(tmp_path):
    moved = np.stack([light()[None, ..., 2 * time : 48 + 2 * time] for time in range(6)])
    runs.save(tmp_path / "cell.tif", counts(photons(2000 * moved, 1.5), 2, 100, "u2"))
    refocal.run(runs.recipe(tmp_path, input={"background": "auto"}))
    assert isinstance(runs.record(tmp_path)["input"]["background"], float)


def test_padding_does_not_make_a_dim_frame_the_reference():
    series = photons(np.stack([1000 * light(), 10 * light()])[:, None]) + 1600
    series[1, ..., :9] = 0
    recording = SimpleNamespace(shape=series.shape, read=lambda t, c, part: series[t, c][part])
    assert reference_time(recording, 0, range(2)) == 0


def test_a_background_may_be_given_by_time_point(tmp_path):
    levels = np.array([10, 10, 500])[:, None, None, None, None]
    runs.save(tmp_path / "cell.tif", (3000 * light() + levels).astype("f4"))
    refocal.run(runs.recipe(tmp_path, input={"background": [[0, 10], [2, 500]]}))
    for level, found in zip(levels.ravel(), runs.result(tmp_path), strict=True):
        keys = runs.KEYS | {"background": float(level)}
        runs.assert_same(found, refocal.restore((3000 * light() + level).astype("f4"), **keys))


def test_a_dark_first_frame_does_not_saturate_the_others(tmp_path):
    series = photons(2000 * light() * np.array([0, 1, 1])[:, None, None, None, None] + 100)
    series[0, 0, 3, 4, 5] = series[0, 0, 7, 8, 9] = 255
    runs.save(tmp_path / "cell.tif", series.astype("u2"))
    refocal.run(runs.recipe(tmp_path, input={"background": "auto"}))
    alone = refocal.restore(series[1, 0], **KEYS, solver={"name": "dv-em", "iterations": 3}).volume
    assert "saturated" not in str(runs.record(tmp_path)["record"])
    assert runs.result(tmp_path)[1].sum() == pytest.approx(alone.sum(), rel=0.15)


ROWS, COLUMNS = np.indices(SHAPE[1:])
BRIGHTEST = np.unravel_index(light().argmax(), SHAPE)
GAPS = {
    "outside a disc": np.hypot(ROWS - 32, COLUMNS - 32) > 26,
    "outside a small disc": np.hypot(ROWS - BRIGHTEST[1], COLUMNS - BRIGHTEST[2]) > 16,
    "a mosaic": (abs(ROWS - 30) < 3) | (abs(COLUMNS - 36) < 5),
}


def restored_around(gap=False, fill=0):
    keys = KEYS | {"solver": {"name": "dv-em", "iterations": 40}, "background": 100}
    return refocal.restore(np.where(gap, fill, photons(2000 * light() + 100)), **keys).volume


@pytest.fixture(scope="module")
def whole():
    return restored_around()


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("name", GAPS)
def test_nothing_is_made_up_in_a_gap(whole, name, fill):
    gap = GAPS[name]
    found = restored_around(gap, fill)
    rim = binary_dilation(gap, iterations=4) & ~gap
    assert not found[:, gap].any()
    assert found[:, rim].max() < whole.max()
    # Haze from beyond the edge is partly taken for light inside it.
    inside = whole[:, ~gap].sum()
    assert abs(found[:, ~gap].sum() - inside) < 0.1 * inside + 0.03 * whole[:, gap].sum()


def test_nor_under_blank_lenslets():
    frame = photons(binned(lenslets()[0], 4) + 100)
    whole = restore_light_field(frame, pixels_per_lenslet=8)
    frame[-8:] = 0
    found = restore_light_field(frame, pixels_per_lenslet=8)
    assert not found[:, -4:].any()
    assert distance(found[:, :-8], whole[:, :-8]) < 0.1


@pytest.mark.parametrize("share", [0.02, 0.3, 0.5, 0.9, 0.998])
@pytest.mark.parametrize("name", ["nucleus-widefield", "mitotic-plate-confocal", "bead-air"])
def test_the_zeros_of_a_thresholded_stack_are_data(data, name, share):
    stack = tifffile.imread(data / "stacks" / f"{name}.tif")
    assert padding_value(np.where(stack > np.quantile(stack, share), stack, 0)) is None


@pytest.mark.parametrize(
    "name",
    [
        "light-field/heart",
        "light-field/vesicle/raw",
        "stacks/confocal-beads",
        "stacks/nucleus-confocal",
    ],
)
def test_a_blank_strip_is_padding_wherever_it_starts(data, name):
    frame = np.array(tifffile.imread(data / f"{name}.tif"), ndmin=3)[:8]
    rows = np.arange(frame.shape[1])[:, None]
    for start in range(len(rows) // 2, len(rows) - 9, len(rows) // 30):
        assert padding_value(np.where(rows < start, frame, 0)) == 0, start


def test_all_negative_data_are_restored_without_a_warning(caplog):
    volume = refocal.restore(photons(point(peak=500), 2) - 5000, **KEYS).volume
    assert volume.sum() > 0
    assert not caplog.records


@pytest.mark.parametrize("dims", ["yxz", "tzyx", "xtcyz"])
def test_labelled_dimensions_are_read_by_name(dims):
    order = sorted(dims, key="tczyx".index)
    plain = runs.spots((2, 1, 6, 24, 28))
    picks = tuple(slice(None) if axis in dims else 0 for axis in "tczyx")
    found = refocal.restore(
        xarray.DataArray(plain[picks], dims=order).transpose(*dims), **runs.KEYS
    )
    expected = refocal.restore(plain if "t" in dims else plain[:1], **runs.KEYS).volume
    assert found.axes == "".join(order).upper()
    runs.assert_same(found.volume, expected[picks])


def test_unknown_labels_are_refused():
    with pytest.raises(refocal.RefocalError, match="named depth, y, x"):
        refocal.restore(xarray.DataArray(runs.spots(), dims=["depth", "y", "x"]), **runs.KEYS)


@pytest.mark.parametrize("iterations", [4, 18])
def test_the_prior_acts_in_a_short_run(iterations):
    def roughness(weight):
        solver = {"name": "map", "iterations": iterations, "weight": weight}
        volume = refocal.restore(photons(100 * light() + 10), **KEYS, solver=solver).volume
        return np.square(np.diff(volume)).sum()

    assert roughness(1) < 0.5 * roughness(0)
