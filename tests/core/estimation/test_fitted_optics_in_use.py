"""What is done with fitted optics: the file from beads, Python's result and the advice."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

import refocal
from refocal.cli import main
from refocal.optics.aberrations import WavefrontFit
from refocal.outputs.wavefront import advice, wavefront_rows
from refocal.pipeline.setup import ChannelSetup
from refocal_psf import Widefield
from wave_optics import Lens, recorded

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
VOXEL, WAVEFRONT = (0.25, 0.1, 0.1), {5: 0.06, 12: 0.07}


def bead():
    light = Lens(zernike=WAVEFRONT).stack(np.array([(0.13, 1.5, 1.6, 1)]), (18, 32, 32), VOXEL, -2)
    return recorded(light, 3000)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_beads_do_not_choose_the_direction_that_signs_their_terms(
    tmp_path, monkeypatch, capsys, is_reversed
):
    monkeypatch.chdir(tmp_path)
    refocal.write_volume("bead.tif", bead()[:: -1 if is_reversed else 1], VOXEL)
    keys = [
        f"--set=microscope.{key}={value}" for key, value in {"name": "widefield", **OIL}.items()
    ]
    keys += ["--set=input.z_direction=toward-coverslip"] * is_reversed
    assert main(["psf", "bead.tif", "--fit", *keys]) == 0
    assert ("do not show the z direction" in capsys.readouterr().out) != is_reversed
    found = yaml.safe_load((tmp_path / "bead-psf-aberrations.yaml").read_bytes())["aberrations"]
    assert {j: found["zernike"][j] for j in WAVEFRONT} == pytest.approx(WAVEFRONT, abs=0.02)


def test_python_gets_the_fitted_microscope_and_can_use_it_again():
    keys = {"voxel_um": VOXEL, "first_focus_um": -2, "z_direction": "into-sample"}
    keys["solver"] = {"name": "dv-em", "iterations": 3}
    first = refocal.restore(bead(), microscope={"name": "widefield", **OIL}, **keys)
    (fitted,) = first.microscopes
    assert fitted.aberrations.zernike[5] == pytest.approx(WAVEFRONT[5], abs=0.02)
    again = refocal.restore(bead(), microscope=fitted, **keys)
    np.testing.assert_allclose(again.volume, first.volume, rtol=1e-5)


def test_every_term_is_told_and_advice_needs_twice_the_error():
    psf = Widefield(**OIL, aberrations={"zernike": {24: 0.03}, "effective_sample_index": 1.36})
    channel = ChannelSetup(0, psf, None, None, 0.0, {})
    assert wavefront_rows(channel)["Zernike term 24"] == "0.030 waves RMS"
    sure, unsure = (
        advice(replace(channel, wavefront_fit=WavefrontFit({"mountant": error}, 1, 0.1)))
        for error in (0.01, 0.02)
    )
    assert "index 1.36" in sure[0]
    assert not unsure


def test_a_comparison_names_the_terms_and_an_assumed_direction_is_told(tmp_path, capsys):
    refocal.write_volume(tmp_path / "bead.tif", bead(), VOXEL)
    matched = {"name": "widefield", **OIL, "sample_index": 1.515, "aberrations": "none"}
    keys = {
        "input": {"path": "bead.tif"},
        "microscope": matched,
        "solver": {"name": "dv-em", "iterations": 2},
        "compare": [{}, {"label": "bent", "microscope": {"aberrations": {"zernike": {5: 0.06}}}}],
        "output": "out",
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(keys), "utf-8")
    assert main(["compare", str(tmp_path / "recipe.yaml")]) == 0
    assert "aberrations.zernike.5" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "give input.z_direction" in " ".join("".join(capsys.readouterr()).split())
