"""Whole runs on a GPU, with all that they estimate, against the same runs on the CPU."""

import numpy as np
import pytest

import refocal
import runs
from wave_optics import Lens, cell, recorded

pytest.importorskip("cupy")

VOXEL = 0.35, 0.13, 0.13
WATER = {"na": 1.1, "immersion_index": 1.33, "sample_index": 1.33, "emission_nm": 530}


def on_both(folder, recipe):
    """The CPU's record and the GPU's, and the relative distance between their results."""
    records, results = [], []
    for device in "cpu", "gpu":
        keys = [f"device={device}", f"output={folder / 'out' / device}.ome.tif"]
        refocal.run(recipe, keys)
        records.append(runs.record(folder, device))
        results.append(runs.result(folder, device))
        assert records[-1]["record"]["device"] == device
    return *records, np.linalg.norm(results[1] - results[0]) / np.linalg.norm(results[0])


def test_a_default_run_fits_the_same_optics(tmp_path):
    lens = Lens(na=1.1, immersion=1.33, zernike={3: -0.04, 5: 0.06, 7: 0.05, 12: -0.05})
    image = recorded(lens.stack(cell((1.5, 5), 6.2), (20, 48, 48), VOXEL, 0.0), 2000)
    given = {"path": runs.save(tmp_path / "cell.tif", image), "voxel_um": VOXEL}
    recipe = {"input": given, "microscope": {"name": "widefield", **WATER}}
    cpu, gpu, distance = on_both(tmp_path, recipe)
    expected, found = (each["microscope"]["aberrations"]["zernike"] for each in (cpu, gpu))
    assert expected[5] > 0.03
    assert found == pytest.approx(expected, abs=0.003)
    assert gpu["solver"]["weight"] == pytest.approx(cpu["solver"]["weight"], rel=0.1)
    assert gpu["record"]["misfit"] == pytest.approx(cpu["record"]["misfit"], abs=0.02)
    assert distance < 0.02


@pytest.mark.parametrize(
    "demo", ["demo", "demo-light-sheet", "demo-light-field", "demo-fourier-light-field"]
)
def test_a_demo_is_restored_as_well(tmp_path, demo):
    cpu, gpu, _ = on_both(tmp_path, demo)  # Each device draws its own noise.
    errors = [each["record"]["errors"]["restored"] for each in (cpu, gpu)]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


@pytest.mark.parametrize("shape", [(2, 1, 12, 40, 36), (150, 24, 28), (20, 512, 512)])
def test_series_tall_stacks_and_large_ones_come_out_the_same(shape):
    keys = runs.KEYS | {"solver": {"name": "map", "weight": 0.02, "iterations": 14}}
    cpu, gpu = (refocal.restore(runs.spots(shape), **keys, device=on) for on in ("cpu", "gpu"))
    assert np.linalg.norm(gpu.volume - cpu.volume) < 2e-3 * np.linalg.norm(cpu.volume)
