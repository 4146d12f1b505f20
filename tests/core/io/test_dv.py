"""DeltaVision layouts. Bio-Formats reads each of these files to the same pixels."""

import struct

import numpy as np
import pytest

from refocal import RefocalError, open_positions

# By sequence code, fastest first, with W for the channel and P for the panel.
SEQUENCES = (
    *("ZTWP", "WZTP", "ZWTP", "ZPWT", "ZWPT", "WZPT", "WPTZ", "PWTZ"),
    *("PTWZ", "PZWT", "PWZT", "WPZT", "WTPZ", "TWPZ", "TPWZ"),
)
PIXELS = np.arange(3 * 2 * 4 * 5 * 6 * 7, dtype=np.uint16).reshape(3, 2, 4, 5, 6, 7)
"""Along P, T, W, Z, Y and X."""


def save(path, pixels, sequence=0, order="<", times=None, stage_x=None):
    """With `stage_x` for each time point, in the older header, which has no panels."""
    panels, count, channels, _, height, width = pixels.shape
    axes = [*("PTWZ".index(axis) for axis in SEQUENCES[sequence][::-1]), 4, 5]
    sections = np.ones((*pixels.shape[:4], 1, 40), f"{order}f4")
    if stage_x:
        sections[..., 10] = np.reshape(stage_x, (-1, 1, 1, 1))
    header = bytearray(1024)
    for offset, layout, values in [
        (0, "4i", (width, height, pixels[..., 0, 0].size, 6)),
        (40, "3f", (0.1, 0.1, 0.3)),
        (92, "iH", (sections.nbytes, 0xC0A0)),
        (128, "2h", (8, 32)),
        (160, "h", (0 if stage_x else 100,)),
        (180, "2h", (count if times is None else times, sequence)),
        (196, "2h", (channels, 525)),
        (880, "i", (panels,)),
    ]:
        struct.pack_into(order + layout, header, offset, *values)
    planes = pixels[..., ::-1, :].astype(f"{order}u2")
    path.write_bytes(header + sections.transpose(axes).tobytes() + planes.transpose(axes).tobytes())
    return path


def read(path):
    return np.array(
        [
            [[one.read(t, c) for c in range(one.shape[1])] for t in range(one.shape[0])]
            for one in open_positions(path)
        ]
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("sequence", range(15))
def test_panels_are_positions_in_every_sequence(tmp_path, sequence, order):
    np.testing.assert_array_equal(read(save(tmp_path / "a.dv", PIXELS, sequence, order)), PIXELS)


def test_no_time_points_means_one(tmp_path):
    path = save(tmp_path / "a.dv", PIXELS[:, :1], times=0)
    np.testing.assert_array_equal(read(path), PIXELS[:, :1])


def test_points_that_are_visited_in_turn_are_positions(tmp_path):
    rounds = PIXELS.swapaxes(0, 1).reshape(1, 6, *PIXELS.shape[2:])
    path = save(tmp_path / "a.dv", rounds, 2, stage_x=[10, 20, 30] * 2)
    np.testing.assert_array_equal(read(path), PIXELS)


def test_planes_that_make_no_whole_stacks_are_refused(tmp_path):
    with pytest.raises(RefocalError, match="whole stacks"):
        open_positions(save(tmp_path / "a.dv", PIXELS, times=7))


def test_three_positions(data):
    pixels = read(data / "formats/reported/three-positions.dv")
    assert pixels.shape[:4] == (3, 1, 2, 4)
    position, _, channel, z = np.indices(pixels.shape)[:4]
    np.testing.assert_array_equal(pixels, 1000 * position + 100 * channel + z)


def test_stored_rows_are_those_that_mrc_gives(data):
    import mrc

    stored = mrc.imread(str(data / "formats/dv/toxo.dv"))[1]
    (recording,) = open_positions(data / "formats/dv/toxo.dv")
    np.testing.assert_array_equal(recording.read(c=1), stored[:, ::-1])
    part = (slice(2, 5), slice(3, 40), slice(7, 9))
    np.testing.assert_array_equal(recording.with_stored_rows().read(0, 1, part), stored[part])
