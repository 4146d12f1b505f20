"""Kinds of CZI that the samples lack."""

import numpy as np
import pytest
from pylibCZIrw import czi

import refocal
from refocal import RefocalError, open_positions
from runs import KEYS, assert_same, recipe, result, spots

PIXELS = np.arange(2 * 2 * 3 * 5 * 6, dtype=np.uint16).reshape(2, 2, 3, 5, 6)


def save(path, without=None):
    with czi.create_czi(str(path)) as file:
        for scene, c, z in np.ndindex(PIXELS.shape[:3]):
            if (scene, c, z) != without:
                place = {"plane": {"C": c, "Z": z}, "scene": scene, "location": (40 * scene, -9)}
                file.write(PIXELS[scene, c, z], **place)
        file.write_metadata(
            channel_names={0: "GFP", 1: "T-PMT"}, scale_x=1e-7, scale_y=2e-7, scale_z=3e-7
        )
    return open_positions(path)


def test_scenes_channels_and_planes_keep_their_places(tmp_path):
    for scene, expected in zip(save(tmp_path / "a.czi"), PIXELS, strict=True):
        np.testing.assert_array_equal([scene.read(c=c) for c in range(2)], expected)
        assert scene.voxel_um == (0.3, 0.2, 0.1)
        assert [channel.transmitted for channel in scene.channels] == [False, True]


def test_a_missing_plane_is_not_read_as_zeros(tmp_path):
    with pytest.raises(RefocalError, match="channel 1, z 2 is missing"):
        save(tmp_path / "a.czi", without=(1, 1, 2))[1].read(c=1)


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("names", [("GFP", "Bright"), ("Bright", "GFP"), ("GFP", "DIC")])
def test_bright_field_at_one_plane_leaves_the_fluorescence_to_restore(tmp_path, names, level):
    stack, lamp, c = spots(), spots(seed=1)[0], names.index("GFP")
    with czi.create_czi(str(tmp_path / "cell.czi")) as file:
        for z, plane in enumerate(stack):
            file.write(plane, plane={"C": c, "Z": z})
        file.write(lamp, plane={"C": 1 - c, "Z": level})
        file.write_metadata(channel_names=dict(enumerate(names)))
    refocal.run(recipe(tmp_path, "cell.czi"))
    volume, copied = result(tmp_path), np.zeros(stack.shape)
    copied[level] = lamp
    assert_same(volume[c], refocal.restore(stack, **KEYS).volume)
    np.testing.assert_array_equal(volume[1 - c], copied)


def test_phases_are_refused_whatever_the_axes_are_called(data, tmp_path):
    content = (data / "formats/reported/airyscan-raw.czi").read_bytes()
    (tmp_path / "a.czi").write_bytes(content.replace(b"Airy", b"Some"))
    with pytest.raises(RefocalError, match="32 phases"):
        open_positions(tmp_path / "a.czi", "ZCYX")
