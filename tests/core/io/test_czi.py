"""Kinds of CZI that the samples lack. `czi/write.py` made the files."""

import struct
from pathlib import Path

import numpy as np
import pytest

import refocal
from refocal import RefocalError, open_positions
from runs import KEYS, assert_same, recipe, result

FILES = Path(__file__).with_name("czi")
PIXELS = np.arange(2 * 2 * 3 * 5 * 6, dtype=np.uint16).reshape(2, 2, 3, 5, 6)


def test_scenes_channels_and_planes_keep_their_places():
    for scene, expected in zip(open_positions(FILES / "scenes.czi"), PIXELS, strict=True):
        np.testing.assert_array_equal([scene.read(c=c) for c in range(2)], expected)
        assert scene.voxel_um == (0.3, 0.2, 0.1)
        assert [channel.transmitted for channel in scene.channels] == [False, True]


def test_a_mosaic_has_its_later_tile_on_top():
    expected = np.zeros((3, 7, 10))
    expected[:, 2:, :6] = PIXELS[0, 0]
    expected[:, :5, 4:] = PIXELS[1, 0]
    np.testing.assert_array_equal(open_positions(FILES / "mosaic.czi")[0].read(), expected)


def test_colours_come_as_red_green_and_blue():
    (image,) = open_positions(FILES / "colour.czi")
    np.testing.assert_array_equal([image.read(c=c)[0] for c in range(3)], PIXELS[0, 0, ::-1])


def test_a_missing_plane_is_not_read_as_zeros():
    with pytest.raises(RefocalError, match="channel 1, z 2 is missing"):
        open_positions(FILES / "missing.czi")[1].read(c=1)


def test_a_deleted_plane_is_not_read_as_zeros(tmp_path):
    content = (FILES / "scenes.czi").read_bytes()
    deleted = content.replace(b"ZISRAWSUBBLOCK", b"DELETED".ljust(14, b"\0"), 1)
    (tmp_path / "a.czi").write_bytes(deleted)
    with pytest.raises(RefocalError, match="channel 0, z 0 is missing"):
        open_positions(tmp_path / "a.czi")[0].read()


def test_a_file_that_was_never_finished_is_refused(tmp_path):
    content = bytearray((FILES / "scenes.czi").read_bytes())
    struct.pack_into("<q", content, 84, 0)  # Where the header points to the directory.
    (tmp_path / "a.czi").write_bytes(content)
    with pytest.raises(RefocalError, match="no directory"):
        open_positions(tmp_path / "a.czi")


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize(("c", "name"), [(1, b"Bright"), (0, b"Bright"), (1, b"DIC   ")])
def test_bright_field_at_one_plane_leaves_the_fluorescence_to_restore(tmp_path, c, name, level):
    content = (FILES / f"lamp-c{c}-z{level}.czi").read_bytes()
    (tmp_path / "cell.czi").write_bytes(content.replace(b"Bright", name))
    refocal.run(recipe(tmp_path, "cell.czi"))
    stack = open_positions(tmp_path / "cell.czi")[0].read(c=1 - c)
    volume, copied = result(tmp_path), np.zeros((6, 24, 28))
    copied[level].flat = np.arange(24 * 28)
    assert_same(volume[1 - c], refocal.restore(stack, **KEYS).volume)
    np.testing.assert_array_equal(volume[c], copied)


def test_phases_are_refused_whatever_the_axes_are_called(data, tmp_path):
    content = (data / "formats/reported/airyscan-raw.czi").read_bytes()
    (tmp_path / "a.czi").write_bytes(content.replace(b"Airy", b"Some"))
    with pytest.raises(RefocalError, match="32 phases"):
        open_positions(tmp_path / "a.czi", "ZCYX")


@pytest.mark.parametrize(("shear", "skew"), [("Skew60", (30, "y")), ("None", None)])
def test_a_raw_lattice_stack_states_its_skew(monkeypatch, shear, skew):
    nested = f"<Image><Dimensions><Z><ZAxisShear>{shear}</ZAxisShear></Z></Dimensions></Image>"
    text = f"<Document><Metadata><Information>{nested}</Information></Metadata></Document>"
    monkeypatch.setattr("czifile.CziFile.metadata", lambda _: text)
    (stack,) = open_positions(FILES / "mosaic.czi")
    stated = stack.metadata.get("input.skew")
    assert (stated and (stated.value.angle_deg, stated.value.along)) == skew
