"""Olympus, Imaris and ICS: real files, and made ones for what those do not have."""

import gzip
import locale
import shutil
import sys

import numpy as np
import pytest

from refocal import RefocalError, open_positions

SERIES = np.random.default_rng(0).integers(1, 4000, (2, 3, 4, 5, 6), np.uint16)
PART = (slice(1, 3), slice(1, 4), slice(2, 5))


def optics(recording, c=0):
    return {key.partition(".")[2]: entry.value for key, entry in recording.metadata_for(c).items()}


@pytest.mark.parametrize(
    ("name", "shape", "last_sum", "pixel_um"),
    [
        ("20190416_b_0001.oir", (2, 1, 1, 512, 512), 239838344, 0.49718),
        ("test.oib", (1, 3, 1, 256, 256), 21348604, 0.177),
        ("Minimal_IMS_File.ims", (1, 1, 1, 128, 128), 1439095, 7 / 128),
        ("chromo3d.ics", (1, 1, 16, 140, 160), 11791753, None),
    ],
)
def test_a_real_file(facility, name, shape, last_sum, pixel_um):
    (recording,) = open_positions(facility / name)
    assert (recording.shape, recording.read(-1, -1).sum()) == (shape, last_sum)
    assert recording.voxel_um[2] == (pixel_um and pytest.approx(pixel_um, rel=1e-4))


def test_olympus_optics(facility):
    (oir,), (oib,) = (
        open_positions(facility / name) for name in ("20190416_b_0001.oir", "test.oib")
    )
    expected = {"name": "two-photon", "na": 1.05, "immersion_index": 1.334, "excitation_nm": 920}
    assert optics(oir).items() >= expected.items()
    expected = {"name": "confocal", "na": 0.75, "excitation_nm": 488, "emission_nm": 515}
    assert optics(oib).items() >= (expected | {"immersion_index": 1}).items()
    assert [channel.transmitted for channel in oib.channels] == [False, False, True]


