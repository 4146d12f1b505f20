"""TIFF and PNG as people save them."""

import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from refocal import RefocalError, open_positions, read_volume

pytestmark = pytest.mark.filterwarnings("ignore:.*stored as RGB:DeprecationWarning")

STACK = np.random.default_rng(0).integers(0, 250, (16, 32, 30)).astype(np.uint16)
FRAME = STACK[0]
DIALECTS = {
    "shaped": {},
    "bare": {"metadata": None},
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX"}},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stack.tif"


def saved(path, array, **options):
    tifffile.imwrite(path, array, **options)
    (recording,) = open_positions(path)
    return recording


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib"])
def test_encodings_give_the_same_volume(path, dialect, dtype, compression):
    for byteorder in "<>":
        options = {"byteorder": byteorder, "compression": compression, **DIALECTS[dialect]}
        volume = saved(path, STACK[:5].astype(dtype), **options).read()
        assert volume.dtype == dtype
        assert type(volume) is np.ndarray
        assert volume.flags.writeable
        np.testing.assert_array_equal(volume, STACK[:5])


@pytest.mark.parametrize("options", [{"tile": (16, 16)}, {"bigtiff": True}, {"rowsperstrip": 5}])
def test_storage_gives_the_same_volume(path, options):
    np.testing.assert_array_equal(saved(path, STACK, **options).read(), STACK)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("shape", [(3, 32, 30), (4, 32, 30), (2, 32, 30), (16, 1, 30)])
def test_few_planes_or_rows_are_a_stack(path, dialect, shape):
    for array in (STACK[: shape[0], : shape[1]], np.ones(shape, np.uint16)):
        recording = saved(path, array, **DIALECTS[dialect])
        assert recording.shape == (1, 1, *shape)
        np.testing.assert_array_equal(recording.read(), array)


def test_a_stack_written_plane_by_plane(path):
    for plane in STACK:
        tifffile.imwrite(path, plane, append=True)
    np.testing.assert_array_equal(read_volume(path)[0], STACK)


def test_a_stack_from_pillow(path):
    first, *rest = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=rest, dpi=(300, 300))
    volume, voxel = read_volume(path)
    np.testing.assert_array_equal(volume, STACK)
    assert voxel == (None, None, None)


@pytest.mark.parametrize("samples", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".PNG"])
def test_a_grey_frame_with_a_last_axis(tmp_path, samples, dtype, suffix):
    pixels = np.repeat(FRAME[..., None], samples, -1).astype(dtype)
    pixels[..., 3:] = 255
    path = tmp_path / f"frame{suffix}"
    if suffix == ".PNG":
        path.write_bytes(imagecodecs.png_encode(pixels))
    else:
        tifffile.imwrite(path, pixels)
    np.testing.assert_array_equal(read_volume(path)[0], [FRAME])


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "I;16"])
def test_png_modes(tmp_path, mode):
    Image.fromarray(FRAME.astype(np.uint8)).convert(mode).save(tmp_path / "frame.png")
    np.testing.assert_array_equal(read_volume(tmp_path / "frame.png")[0], [FRAME])


def test_true_colour_is_three_channels(path):
    recording = saved(path, np.moveaxis(STACK[:3], 0, -1).astype(np.uint8), photometric="rgb")
    assert [channel.name for channel in recording.channels] == ["red", "green", "blue"]
    np.testing.assert_array_equal(recording.read(c=2), STACK[2:3])


@pytest.mark.parametrize("count", [2, 4, 5])
@pytest.mark.parametrize("last", [0, STACK[5:]], ids=["empty", "lit"])
def test_no_interleaved_channel_is_dropped_as_opacity(path, count, last):
    channels = np.stack([STACK[c : c + 11] for c in range(count)])
    channels[-1] = last
    pixels = np.moveaxis(channels, 0, -1)
    recording = saved(path, pixels, photometric="minisblack", planarconfig="contig")
    np.testing.assert_array_equal([recording.read(c=c) for c in range(count)], channels)


def test_an_unnamed_last_axis_is_not_taken_for_columns(path):
    with pytest.raises(RefocalError, match=r"input\.axes"):
        saved(path, np.stack([STACK, STACK[::-1]], -1))
    np.testing.assert_array_equal(open_positions(path, "ZYXC")[0].read(c=1), STACK[::-1])


def test_plain_pages_are_depth_or_time(path):
    recording = saved(path, STACK)
    series = recording.as_series()
    assert recording.shape == (1, 1, 16, 32, 30)
    assert series.shape == (16, 1, 1, 32, 30)
    np.testing.assert_array_equal(series.read(t=5), STACK[5:6])


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_planes_mislabelled_as_channels(path, dialect):
    recording = saved(path, STACK, **{dialect: True})
    assert recording.shape[:3] == (1, 1, 16)
    assert "input.axes" in recording.notes[0]
    assert open_positions(path, "CYX")[0].shape[:3] == (1, 16, 1)
    metadata = {"spacing": 0.3, "unit": "um", "PhysicalSizeZ": 0.3}
    assert saved(path, STACK[:2], metadata=metadata, **{dialect: True}).shape[:3] == (1, 2, 1)
    for doubtful in STACK[:5], np.stack([STACK, STACK]):
        options = {"metadata": dict(metadata), dialect: True}
        assert "input.axes" in saved(path, doubtful, **options).notes[0]


