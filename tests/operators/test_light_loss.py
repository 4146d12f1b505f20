"""The scale of a result, which only a depth that was given may change."""

import numpy as np
import pytest
import tifffile

import refocal
from runs import KEYS, OPTICS, assert_same, recipe, record, result, save, spots

CONFOCAL = OPTICS | {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
COARSE = KEYS | {"microscope": CONFOCAL, "voxel_um": (1, 0.15, 0.15), "background": 0}
GLOW = np.full((6, 16, 16), 100.0)


@pytest.mark.parametrize("operator", ["strata", "convolution"])
def test_without_the_correction_no_placement_changes_the_scale(operator):
    def level(first, direction, **keys):
        keys |= {"first_focus_um": first, "z_direction": direction, "operator": operator}
        restored = refocal.restore(GLOW, **COARSE | keys)
        assert restored.predicted.mean() == pytest.approx(100, rel=0.02)
        return restored.volume.mean()

    shallow = level(0, "into-sample", correct_light_loss=False)
    for deep in (12, "into-sample"), (20, "toward-coverslip"):
        assert level(*deep, correct_light_loss=False) == pytest.approx(shallow, rel=0.05)
    assert level(12, "into-sample") > 2 * shallow


def test_an_estimated_depth_corrects_nothing_and_its_record_repeats(tmp_path):
    save(tmp_path / "cell.tif", spots((12, 48, 48)))
    path = recipe(tmp_path, input={"first_focus_um": "auto"})
    (output,) = refocal.run(path)
    first = result(tmp_path)
    assert record(tmp_path)["input"]["correct_light_loss"] is False
    assert "not corrected" in output.record["methods"]
    refocal.run(output.record_path)
    assert_same(result(tmp_path), first)

    refocal.run(path, ["input.correct_light_loss=true"])
    assert result(tmp_path).sum() > 1.02 * first.sum()
    corrected = result(tmp_path)
    refocal.run(path, [f"input.first_focus_um={record(tmp_path)['input']['first_focus_um']}"])
    assert record(tmp_path)["input"]["correct_light_loss"] is True
    assert_same(result(tmp_path), corrected)


def test_a_result_can_state_the_focus_step(tmp_path):
    save(tmp_path / "cell.tif", spots())
    path = recipe(tmp_path, input={"z_direction": "toward-coverslip", "first_focus_um": 5})
    (true,) = refocal.run(path)
    volume = result(tmp_path)
    (kept,) = refocal.run(path, ["output_z_step=input"])
    assert -0.28 < true.record["voxel_um"][0] < -0.2
    assert kept.record["voxel_um"] == [-0.3, 0.1, 0.1]
    pixels = tifffile.xml2dict(tifffile.tiffcomment(kept.path))["OME"]["Image"]["Pixels"]
    assert pixels["PhysicalSizeZ"] == pytest.approx(0.3)
    assert_same(result(tmp_path), volume)
