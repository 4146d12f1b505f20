"""Files as microscopes save them, against the values in their manifest."""

import shutil
import struct
import sys

import numpy as np
import pytest
import yaml

from refocal import RefocalError, open_positions

SAMPLES = [
    "imagej/xyzc_16bit__spots.tif",
    "ome_tiff/CZT_peaks.ome.tif",
    "ome_tiff/multifile_master",
    "ome_tiff/multifile_companion",
    "micromanager/181003_multi_pos_time_course_1_MMStack.ome.tif",
    "micromanager/ndtiffv3.0_test",
    "lsm/test.lsm",
    "metamorph/metaxpress",
    "nd2/cluster.nd2",
    "czi/xyz__multiple_images.czi",
    "czi/CellDivision_T3_Z6_CH1_X300_Y200_DCV_ZSTD.czi",
    "lif/PR2729_frameOrderCombinedScanTypes.lif",
    "lif/LeicaLASX_xz-plane_example.lif",
    "dv/toxo.dv",
    "ome_zarr/image-03.zarr",
    "ome_zarr/test_image_czyx_v05.zarr",
    "ome_zarr/cluster_made_here_v05.ome.zarr",
    "tiff_folder",
]
SINGLE_FILES = [
    name for name in SAMPLES if name.endswith(("tif", "lsm", "nd2", "czi", "lif", "dv"))
]


@pytest.fixture(scope="module")
def formats(data):
    return data / "formats"


@pytest.fixture(scope="module")
def manifest(formats):
    return {row["file"]: row for row in yaml.safe_load((formats / "MANIFEST.yaml").read_text())}


def everything(recording):
    volumes = [recording.read(t, c) for t, c in np.ndindex(recording.shape[:2])]
    return np.reshape(volumes, recording.shape)


def values(recording, key):
    facts = [recording.metadata_for(c).get(key) for c in range(recording.shape[1])]
    return [fact and fact.value for fact in facts]