@pytest.mark.parametrize("planes", [3, 8])
def test_unnamed_axes_are_announced_or_asked_for(path, planes):
    channels = STACK[: 2 * planes].reshape(2, planes, 32, 30)
    recording = saved(path, channels)
    assert "CZYX" in recording.notes[0]
    np.testing.assert_array_equal(recording.read(c=1), channels[1])
    with pytest.raises(RefocalError, match=r"input\.axes"):
        saved(path, channels.swapaxes(0, 1))
    np.testing.assert_array_equal(open_positions(path, "ZCYX")[0].read(c=1), channels[1])
    with pytest.raises(RefocalError, match="ZYX does not fit"):
        open_positions(path, "ZYX")


@given(st.permutations("TCZ"), st.tuples(*[st.integers(1, 4)] * 3), st.booleans())
def test_any_order_of_named_axes(tmp_path_factory, order, sizes, ome):
    array = np.arange(np.prod(sizes) * 30, dtype=np.uint16).reshape(*sizes, 5, 6)
    path = tmp_path_factory.getbasetemp() / "order.tif"
    recording = saved(path, array, ome=ome, metadata={"axes": "".join(order) + "YX"})
    expected = array.transpose(*map(order.index, "TCZ"), 3, 4)
    assert recording.shape == expected.shape
    np.testing.assert_array_equal(recording.read(-1, 0), expected[-1, 0])


@pytest.mark.parametrize(
    ("unit", "pixel", "spacing", "voxel"),
    [
        (r"\u00B5m", 0.1, 0.3, (0.3, 0.1, 0.1)),
        ("microns", 0.1, -0.3, (0.3, 0.1, 0.1)),
        ("nm", 100, 300, (0.3, 0.1, 0.1)),
        ("um", 0.1, 1e-13, (None, 0.1, 0.1)),
        ("um", 1, 1, (None, None, None)),
        ("inch", 1, 1, (None, None, None)),
        ("cm", 2.54 / 300, 1, (None, None, None)),
        ("pixel", 0.5, 2, (None, None, None)),
    ],
)
def test_units_and_placeholders(path, unit, pixel, spacing, voxel):
    metadata = {"axes": "ZYX", "unit": unit, "spacing": spacing}
    recording = saved(path, STACK, imagej=True, resolution=(1 / pixel,) * 2, metadata=metadata)
    assert recording.voxel_um == voxel


@pytest.mark.parametrize(("unit", "per_unit"), [("CENTIMETER", 1e5), ("MICROMETER", 10)])
def test_metric_resolution_tags(path, unit, per_unit):
    recording = saved(path, STACK, resolution=(per_unit,) * 2, resolutionunit=unit)
    assert recording.voxel_um == (None, 0.1, 0.1)


