import numpy as np
import pytest

import refocal
from refocal.cli import main
from refocal_psf import Confocal, TwoPhoton, Widefield
from runs import KEYS, recipe, save, spots


@pytest.mark.parametrize(
    ("keys", "slip"),
    [
        ({"voxel_um": [0.3, 6.5, 6.5]}, "camera's own pixel"),
        ({"voxel_um": [0.3, 3.45, 0.1]}, "camera's own pixel"),
        ({"voxel_um": [0.3, 0.001, 0.001]}, "in millimetres"),
        ({"first_focus_um": 3000}, "stage's own position"),
        ({"first_focus_um": -3000}, "stage's own position"),
        ({"voxel_um": [90, 0.1, 0.1]}, "step in nanometres"),
    ],
)
def test_a_slip_is_named_before_any_psf_is_computed(monkeypatch, keys, slip):
    monkeypatch.delattr(refocal.Pupil, "intensity")
    with pytest.raises(refocal.RefocalError, match=slip):
        refocal.restore(spots((20, 24, 28)), **KEYS | keys)


def test_a_psf_is_not_drawn_beyond_the_reach_of_its_lens(tmp_path, monkeypatch, capsys):
    save(tmp_path / "cell.tif", spots())
    monkeypatch.delattr(refocal.Pupil, "intensity")
    assert main(["psf", recipe(tmp_path), "--depth-um", "3000"]) == 2
    assert "--depth-um: 3000 um is beyond the reach" in capsys.readouterr().err


def test_a_measured_psf_tells_an_odd_pixel_too(tmp_path):
    spot = np.exp(-np.sum((np.indices((15, 15, 15)) - 7) ** 2, axis=0) / 4).astype(np.float32)
    path = save(tmp_path / "psf.tif", spot)
    microscope = {"name": "measured", "path": path, "voxel_um": [0.3, 0.1, 0.1]}
    with pytest.raises(refocal.RefocalError, match="camera's own pixel"):
        refocal.restore(spots(), **KEYS | {"microscope": microscope, "voxel_um": [0.3, 6.5, 6.5]})


OIL = {"na": 1.4, "immersion_index": "oil", "sample_index": "water", "emission_nm": 450}
DIPPING = {"na": 1.0, "immersion_index": "water", "sample_index": 1.38}


@pytest.mark.parametrize(
    ("psf", "pixel_um", "first_um"),
    [
        (Widefield(**OIL), 4 * 16 / 60, 300),  # An EMCCD at 60x, binned by 4.
        (Confocal(**OIL, excitation_nm=405, pinhole_au=1), 0.005, 0),  # Beads at full zoom.
        (Confocal(**OIL, excitation_nm=405, pinhole_au=1), 246 / 256, 0),  # An overview at 63x.
        (TwoPhoton(**DIPPING, excitation_nm=920), 4, 8000),  # Cleared tissue.
        (Widefield(**OIL, working_distance_um=2000), 0.1, 1500),
        (Widefield(**OIL | {"sample_index": "oil"}), 0.1, 3000),
    ],
)
def test_the_extremes_of_real_use_are_taken(psf, pixel_um, first_um):
    assert psf.settle(refocal.Acquisition((100, 64, 64), (2, pixel_um, pixel_um), first_um)) == psf
