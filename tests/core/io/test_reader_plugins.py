"""File formats that come from other packages."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import runs
from refocal import RefocalError, open_positions
from refocal.cli import main

PAGE = (Path(__file__).parents[3] / "docs/plugins.md").read_text(encoding="utf-8")
EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1]
HEADER = {"voxel_um": [0.3, 0.1, 0.1], "na": 1.4, "dyes": {"DAPI": 460, "GFP": 520}}


def plugin(body, name="mine", recognition="suffixes=['.tif']"):
    return f"""
    import numpy as np
    from refocal import Reader, StoredImage, hookimpl

    def images(path, handles):
        {body}

    @hookimpl
    def refocal_readers():
        return [Reader({name!r}, images, {recognition})]
    """


def save(path, seed=0):
    path.parent.mkdir(exist_ok=True)
    np.save(path, pixels := runs.spots((2, 6, 24, 28), seed))
    path.with_suffix(".json").write_text(json.dumps(HEADER))
    return pixels


def test_the_example_gives_pixels_and_metadata(install, tmp_path, capsys):
    install("numpy_reader", EXAMPLE)
    pixels = save(tmp_path / "cell.npy")
    (recording,) = open_positions(tmp_path / "cell.npy")
    np.testing.assert_array_equal(recording.read(0, 1, (slice(2, 4),)), pixels[1, 2:4])
    assert recording.voxel_um == (0.3, 0.1, 0.1)
    assert main(["init", tmp_path / "cell.npy"]) == 0
    printed = capsys.readouterr().out
    for text in "name: widefield", "na: 1.4", "emission_nm: 460", "emission_nm: 520", "GFP":
        assert text in printed
    assert main(["plugins"]) == 0
    listed = capsys.readouterr().out
    assert re.search(r"numpy +numpy_reader +\.npy", listed)
    assert re.search(r"dv +refocal +\.dv \.r3d", listed)


def test_a_folder_of_such_files_is_one_recording(install, tmp_path):
    install("numpy_reader", EXAMPLE)
    frames = [save(tmp_path / f"movie/cell_t{time}.npy", time) for time in (9, 10)]
    (recording,) = open_positions(tmp_path / "movie")
    assert recording.shape == (2, 2, 6, 24, 28)
    np.testing.assert_array_equal(recording.read(1, 0), frames[1][0])


def test_a_batch_of_them_runs_in_workers(install, tmp_path):
    install("numpy_reader", EXAMPLE)
    save(tmp_path / "a.npy")
    runs.save(tmp_path / "b.tif", save(tmp_path / "b.npy", 1))
    optics = {"immersion_index": 1.515, "sample_index": 1.33}
    batch = runs.recipe(tmp_path, "*.npy", microscope=optics, output="out", cluster={"workers": 1})
    assert main(["run", batch]) == 0
    channels = [{"microscope": {"emission_nm": nm}} for nm in HEADER["dyes"].values()]
    assert main(["run", runs.recipe(tmp_path, "b.tif", channels=channels)]) == 0
    runs.assert_same(runs.result(tmp_path, "b"), runs.result(tmp_path))
    assert runs.result(tmp_path, "a").shape == (2, 6, 24, 28)


def test_a_plugin_wins_over_a_built_in_reader_but_not_over_another_plugin(install, tmp_path):
    body = "return [StoredImage.of(np.ones((2, 3)), 'XY')]"
    install("first", plugin(body, "one", "suffixes=['.TIF'], accepts=lambda p: p.stem == 'own'"))
    for name in "own.tif", "other.tif":
        runs.save(tmp_path / name, runs.spots())
    assert open_positions(tmp_path / "own.tif")[0].shape == (1, 1, 1, 3, 2)
    assert open_positions(tmp_path / "other.tif")[0].shape == (1, 1, 6, 24, 28)
    install("second", plugin(body, "two"))
    with pytest.raises(RefocalError, match=r"claimed by (?=.*first 1\.0)(?=.*second 1\.0)"):
        open_positions(tmp_path / "own.tif")


def test_a_format_may_be_a_folder(install, tmp_path):
    body = "return [StoredImage.of(np.ones((2, 3)), 'YX')]"
    install("stores", plugin(body, recognition="suffixes=['.n5'], accepts=lambda p: p.is_dir()"))
    (tmp_path / "cell.n5").mkdir()
    (recording,) = open_positions(tmp_path / "cell.n5")
    assert recording.files == (tmp_path / "cell.n5",)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / 0", "division by zero"),
        ("return [np.ones((2, 3))]", "list of refocal.StoredImage"),
        ("return [StoredImage.of(np.ones((2, 3)), 'ZYX')]", "ZYX do not fit"),
        ("return [StoredImage('YX', (2, 3), 'u1', lambda region: 1 / 0)]", "division by zero"),
    ],
)
def test_a_reader_that_fails_is_named(install, tmp_path, body, cause):
    install("faulty", plugin(body))
    with pytest.raises(RefocalError, match=rf"cell\.tif: .* reader mine of .*faulty.*{cause}"):
        open_positions(runs.save(tmp_path / "cell.tif", runs.spots()))[0].read()


@pytest.mark.parametrize("recognition", ["accepts=lambda path: 1 / 0", "suffixes='.xyz'", ""])
def test_a_broken_reader_is_named_and_stops_no_other(install, tmp_path, recognition):
    install("faulty", plugin("return []", recognition=recognition))
    assert open_positions(runs.save(tmp_path / "cell.tif", runs.spots()))[0].shape[2] == 6
    (tmp_path / "cell.xyz").touch()
    with pytest.raises(RefocalError, match=r"(?s)not of a kind.*faulty 1\.0"):
        open_positions(tmp_path / "cell.xyz")


def test_listing_the_readers_imports_none_of_their_libraries():
    code = (
        "import sys; from refocal.io.reader import readers; assert readers().usable;"
        "assert not {'tifffile', 'PIL', 'nd2', 'liffile', 'mrc', 'zarr'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