def test_every_sample_is_tested(manifest):
    assert sorted(manifest) == sorted(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_pixels_and_sampling(formats, manifest, name):
    row, positions = manifest[name], open_positions(formats / name)
    series = row.get("series", [row])
    groups = [[one] for one in positions] if "series" in row else [positions]
    for expected, group in zip(series, groups, strict=True):
        sizes = dict(zip(expected["axes"], expected["shape"], strict=True))
        assert len(group) == np.prod([sizes.get(axis, 1) for axis in "PSM"])
        voxel = expected["voxel_um_zyx"] or [None] * 3
        if voxel[1:] == [1, 1]:  # a placeholder
            voxel = [None] * 3
        for one in group:
            assert one.shape == tuple(sizes.get(axis, 1) for axis in "TCZYX")
            assert one.dtype == one.read().dtype == expected["dtype"]
            np.testing.assert_allclose(np.array(one.voxel_um, float), np.array(voxel, float), 1e-5)
        sums = [everything(one).sum(dtype=float) for one in group]
        assert sum(sums) == pytest.approx(expected["sum"], rel=1e-12)
        assert sums == expected.get("sum_per_position", expected.get("sum_per_scene", sums))


@pytest.mark.parametrize("name", SAMPLES)
def test_optics(formats, manifest, name):
    row, first = manifest[name], open_positions(formats / name)[0]
    assert values(first, "microscope.na")[0] == row.get("na")
    if "immersion_index" in row:
        assert values(first, "microscope.immersion_index")[0] == row["immersion_index"]
    for key in {"emission_nm", "excitation_nm"} & row.keys():
        assert values(first, f"microscope.{key}") == pytest.approx(row[key], abs=0.05)
    if "modality" in row:
        expected = row["modality"].split(",")[0].replace(" ", "-")
        assert set(values(first, "microscope.name")) == {expected}
    if "pinhole_um" in row:
        assert not any(values(first, "microscope.pinhole_au"))
        size = values(first, "microscope.physical_pinhole_um")[0]
        assert size == pytest.approx(row["pinhole_um"], abs=0.001)
    if "time_increment_s" in row:
        assert values(first, "input.time_step_s") == [row["time_increment_s"]]
    assert "microscope.sample_index" not in first.metadata_for(0)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_region_is_that_part_of_the_volume(formats, name):
    last = open_positions(formats / name)[-1]
    region = tuple(slice(size // 3, size // 2 + 1) for size in last.shape[2:])
    np.testing.assert_array_equal(last.read(-1, -1, region), last.read(-1, -1)[region])


@pytest.mark.parametrize("folder", ["multifile_master", "multifile_companion"])
def test_any_member_of_a_set_gives_all_its_planes(formats, folder):
    members = sorted((formats / "ome_tiff" / folder).iterdir())
    for member in members:
        (recording,) = open_positions(member)
        assert recording.read().sum() == 314466
        assert sorted(recording.files) == members


def test_a_missing_member_is_named(formats, tmp_path):
    for member in (formats / "ome_tiff/multifile_companion").iterdir():
        if "Z4" not in member.name:
            shutil.copyfile(member, tmp_path / member.name)
    with pytest.raises(RefocalError, match="multifile-Z4"):
        open_positions(tmp_path / "multifile-Z1.ome.tiff")


def test_calibration_tags_win_over_stale_text(data):
    (pair,) = open_positions(data / "stacks/nucleus-confocal-and-widefield.tif")
    assert pair.voxel_um == pytest.approx((0.4994, 0.5119, 0.5119), abs=1e-4)


def test_planes_keep_natural_order_and_true_positions(formats):
    (stack,) = open_positions(formats / "metamorph/metaxpress")
    assert [file.parent.name for file in stack.files] == ["ZStep_8", "ZStep_9", "ZStep_10"]
    assert stack.metadata["input.travel_um"].value == pytest.approx((0, 4.86, 10.24))


def test_two_formats_of_one_recording_agree_in_every_voxel(formats):
    (nikon,) = open_positions(formats / "nd2/cluster.nd2")
    (converted,) = open_positions(formats / "ome_zarr/cluster_made_here_v05.ome.zarr")
    np.testing.assert_array_equal(everything(nikon), everything(converted))


def test_lif_axes_go_by_name(formats):
    import liffile

    path = formats / "lif/LeicaLASX_xz-plane_example.lif"
    yzx = liffile.imread(path, image=2)
    np.testing.assert_array_equal(open_positions(path)[2].read(), yzx.swapaxes(0, 1))
    path = formats / "lif/PR2729_frameOrderCombinedScanTypes.lif"
    tmzcyx = liffile.imread(path)
    np.testing.assert_array_equal(everything(open_positions(path)[2]), tmzcyx[:, 2].swapaxes(1, 2))


def test_leica_airy_units_are_converted_from_580_nm(formats):
    tile = open_positions(formats / "lif/PR2729_frameOrderCombinedScanTypes.lif")[0]
    diameters = np.multiply(
        *(values(tile, f"microscope.{k}") for k in ("pinhole_au", "emission_nm"))
    )
    assert diameters == pytest.approx([0.6909 * 580] * 2, rel=1e-4)


def test_lsm_optics_come_from_the_objective_name_and_the_band(formats):
    (plane,) = open_positions(formats / "lsm/test.lsm")
    assert values(plane, "microscope.immersion_index") == [1.518]
    assert values(plane, "microscope.emission_nm") == pytest.approx([601.05], abs=0.01)


def test_the_extended_deltavision_header(formats, tmp_path):
    """The sample has none, so it gets one, and its 17 planes become time points."""
    content = (formats / "dv/toxo.dv").read_bytes()
    sections = np.zeros((2, 17, 40), "<f4")
    sections[..., 9] = 2.5 * np.arange(17)
    sections[..., 18] = [[475], [575]]
    header = bytearray(content[:1024])
    struct.pack_into("<i", header, 92, sections.nbytes)
    struct.pack_into("<h", header, 180, 17)
    (tmp_path / "a.dv").write_bytes(header + sections.tobytes() + content[1024:])
    (series,) = open_positions(tmp_path / "a.dv")
    assert values(series, "microscope.excitation_nm") == [475, 575]
    assert values(series, "input.time_step_s") == [2.5, 2.5]
    assert everything(series).sum() == 150923438


def test_only_deconvolved_files_are_called_so(formats):
    def is_called_so(name):
        return "already deconvolved" in " ".join(open_positions(formats / name)[0].notes)

    called = [name for name in SAMPLES if is_called_so(name)]
    assert called == [name for name in SAMPLES if name.startswith(("czi", "dv"))]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
@pytest.mark.parametrize("name", SINGLE_FILES)
def test_a_truncated_sample_is_refused_by_name(formats, tmp_path, name, share):
    content = (formats / name).read_bytes()
    path = tmp_path / name.split("/")[-1]
    path.write_bytes(content[: int(share * len(content))])
    try:
        found = [everything(one) for one in open_positions(path)]
    except RefocalError as error:
        assert path.name in str(error)
    else:  # Only what follows the pixels was lost.
        intact = [everything(one) for one in open_positions(formats / name)]
        np.testing.assert_equal(found, intact)


def test_a_missing_nd2_frame_is_not_read_as_zeros(formats, tmp_path):
    content = (formats / "nd2/cluster.nd2").read_bytes()
    (tmp_path / "a.nd2").write_bytes(content.replace(b"ImageDataSeq|4!", b"ImageLostSeq|4!"))
    with pytest.raises(RefocalError, match="frame 5 is missing"):
        open_positions(tmp_path / "a.nd2")[0].read()


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("nd2/cluster.nd2", "nd2", "nd2"),
        ("czi/xyz__multiple_images.czi", "czifile", "czi"),
        ("lif/LeicaLASX_xz-plane_example.lif", "liffile", "lif"),
        ("dv/toxo.dv", "mrc.lenses", "dv"),
        ("ome_zarr/image-03.zarr", "zarr", "zarr"),
    ],
)
def test_a_missing_library_is_named(formats, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(RefocalError, match=f"pip install {module.split('.')[0]}`.*`{extra}`"):
        open_positions(formats / name)
