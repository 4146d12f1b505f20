"""The tutorial's own commands, and the example on the page about files, on a real recording."""

import re
import shlex
from pathlib import Path

import pytest

from refocal import open_positions
from refocal.cli import main

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.S | re.M)


def lit_voxels(volume):
    return volume.sum(dtype=float) ** 2 / (volume.astype(float) ** 2).sum()


@pytest.fixture(autouse=True)
def beside_the_recording(data, tmp_path, monkeypatch):
    (tmp_path / "cells.nd2").symlink_to(data / "formats/nd2/cluster.nd2")
    monkeypatch.chdir(tmp_path)


def test_tutorial(capsys):
    recipe = Path("cells.yaml")
    for language, text in blocks("tutorial.md"):
        if language == "yaml":
            for line in text.splitlines():
                blank = rf"^{line.partition(':')[0]}:( auto)? +# FILL IN.*"
                completed, count = re.subn(blank, line, recipe.read_text(), flags=re.M)
                assert count == 1
                recipe.write_text(completed)
            continue
        command, _, target = text.strip().partition(" > ")
        code, printed = main(shlex.split(command)[1:]), capsys.readouterr()
        assert code == 0, printed.err
        if target:
            Path(target).write_text(printed.out)

    page = (DOCS / "tutorial.md").read_text("utf-8")
    for name in re.findall(r"`((?:restored/cells|trial)\.[\w.]+)`", page):
        assert Path(name).is_file()
    (raw,) = open_positions("cells.nd2")
    for name in ("restored/cells.ome.tif", "restored/cells.ome.zarr"):
        (restored,) = open_positions(name)
        assert (restored.shape, restored.voxel_um[1:]) == (raw.shape, raw.voxel_um[1:])
        assert [one.name for one in restored.channels] == [one.name for one in raw.channels]
        # A solid bead's voxels hold less than its pixels, which gather light from several planes.
        for channel in range(2):
            assert lit_voxels(restored.read(0, channel)) < 0.8 * lit_voxels(raw.read(0, channel))


def test_reading_from_python(capsys):
    code = next(code for _, code in blocks("files.md") if "open_positions" in code)
    exec(code, names := {})
    assert (names["volume"].shape, names["corner"].shape) == ((10, 31, 38), (10, 16, 16))
    assert "700" in capsys.readouterr().out
