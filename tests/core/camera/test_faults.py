"""Faults that users of other tools have met, through whole runs on one point.

All but the optics and the geometry is at its default, unless many runs are compared.
"""

import numpy as np
import pytest
import tifffile

import refocal
import runs
from emitters import PSF, point
from refocal.cli import main

GEOMETRY = {key: value for key, value in runs.GEOMETRY.items() if key != "background"}
BRIEF = {"name": "dv-em", "iterations": 4}
MIDDLE = (8, 16, 16)


def noisy(image, seed=0):
    return np.random.default_rng(seed).poisson(image).astype(np.float32)


S = noisy(point() + 10)


def restored(image, **keys):
    return refocal.restore(image, **({"microscope": runs.OPTICS, **GEOMETRY} | keys)).volume


def run(folder, image, solver=BRIEF, **saving):
    """Through a file and the command."""
    tifffile.imwrite(folder / "cell.tif", image, photometric="minisblack", **saving)
    recipe = runs.recipe(folder, input={"background": "auto"}, solver=solver)
    assert main(["run", str(recipe)]) == 0
    return runs.result(folder)


def left_out(folder):
    return runs.record(folder)["record"]["pixels_left_out"]["channel 0"]


def brightest(volume):
    return np.unravel_index(volume.argmax(), volume.shape)


def near(volume, at=MIDDLE):
    """The light within two voxels."""
    return volume[tuple(slice(max(i - 2, 0), i + 3) for i in at)].sum()


@pytest.fixture(scope="module")
def clean():
    return restored(S)


@pytest.fixture(scope="module")
def brief():
    return restored(S, solver=BRIEF)


@pytest.mark.parametrize(
    ("dtype", "compression"),
    [("u1", "packbits"), ("<u2", "lzw"), (">u2", None), ("i2", "zlib"), (">f4", None)],
)
def test_type_byte_order_and_compression_change_nothing(tmp_path, brief, dtype, compression):
    runs.assert_same(run(tmp_path, S.astype(dtype), compression=compression), brief)


@pytest.mark.parametrize("image", [point() + 10, S], ids=["clean", "noisy"])
@pytest.mark.parametrize("taken", [10, 30, 32768])
def test_counts_below_zero_keep_their_light(tmp_path, image, taken):
    volume = run(
        tmp_path, np.int16(np.rint(image) - taken), solver={"name": "dv-em", "iterations": 20}
    )
    expected = restored(image, solver={"name": "dv-em", "iterations": 20})
    assert near(volume) == pytest.approx(near(expected), rel=0.2)
    assert not runs.record(tmp_path)["record"]["pixels_left_out"]
    assert main(["run", str(tmp_path / "out/cell.run.yaml")]) == 0
    runs.assert_same(runs.result(tmp_path), volume)


@pytest.mark.parametrize("keys", [{"background": 5000}, {"camera": {"offset": 5000}}])
def test_a_background_above_all_light_is_reported(caplog, keys):
    restored(S, solver=BRIEF, **keys)
    assert "Every pixel lies below the background or offset of 5000" in caplog.text


@pytest.mark.parametrize("factor", [1e-15, 1e-4, 1e6])
def test_the_result_scales_with_the_input(clean, factor):
    scaled = restored(S * np.float32(factor)).astype(float) / factor
    assert np.linalg.norm(scaled - clean) < 1e-3 * np.linalg.norm(clean)


def test_points_that_differ_tenfold_are_restored_so():
    dim, bright = (near(restored(noisy(point(peak=peak) + 10))) for peak in (1000, 10_000))
    assert bright / dim == pytest.approx(10, rel=0.1)


def test_a_restored_peak_may_pass_the_inputs_range(tmp_path):
    volume = run(tmp_path, noisy(point(peak=64_000) + 10).astype("u2"), BRIEF | {"iterations": 60})
    assert volume.dtype == np.float32
    assert volume.max() > 5 * 65_535


@pytest.mark.parametrize("level", [65_535, 4095, 3000])
def test_saturated_pixels_are_counted_and_not_fitted(tmp_path, capsys, level):
    true = noisy(point(peak=3 * level) + 10)
    volume = run(tmp_path, np.minimum(true, level).astype("u2"), BRIEF | {"iterations": 40})
    count = np.count_nonzero(true >= level)
    assert left_out(tmp_path)["saturated"] == count
    assert f"{count} saturated" in capsys.readouterr().err
    assert brightest(volume) == MIDDLE
    assert near(volume) == pytest.approx(
        near(restored(true, solver={"name": "dv-em", "iterations": 40})), rel=0.1
    )


def test_read_noise_about_zero_gives_no_negative_light_and_little_haze(clean):
    volume = restored(noisy(point()) + np.random.default_rng(1).normal(0, 3, S.shape))
    assert volume.min() >= 0
    assert brightest(volume) == MIDDLE
    assert near(volume) == pytest.approx(near(clean), rel=0.25)
    assert near(volume) > 0.5 * volume.sum()


