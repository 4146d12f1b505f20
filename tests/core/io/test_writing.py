"""Outputs, as other libraries read them."""

import errno
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

from refocal import (
    Layout,
    RefocalError,
    atomic_write,
    open_positions,
    write_image,
    write_volume,
)
from refocal.io import check_output, output_stem
from refocal.io.writers import layout

NAMES = ['<b>"GFP" &amp; µ', "far\x00 red"]
CLEAN_NAMES = ['<b>"GFP" &amp; µ', "far red"]
ARRAY = np.random.default_rng(0).random((3, 2, 4, 5, 6), np.float32) * 1e7
LAYOUT = Layout(ARRAY.shape, (-0.197, 0.1, 0.125), 2.5, NAMES)
SUFFIXES = [".ome.tif", ".tif", ".ome.zarr"]


def pages(path):
    with Image.open(path) as picture:
        found = []
        for index in range(picture.n_frames):
            picture.seek(index)
            found.append(np.asarray(picture))
        picture.seek(0)
        return np.array(found), dict(picture.tag_v2)


def test_ome_tiff(tmp_path):
    import ome_types

    write_image(tmp_path / "a.ome.tif", LAYOUT, ARRAY)
    planes, tags = pages(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(planes, ARRAY.reshape(-1, 5, 6))
    pixels = ome_types.from_xml(tags[270].encode("latin-1")).images[0].pixels
    assert (pixels.type.value, pixels.dimension_order.value) == ("float", "XYZCT")
    assert tuple(getattr(pixels, f"size_{axis}") for axis in "tczyx") == ARRAY.shape
    assert [getattr(pixels, f"physical_size_{axis}") for axis in "zyx"] == [0.197, 0.1, 0.125]
    assert (pixels.physical_size_z_unit.value, pixels.time_increment) == ("µm", 2.5)
    assert [channel.name for channel in pixels.channels] == CLEAN_NAMES


def test_imagej_tiff(tmp_path):
    write_image(tmp_path / "a.tif", LAYOUT, ARRAY)
    planes, tags = pages(tmp_path / "a.tif")
    np.testing.assert_array_equal(planes, ARRAY.swapaxes(1, 2).reshape(-1, 5, 6))
    expected = "channels=2 slices=4 frames=3 unit=um spacing=0.197 finterval=2.5"
    assert set(expected.split()) <= set(tags[270].split())
    assert (tags[282], tags[283]) == (8, 10)
    assert CLEAN_NAMES[0].encode("utf-16-le") in tags[50839]


def test_ome_zarr(tmp_path):
    import zarr

    write_image(tmp_path / "a.zarr", LAYOUT, ARRAY)
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    (image,) = group.attrs["ome"]["multiscales"]
    np.testing.assert_array_equal(group[image["datasets"][0]["path"]], ARRAY)
    assert [axis.get("unit") for axis in image["axes"]] == ["second", None] + ["micrometer"] * 3
    (scale,) = image["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == [2.5, 1, 0.197, 0.1, 0.125]
    assert [one["label"] for one in group.attrs["ome"]["omero"]["channels"]] == CLEAN_NAMES


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "shape", [(1, 1, 3, 5, 4), (1, 2, 1, 5, 3), (3, 1, 1, 5, 6), (1, 1, 4, 1, 6), (1, 1, 1, 5, 1)]
)
def test_any_shape_comes_back(tmp_path, suffix, shape):
    array, path = ARRAY[tuple(map(slice, shape))], tmp_path / f"a{suffix}"
    write_volume(path, array, (0.3, 0.1, 0.2), CLEAN_NAMES[: shape[1]])
    (recording,) = open_positions(path)
    assert (recording.shape, recording.dtype) == (shape, np.float32)
    assert recording.voxel_um[1:] == (0.1, 0.2)
    assert [channel.name for channel in recording.channels] == CLEAN_NAMES[: shape[1]]
    np.testing.assert_array_equal(recording.read(-1, -1), array[-1, -1])


@pytest.mark.parametrize("suffix", SUFFIXES[:2])
def test_absent_axes_are_dropped(tmp_path, suffix):
    write_volume(tmp_path / f"a{suffix}", ARRAY[0, 0])
    with tifffile.TiffFile(tmp_path / f"a{suffix}") as tiff:
        assert (tiff.series[0].axes, tiff.is_bigtiff) == ("ZYX", False)


def test_the_size_decides_on_bigtiff(tmp_path, monkeypatch):
    assert Layout((1, 1, 256, 2048, 2048)).outgrows_classic_tiff
    assert not Layout((1, 1, 250, 2048, 2048)).outgrows_classic_tiff
    monkeypatch.setattr(layout, "_CLASSIC_TIFF_BYTES", 1000)
    for name, is_bigtiff in [("a.ome.tif", True), ("a.tif", False)]:
        write_image(tmp_path / name, LAYOUT, ARRAY)
        with tifffile.TiffFile(tmp_path / name) as tiff:
            assert tiff.is_bigtiff == is_bigtiff
        np.testing.assert_array_equal(open_positions(tmp_path / name)[0].read(2, 1), ARRAY[2, 1])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_series_is_not_held_in_memory(tmp_path, suffix):
    write_volume(tmp_path / f"a{suffix}", ARRAY)  # Imports what it needs.
    planes = (np.full((256, 256), t + 1, np.float32) for t in range(100))
    tracemalloc.start()
    write_image(tmp_path / f"a{suffix}", Layout((100, 1, 1, 256, 256)), planes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 256 * 256 * 4


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_earlier_output(tmp_path, suffix):
    def failing(error):
        yield ARRAY[0]
        assert list(tmp_path.rglob(f"*{suffix}")) == [path]
        raise error

    path = tmp_path / f"a{suffix}"
    write_volume(path, ARRAY[0, 0])
    for parts, expected in [
        (failing(KeyboardInterrupt()), KeyboardInterrupt),
        (failing(OSError(errno.ENOSPC, "No space left on device")), RefocalError),
        (ARRAY[:2], ValueError),
    ]:
        with pytest.raises(expected):
            write_image(path, LAYOUT, parts)
        assert list(tmp_path.iterdir()) == [path]
        np.testing.assert_array_equal(open_positions(path)[0].read(), ARRAY[0, 0])
    write_image(path, LAYOUT, ARRAY)
    assert open_positions(path)[0].shape == ARRAY.shape


def test_outputs_have_ordinary_permissions(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_write(tmp_path / "new/file") as draft:
        draft.touch()
    assert (tmp_path / "new/file").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_only_an_image_is_replaced(tmp_path):
    write_volume(tmp_path / "a.zarr", ARRAY[0, 0])
    (tmp_path / "a.zarr/labels").mkdir()
    (tmp_path / "b.tif").mkdir()
    for name, message in [("a.zarr", "exists"), ("b.tif", "exists"), ("c.png", "format")]:
        with pytest.raises(RefocalError, match=message):
            check_output(tmp_path / name)


@pytest.mark.parametrize("stem", ["cell", "dose_0.5uM", "v3.0_test", "2027.01.02"])
@pytest.mark.parametrize("suffix", ["", ".nd2", ".OME.TIFF", ".ome.zarr", ".dv"])
def test_a_stem_loses_only_the_format(stem, suffix):
    assert output_stem(f"a.b/{stem}{suffix}") == stem


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_restored_movie_stays_a_movie_though_its_plane_has_a_thickness(tmp_path, suffix):
    movie, path = ARRAY[:, :1, :1], tmp_path / f"movie{suffix}"
    write_image(path, Layout(movie.shape, (0.7, 0.1, 0.1), mark="restored"), [movie])
    (recording,) = open_positions(path)
    assert (recording.shape, recording.question) == (movie.shape, "")


def test_each_level_of_the_pyramid_holds_the_means_of_the_first(tmp_path):
    import zarr

    plane = np.random.default_rng(0).random((37, 1030), np.float32)
    for _ in range(2):  # Its own levels do not keep a store from being replaced.
        write_volume(tmp_path / "a.zarr", plane)
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    levels = [group[one["path"]] for one in group.attrs["ome"]["multiscales"][0]["datasets"]]
    assert [level.shape for level in levels] == [(37, 1030), (18, 515), (9, 257), (4, 128)]
    means = plane[:32, :1024].reshape(4, 8, 128, 8).mean(axis=(1, 3))
    np.testing.assert_allclose(levels[-1], means, rtol=1e-5)