@pytest.mark.parametrize(
    "name", ["20190416_b_0001.oir", "test.oib", "Minimal_IMS_File.ims", "chromo3d.ids"]
)
def test_a_truncated_file_is_refused(facility, tmp_path, name):
    content = (facility / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 9 // 10])
    shutil.copyfile(facility / "chromo3d.ics", tmp_path / "chromo3d.ics")
    with pytest.raises(RefocalError, match="truncated or damaged"):
        open_positions(tmp_path / name.replace(".ids", ".ics"))[0].read(-1, -1)


def test_an_oif_stack_and_its_missing_plane(facility, tmp_path):
    """The real OIB is unpacked, and its channels are relabelled as planes."""
    import oiffile

    oiffile.oib2oif(facility / "test.oib", str(tmp_path), verbose=0)
    (main,) = tmp_path.glob("*.oif")
    before, focus, after = main.read_text("utf-16").partition("[Axis 3 Parameters Common]")
    text = before + focus + after.replace("\nMaxSize=0", "\nMaxSize=3", 1)
    main.write_text(text.replace('AxisOrder="XYC"', 'AxisOrder="XYZ"'), "utf-16", newline="\r\n")
    for file in list(tmp_path.glob("*.files/s_C*")):
        file.rename(file.with_name(file.name.replace("s_C", "s_C001Z")))
    (stack,) = open_positions(main)
    np.testing.assert_array_equal(stack.read(), oiffile.imread(facility / "test.oib"))
    assert stack.voxel_um == (0.84, 0.177, 0.177)
    next(file for file in stack.files if file.name == "s_C001Z002.tif").unlink()
    with pytest.raises(RefocalError, match="plane 2 is missing"):
        open_positions(main)[0].read()


def test_an_imaris_series_loses_its_padding(tmp_path):
    import h5py
    import hdf5plugin

    def describe(name, **keys):
        group = file.require_group(name)
        group.attrs.update({key: np.frombuffer(str(v).encode(), "S1") for key, v in keys.items()})
        return group

    with h5py.File(tmp_path / "a.ims", "w") as file:
        for t, c in np.ndindex(2, 3):
            name = f"DataSet/ResolutionLevel 0/TimePoint {t}/Channel {c}"
            group = describe(name, ImageSizeZ=4, ImageSizeY=5, ImageSizeX=6)
            group.create_dataset("Data", data=np.pad(SERIES[t, c], (0, 3)), **hdf5plugin.LZ4())
        extent = {"ExtMin0": 100, "ExtMax0": 100.6, "ExtMin1": -1, "ExtMax1": 0, "ExtMin2": 5}
        describe("DataSetInfo/Image", **extent, ExtMax2=7, Unit="um", NumericalAperture=1.3)
        describe("DataSetInfo/Channel 1", Name="GFP", LSMEmissionWavelength="500-550 nm")
        dates = {"TimePoint1": "2020-01-01 23:59:59.000", "TimePoint2": "2020-01-02 00:00:01.500"}
        describe("DataSetInfo/TimeInfo", **dates)
    (series,) = open_positions(tmp_path / "a.ims")
    np.testing.assert_array_equal(series.read(1, 2), SERIES[1, 2])
    assert (series.shape, series.stage_um) == (SERIES.shape, (5, -1, 100))
    expected = {"voxel_um": (0.5, 0.2, 0.1), "time_step_s": 2.5, "na": 1.3, "emission_nm": 525}
    assert (series.channels[1].name, optics(series, 1)) == ("GFP", expected)


def write_ics(path, order, *lines):
    """ICS 2, compressed. `order` names the axes from the fastest, with c as `ch` or `probe`."""
    axes = ["tczyx".index(label if label in "tzyx" else "c") for label in order.split()]
    header = [
        "ics_version 2.0",
        "filename a",
        "layout parameters 6",
        f"layout order bits {order}",
        "layout sizes 16 " + " ".join(str(SERIES.shape[axis]) for axis in axes),
        "representation format integer",
        "representation sign unsigned",
        "representation compression gzip",
        "representation byte_order 1 2",
        *lines,
        "end ",
    ]
    pixels = gzip.compress(SERIES.transpose(axes[::-1]).astype("<u2").tobytes())
    path.write_bytes(("\t\n" + "\n".join(header).replace(" ", "\t") + "\n").encode() + pixels)
    return open_positions(path)[0]


@pytest.mark.parametrize("order", ["x y z t ch", "ch x y t z", "x y probe z t", "probe x y z t"])
def test_ics_axes_go_by_name(tmp_path, order):
    series = write_ics(tmp_path / "a.ics", order)
    assert series.shape == SERIES.shape
    np.testing.assert_array_equal(series.read(1, 2, PART), SERIES[1, 2][PART])


def test_reading_ics_leaves_the_locale_alone(tmp_path):
    before = locale.setlocale(locale.LC_ALL)
    write_ics(tmp_path / "a.ics", "x y z t ch").read()
    assert locale.setlocale(locale.LC_ALL) == before


def test_the_header_of_huygens(tmp_path):
    series = write_ics(
        tmp_path / "a.ics",
        "x y z t ch",
        "parameter scale 1 0.05 0.05 0.2 1 1",
        "parameter units relative micrometers micrometers micrometers undefined undefined",
        "sensor type Confocal Confocal WideField",
        "sensor s_params Channels 3",
        "sensor s_params NumAperture 1.22",
        "sensor s_params LambdaEm 450 500 600",
        "sensor s_params PinholeRadius 250 250 250",
        "sensor s_params RefrInxLensMedium 1.515",
        "sensor s_states RefrInxLensMedium default",
        "history software SVI Huygens",
    )
    expected = {"name": "confocal", "na": 1.22, "emission_nm": 500, "pinhole_au": 1}
    assert optics(series, 1) == expected | {"voxel_um": (0.2, 0.05, 0.05)}
    np.testing.assert_array_equal(series.read(1, 2, PART), SERIES[1, 2, :, ::-1][PART])


@pytest.mark.parametrize(
    ("suffix", "module", "extra"),
    [("oir", "oirfile", "olympus"), ("ims", "h5py", "ims"), ("ics", "diplib", "ics")],
)
def test_a_missing_library_is_named(tmp_path, monkeypatch, suffix, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{suffix}").touch()
    with pytest.raises(RefocalError, match=f"pip install {module}`.*`{extra}`"):
        open_positions(tmp_path / f"a.{suffix}")