def test_pixels_that_are_not_data_are_left_out_and_reported(tmp_path, capsys, clean):
    image = S.copy()
    image[8, 15, 17], image[2, 20, 20], image[12, 9, 25] = np.nan, np.inf, -np.inf
    for z, plane in enumerate(image):
        plane[:, : 1 + z // 3] = 0
    volume = run(tmp_path, image, "dv-em")
    assert left_out(tmp_path)["not_finite"] == 3
    assert left_out(tmp_path)["blank"] == pytest.approx(np.count_nonzero(image == 0), abs=2)
    said = capsys.readouterr().err
    assert "3 NaN or infinite" in said
    assert "blank padding" in said
    assert near(volume) == pytest.approx(near(clean), rel=0.1)
    assert volume[..., :10].max() < 0.02 * volume.max()


@pytest.mark.parametrize(("y", "x", "counts"), [(5, 25, 4000), (0, 0, 65_535), (14, 18, 150)])
def test_a_hot_pixel_leaves_no_column(clean, y, x, counts):
    image = S.copy()
    image[:, y, x] = np.minimum(image[:, y, x] + counts, 65_535)
    volume = restored(image)
    assert brightest(volume) == MIDDLE
    assert volume[:, y, x].sum() < 0.02 * near(clean)


def test_zeros_give_zeros():
    assert not restored(np.zeros(S.shape, "u2")).any()


@pytest.mark.parametrize("background", ["auto", 0])
def test_a_constant_has_no_rim(background):
    volume = restored(np.full(S.shape, 100, "u2"), background=background)
    middles = volume[:, 16:17, 16:17]
    assert np.abs(volume - middles).max() <= 0.1 * max(middles.mean(), 1e-3)
    assert np.ptp(middles) <= 0.3 * max(middles.mean(), 1e-3)


@pytest.mark.parametrize("shape", [(17, 33, 31), (1, 32, 32), (3, 32, 32), (4, 32, 32)])
def test_any_shape_keeps_its_shape_and_its_point(tmp_path, shape):
    volume = run(tmp_path, noisy(point(shape, peak=2000) + 10).astype("u2"), "dv-em")
    assert volume.shape == shape[shape[0] == 1 :]
    assert brightest(volume.reshape(shape)) == tuple(size // 2 for size in shape)


def test_no_light_crosses_channels_and_the_metadata_describe_the_output(tmp_path, brief):
    channels = np.stack([np.zeros_like(S), S]).astype("u2")
    runs.save(tmp_path / "cell.tif", channels, Channel={"Name": ["empty", "point"]})
    recipe = runs.recipe(tmp_path, input={"background": "auto"}, solver=BRIEF)
    assert main(["run", str(recipe)]) == 0
    empty, lit = runs.result(tmp_path)
    assert not empty.any()
    runs.assert_same(lit, brief)

    with tifffile.TiffFile(tmp_path / "out" / "cell.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels["Type"] == "float"
    assert [pixels[f"Size{axis}"] for axis in "TCZYX"] == [1, 2, *S.shape]
    assert [channel["Name"] for channel in pixels["Channel"]] == ["empty", "point"]
    assert pixels["PhysicalSizeX"] == pixels["PhysicalSizeY"] == pytest.approx(0.1)
    stage_per_depth = np.diff(PSF.best_focus_um(np.array([0.8, 4.4])))[0] / 3.6
    assert pixels["PhysicalSizeZ"] == pytest.approx(0.3 / stage_per_depth, rel=0.02)


def test_the_same_run_twice_gives_the_same(clean):
    runs.assert_same(restored(S), clean)


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.97])
def test_a_truncated_file_is_named_and_leaves_no_output(tmp_path, capsys, kept):
    path = runs.save(tmp_path / "cell.tif", S)
    path.write_bytes(path.read_bytes()[: int(kept * S.nbytes)])
    assert main(["run", str(runs.recipe(tmp_path))]) == 2
    assert "cell.tif" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*.tif"))


def test_the_record_repeats_what_was_found_in_the_data(tmp_path):
    image = np.minimum(noisy(point(peak=9000) + 10) + 100, 4095)
    image[:, 3, 4] += 900
    image[:, -2:] = 0
    first = run(tmp_path, image)
    record = runs.record(tmp_path)
    found = {key: record["camera"][key] for key in ("saturation", "hot_pixels", "blank")}
    assert found == {"saturation": 4095, "hot_pixels": [[3, 4]], "blank": 0}
    assert 95 < record["input"]["background"] < 115
    assert main(["run", str(tmp_path / "out" / "cell.run.yaml")]) == 0
    runs.assert_same(runs.result(tmp_path), first)
