import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from refocal import load_recipe, read_volume, write_volume
from refocal.cli import main
from refocal.optics.objective import MEDIA
from refocal_psf import Measured

OIL = {"na": 1.4, "immersion_index": "oil", "sample_index": "water", "emission_nm": 530}
MICROSCOPE = {"microscope": {"name": "widefield", **OIL}}
VOXEL = (0.25, 0.1, 0.1)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def psf(tmp_path, capsys):
    def run(recipe, *options):
        (tmp_path / "r.yaml").write_text(yaml.safe_dump(MICROSCOPE | recipe))
        assert main(["psf", "r.yaml", *options]) == 0
        return capsys.readouterr().out

    return run


def widths(text):
    return np.array(re.findall(r"(\d\.\d{3}) +(\d\.\d{3}) +(\d\.\d{3})", text), float)


def test_a_recipe_with_no_input_gives_stacks_a_picture_and_widths(psf):
    top, deep = widths(psf({}, "--depth-um", "0", "--depth-um", "10"))
    assert top[1:] == pytest.approx(0.5145 * 0.53 / 1.4, abs=0.002)
    assert deep[0] > 2 * top[0]
    stack, _ = read_volume("r-psf-depth-0um.ome.tif")
    assert np.unravel_index(stack.argmax(), stack.shape) == tuple(np.array(stack.shape) // 2)
    assert stack[len(stack) // 2].sum() == pytest.approx(1, abs=0.02)
    with Image.open("r-psf.png") as picture:
        assert np.ptp(picture) > 200


def test_it_takes_the_inputs_voxels_order_and_channels_and_spares_the_result(psf, tmp_path):
    write_volume("cell.ome.tif", np.ones((2, 4, 8, 8), np.float32), VOXEL)
    recipe = {"input": {"path": "cell.ome.tif"}, "output": "out.ome.tif"}
    recipe["channels"] = [{}, {"microscope": {"emission_nm": 690, "excitation_nm": 640}}]
    green, red = widths(psf(recipe))
    assert red[1] / green[1] == pytest.approx(690 / 530, rel=0.01)
    assert not (tmp_path / "out.ome.tif").exists()
    stacks = []
    for direction in "into-sample", "toward-coverslip":
        psf(recipe, "--depth-um", "5", "--set", f"input.z_direction={direction}")
        stack, voxel = read_volume("out-psf-channel-1-depth-5um.ome.tif")
        assert voxel == pytest.approx(VOXEL)
        stacks.append(stack)
    np.testing.assert_array_equal(stacks[0], stacks[1][::-1])
    assert not np.allclose(*stacks, atol=1e-4)


def test_what_it_writes_serves_as_a_measured_psf(psf):
    psf({"input": {"voxel_um": list(VOXEL)}, "output": "mine.tif"}, "--depth-um", "5")
    written, _ = read_volume("mine.tif")
    reread = Measured(path="mine.tif").stacks(VOXEL)[0] * written[len(written) // 2].sum()
    assert np.linalg.norm(reread - written) < 0.03 * np.linalg.norm(written)


def test_beads_are_distilled_and_never_written_over(tmp_path, capsys):
    z, y, x = np.ogrid[:15, :40, :80]
    beads = sum(np.exp(-((z - 7) ** 2 + (y - 20) ** 2 + (x - at) ** 2) / 8) for at in (20, 55.5))
    write_volume("beads.tif", np.float32(500 * beads + 100), VOXEL)
    assert main(["psf", "beads.tif"]) == 0
    text = capsys.readouterr().out
    assert "2 used; background 100" in text
    np.testing.assert_allclose(widths(text)[0], 2 * 2.3548 * np.array(VOXEL), rtol=0.02)
    assert read_volume("beads-psf.ome.tif")[1] == pytest.approx(VOXEL)

    before = (tmp_path / "beads.tif").read_bytes()
    assert main(["psf", "beads.tif", "--set", "output=beads.tif"]) == 2
    assert "which is an input" in capsys.readouterr().err
    assert (tmp_path / "beads.tif").read_bytes() == before


def test_a_folder_of_uncalibrated_planes_is_distilled_too(tmp_path):
    z, y, x = np.ogrid[-7:8, -12:13, -12:13]
    for number, plane in enumerate(np.exp(-(z**2 + y**2 + x**2) / 8)):
        write_volume(f"bead/z{number}.tif", plane)
    assert main(["psf", "bead", "--set", f"input.voxel_um={list(VOXEL)}"]) == 0
    assert read_volume("bead-psf.ome.tif")[1] == pytest.approx(VOXEL)


def test_the_manuals_examples_and_media_are_current():
    page = (Path(__file__).parents[3] / "docs/microscopes.md").read_text("utf-8")
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    names = [load_recipe(yaml.safe_load(text)).microscope.build().name for text in examples]
    assert names == ["widefield", "widefield", "measured", "measured"]
    for name, index in MEDIA.items():
        assert float(re.search(rf"`{name}`[^|\n]*\| (1[.\d]*) \|", page)[1]) == index
