"""The microscope in vendors' files: real ones, and those with a setting changed."""

import nd2
import pytest

from refocal import RefocalError, open_positions
from refocal.io.metadata import DECONVOLVED

LEICA = "formats/lif/PR2729_frameOrderCombinedScanTypes.lif"
DISK = "formats/reported/spinning-disk.nd2"


def optics(recording, key="name"):
    facts = [recording.metadata_for(c).get(f"microscope.{key}") for c in range(recording.shape[1])]
    return [fact and fact.value for fact in facts]


def edited(path, folder, *changes):
    """Leica and Nikon keep text as UTF-16, so words of one length can be swapped in place."""
    content = path.read_bytes()
    for change in changes:
        old, new = (text.encode("utf-16-le") for text in change)
        assert old in content
        content = content.replace(old, new + " ".encode("utf-16-le") * ((len(old) - len(new)) // 2))
    assert len(content) == path.stat().st_size
    (folder / path.name).write_bytes(content)
    return open_positions(folder / path.name)[0]


def flag(monkeypatch, *flags):
    monkeypatch.setattr(nd2._sdk_types.ELxModalityMask, "flags", lambda *_: list(flags))


def test_a_spinning_disk_that_is_flagged_as_a_camera(data):
    (stack,) = open_positions(data / DISK)
    assert (optics(stack), optics(stack, "excitation_nm")) == (["spinning-disk"], [488])
    assert not stack.notes


@pytest.mark.parametrize(
    ("changes", "name", "words"),
    [
        ([("Mode: Confocal", "Mode: Bypass")], "widefield", ""),
        ([("Position: 50 µm", "Position: SoRa")], None, "SoRa"),
        ([("Position: 50 µm", "Position: Out")], None, "both in the light path and out"),
        ([("Observation Mode", "Other"), ("Disk Position", "Other")], None, "has a spinning disk"),
    ],
)
def test_the_state_of_the_disk_decides(data, tmp_path, changes, name, words):
    stack = edited(data / DISK, tmp_path, *changes)
    assert optics(stack) == [name]
    assert words in " ".join(stack.notes)


def test_a_flagged_disk_that_was_bypassed_is_asked_for(data, tmp_path, monkeypatch):
    flag(monkeypatch, "fluorescence", "spinningDiskConfocal")
    assert optics(open_positions(data / DISK)[0]) == ["spinning-disk"]
    assert optics(edited(data / DISK, tmp_path, ("Mode: Confocal", "Mode: Bypass"))) == [None]


def test_a_laser_that_is_off_does_not_count(data, tmp_path):
    stack = edited(data / DISK, tmp_path, ("488; Power: 95.7; On", "405; Power: 5.7; Off"))
    assert optics(stack, "excitation_nm") == [None]


@pytest.mark.parametrize("name", ["sora", "liveSR", "iSIM", "SIM", "TIRF", "RCM"])
def test_nikon_super_resolution_is_no_spinning_disk(data, monkeypatch, name):
    flag(monkeypatch, "fluorescence", "camera", "spinningDiskConfocal", name)
    (stack,) = open_positions(data / DISK)
    assert optics(stack) == [None]
    assert name.lower() in stack.notes[0].lower()


def test_leica_sted_is_no_confocal(data, tmp_path):
    assert optics(open_positions(data / LEICA)[0]) == ["confocal"] * 2
    tile = edited(data / LEICA, tmp_path, ('IsSTEDActive="0"', 'IsSTEDActive="1"'))
    assert optics(tile) == [None] * 2
    assert "STED" in tile.notes[0]


@pytest.mark.parametrize(
    "name", ["Series01_Lng", "Series1_LVCC", "S_Lng_global", "Series01_ICC", "S1_SVCC_Crop"]
)
def test_leica_series_are_known_as_deconvolved_by_their_names(data, tmp_path, name):
    assert DECONVOLVED in edited(data / LEICA, tmp_path, ("TileScan_001", name)).notes
    assert not edited(data / LEICA, tmp_path, ("TileScan_001", "Mouse_Lngs_1")).notes


def test_a_lattice_light_sheet_is_named(data):
    (stack,) = open_positions(data / "formats/reported/lattice.czi")
    assert optics(stack) == [None] * 2
    assert "lattice light sheet" in stack.notes[0]


@pytest.mark.parametrize("axes", [None, "ZCYX"])
def test_raw_airyscan_is_refused_with_what_to_export(data, axes):
    with pytest.raises(RefocalError, match=r"raw Airyscan.* 32 detector elements.*Export") as error:
        open_positions(data / "formats/reported/airyscan-raw.czi", axes)
    assert "input.axes" not in str(error.value)
