"""Results in uint16: one scale for a series and for a batch, and nothing clipped."""

import numpy as np
import pytest
import tifffile
import zarr

import refocal
from refocal.cli import main
from runs import GEOMETRY, OPTICS, Echo, Identity, recipe, record, result, save, spots

LIGHT = np.random.default_rng(0).random((2, 8, 8), np.float32) * 100


def run(path, output, **keys):
    """Restores to the data less their background of 10."""
    given = {"input": {"path": path, **GEOMETRY}, "microscope": OPTICS, "output": output}
    given |= {"operator": Identity(), "solver": Echo(), "output_dtype": "uint16"}
    return refocal.run(given | keys)


def assert_holds(output, values):
    """The file's counts are the values times the recorded scale, to within rounding."""
    is_zarr = output.path.suffix == ".zarr"
    counts = zarr.open_array(output.path / "0")[:] if is_zarr else tifffile.imread(output.path)
    assert counts.dtype == np.uint16
    assert np.abs(counts - values * output.record["counts_per_unit"]).max() < 0.51
    return counts


@pytest.mark.parametrize(("suffix", "gain"), [(".ome.tif", 1), (".tif", 1e4), (".ome.zarr", 1)])
def test_a_series_has_one_scale_that_fits_its_brightest_frame(tmp_path, suffix, gain):
    series = np.float32([1, 0.1, 30, 1])[:, None, None, None] * LIGHT * gain
    (output,) = run(save(tmp_path / "a.tif", series + 10, "TZYX"), tmp_path / f"out{suffix}")
    assert assert_holds(output, series).max() >= 2**15


def test_a_batch_shares_a_scale_until_that_would_clip(tmp_path):
    gains = {"a": 1, "b": 50, "c": 0}
    for name, gain in gains.items():
        save(tmp_path / f"raw/{name}.tif", gain * LIGHT + 10)
    first = run(tmp_path / "raw/*.tif", tmp_path / "out")
    (scale,) = {output.record["counts_per_unit"] for output in first}

    gains |= {"d": 100, "e": 5000}
    for name in "de":
        save(tmp_path / f"raw/{name}.tif", gains[name] * LIGHT + 10)
    outputs = run(tmp_path / "raw/*.tif", tmp_path / "out")
    for output, gain in zip(outputs, gains.values(), strict=True):
        assert_holds(output, gain * LIGHT)
    assert [output.record["counts_per_unit"] == scale for output in outputs] == [True] * 4 + [False]
    assert "would clip" in outputs[-1].record["notes"][-1]


def test_a_resumed_series_is_scaled_as_a_whole(tmp_path):
    class Failing(Echo):
        def steps(self, problem):
            if faults and faults.pop():
                raise KeyboardInterrupt
            return super().steps(problem)

    series = np.float32([40, 1, 1, 2])[:, None, None, None] * LIGHT
    path, faults = save(tmp_path / "a.tif", series + 10, "TZYX"), [True, False]
    with pytest.raises(KeyboardInterrupt):
        run(path, tmp_path / "out.ome.tif", solver=Failing())
    (output,) = run(path, tmp_path / "out.ome.tif", solver=Failing())
    assert output.record["jobs_resumed"] == 1
    assert_holds(output, series)


def test_a_record_repeats_alone_with_the_scale_of_its_batch(tmp_path):
    save(tmp_path / "raw/cell.tif", spots())
    save(tmp_path / "raw/bright.tif", spots() * 9)
    assert main(["run", recipe(tmp_path, "raw/*.tif", output="out", output_dtype="uint16")]) == 0
    first, scale = result(tmp_path), record(tmp_path)["record"]["counts_per_unit"]
    for stored in (tmp_path / "out").glob(".shared-*"):
        stored.unlink()
    assert main(["run", tmp_path / "out/cell.run.yaml"]) == 0
    assert record(tmp_path)["record"]["counts_per_unit"] == scale
    np.testing.assert_allclose(result(tmp_path), first, atol=1)
    assert 0 < first.max() < 2**13


def test_negative_values_are_kept_in_float32(tmp_path):
    (output,) = run(save(tmp_path / "a.tif", LIGHT), tmp_path / "out.ome.tif")
    np.testing.assert_allclose(tifffile.imread(output.path), LIGHT - 10, atol=1e-4)
    assert "counts_per_unit" not in output.record
    assert "written as float32" in output.record["notes"][-1]


def test_a_writer_never_wraps_around(tmp_path):
    layout = refocal.Layout((1, 1, *LIGHT.shape), counts_per_unit=1000)
    with pytest.raises(ValueError, match="do not fit uint16"):
        refocal.write_image(tmp_path / "a.tif", layout, [LIGHT])


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_a_restored_array_is_saved_as_a_run_would_write_it(tmp_path, dtype):
    keys = {"operator": Identity(), "solver": Echo(), "crop": {"x": [4, 8]}, "output_dtype": dtype}
    restored = refocal.restore(LIGHT + 10, microscope=OPTICS, **GEOMETRY, **keys)
    restored.save(tmp_path / "saved.ome.tif")
    [saved] = refocal.open_positions(tmp_path / "saved.ome.tif")
    assert saved.dtype == dtype
    values = saved.read() / (restored.counts_per_unit or 1)
    np.testing.assert_allclose(values, LIGHT[..., 4:], atol=2e-3)
    assert saved.stage_um == pytest.approx((0, 0, 0.4))
    stated = saved.metadata_for(0)
    assert (stated["microscope.na"].value, stated["microscope.emission_nm"].value) == (1.4, 530)