@pytest.mark.parametrize(
    ("stated", "z_um", "step", "is_uneven"),
    [
        (0.3, [0, 0.3, 0.6, 1.5, 2.4], 0.6, True),
        (0.3, [0, 0.33, 0.66, 0.99, 1.32], 0.33, False),
        (1, [7, 6.7, 6.4, 6.1, 5.8], 0.3, False),
        (1, [0, 1e3, 2e3, 3e3, 4e3], 1, False),
        (0.3, [0, 0.01, 0.02, 0.04, 0.05], 0.3, False),
        (0.3, [0, 0.5, 1, 2, 4], 1, True),
    ],
    ids=["two steps", "true step", "placeholder", "another unit", "another drive", "long steps"],
)
def test_the_planes_positions_win_if_they_can_be_the_focus(path, stated, z_um, step, is_uneven):
    sizes = {"PhysicalSizeZ": stated, "PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}
    metadata = {"axes": "ZYX", "Plane": {"PositionZ": z_um}, **sizes}
    recording = saved(path, STACK[:5], ome=True, metadata=metadata)
    assert recording.voxel_um[0] == step
    assert ("input.travel_um" in recording.metadata) == is_uneven


@pytest.mark.parametrize(
    ("shape", "name"), [((24, 24, 3), "a"), ((128, 128, 3), "b"), ((24, 24), "Thumbnail")]
)
def test_a_thumbnail_of_any_size_is_ignored(path, shape, name):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(STACK, metadata={"axes": "ZYX"})
        tiff.write(np.zeros(shape, np.uint8), metadata={"Name": name})
    np.testing.assert_array_equal(read_volume(path)[0], STACK)


def test_ome_channels_have_their_own_optics(path):
    channels = {
        "Name": ["GFP", "DAPI", "lamp"],
        "AcquisitionMode": ["SpinningDiskConfocal", "WideField", "BrightField"],
        "EmissionWavelength": [0.525, 460, 0.0],
        "EmissionWavelengthUnit": ["µm", "nm", "nm"],
    }
    planes = {"PositionZ": [5.0, 4.7, 4.3] * 3, "PositionZUnit": ["µm"] * 9}
    metadata = {"axes": "CZYX", "Channel": channels, "Plane": planes}
    recording = saved(path, STACK[:9].reshape(3, 3, 32, 30), ome=True, metadata=metadata)
    optics = [{key: fact.value for key, fact in one.metadata.items()} for one in recording.channels]
    assert optics == [
        {"microscope.name": "spinning-disk", "microscope.emission_nm": 525},
        {"microscope.name": "widefield", "microscope.emission_nm": 460},
        {},
    ]
    assert [channel.transmitted for channel in recording.channels] == [False, False, True]
    assert recording.metadata["input.travel_um"].value == (0, 0.3, 0.7)
    assert recording.voxel_um[0] == 0.35


@pytest.mark.parametrize("ome", [False, True])
def test_series_are_positions_and_thumbnails_are_not(path, ome):
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        tiff.write(FRAME[::4, ::4])
        tiff.write(STACK, metadata={"axes": "ZYX"})
        tiff.write(STACK[:5] + 1, metadata={"axes": "ZYX"})
    np.testing.assert_equal([one.read() for one in open_positions(path)], [STACK, STACK[:5] + 1])
    with pytest.raises(RefocalError, match="2 position"):
        read_volume(path)


def test_a_renamed_ome_file_still_opens(data, path):
    path.write_bytes((data / "formats/ome_tiff/CZT_peaks.ome.tif").read_bytes())
    assert open_positions(path)[0].read(3).shape == (4, 48, 56)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("compression", [None, "lzw", "packbits"])
def test_no_cut_goes_unnoticed(path, dialect, compression):
    stack = STACK[:6, :8, :8]
    tifffile.imwrite(path, stack, compression=compression, **DIALECTS[dialect])
    content = path.read_bytes()
    for size in range(0, len(content), 37):
        path.write_bytes(content[:size])
        try:
            (recording,) = open_positions(path)
            volume = recording.read()
        except RefocalError as error:
            assert path.name in str(error)
        else:
            np.testing.assert_array_equal(volume, stack, f"cut at {size} of {len(content)}")


def test_channels_do_not_become_planes_when_the_metadata_is_cut(path):
    tifffile.imwrite(path, STACK.reshape(2, 8, 32, 30), ome=True, metadata={"axes": "CZYX"})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(RefocalError, match="metadata is cut off"):
        open_positions(path)


def test_damaged_pixels_are_refused(path, tmp_path):
    tifffile.imwrite(path, STACK, compression="zlib")
    png = tmp_path / "frame.png"
    png.write_bytes(imagecodecs.png_encode(FRAME))
    for file in (path, png):
        content = file.read_bytes()
        file.write_bytes(content[:600] + bytes(100) + content[700:])
        with pytest.raises(RefocalError, match=f"{file.name}: cannot be read"):
            read_volume(file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('SizeZ="16"', 'SizeZ="17"', "plane 17 was never written"),
        ('SizeT="1"', 'SizeT="2000000000"', "impossible size"),
        ("<OME ", '<!DOCTYPE a [<!ENTITY b "c">]><OME ', "document type"),
        *(
            (
                "<TiffData ",
                '<TiffData IFD="0"><UUID FileName="stack.tif">a</UUID></TiffData>'
                f'<TiffData IFD="0"><UUID FileName="{name}">b</UUID></TiffData><TiffData ',
                "not in the same folder",
            )
            for name in ("../stack.tif", "{path}", "file://{path}")
        ),
    ],
)
def test_ome_xml_is_not_trusted(tmp_path, old, new, message):
    path = tmp_path / "set" / "stack.tif"
    path.parent.mkdir()
    for file in (path, tmp_path / "stack.tif"):
        tifffile.imwrite(file, STACK, **DIALECTS["ome"])
    text = tifffile.tiffcomment(path).replace(old, new.format(path=tmp_path / "stack.tif"))
    tifffile.tiffcomment(path, text)
    with pytest.raises(RefocalError, match=message):
        read_volume(path)


@pytest.mark.filterwarnings("ignore:.*truncating ImageJ")
@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True, "bigtiff": True}])
def test_one_volume_of_10_gb_is_read_alone(path, options):
    """The file is sparse, and takes no room."""
    shape = (320, 16, 1024, 1024)
    metadata = {"axes": "TZYX"}
    start, _ = tifffile.imwrite(
        path, shape=shape, dtype="uint16", returnoffset=True, metadata=metadata, **options
    )
    try:
        with path.open("r+b") as file:
            file.seek(start + 2 * int(np.ravel_multi_index((300, 7, 5, 9), shape)))
            file.write(np.uint16(42).tobytes())
        tracemalloc.start()
        volume = open_positions(path)[0].read(300)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        path.unlink()
    assert volume[7, 5, 9] == volume.sum() == 42
    assert peak < 1.2 * volume.nbytes


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "b.tif").write_text("text")
    for name, cause in [("a.jpg", "not of a kind"), ("b.tif", "not a TIFF"), ("c.tif", "no such")]:
        with pytest.raises(RefocalError, match=f"{name}: .*{cause}"):
            open_positions(tmp_path / name)
