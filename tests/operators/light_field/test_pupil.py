"""What a frame tells about its own pupil and views, and light from beyond its planes."""

from functools import cache

import numpy as np
import pytest
import tifffile
import yaml
from scipy.ndimage import gaussian_filter

import refocal
from light_fields import SMALL_OPTICS, binned, fine_image, fine_sheet

LENSLETS, PIXELS = 14, 8
NARROW = SMALL_OPTICS | {"na": 0.85 * SMALL_OPTICS["na"]}


def image(optics, emitters):
    return binned(fine_image(optics, emitters, (LENSLETS, LENSLETS), 24, rim=1), 3)


@cache
def sheet(na):
    return binned(fine_sheet(SMALL_OPTICS | {"na": na}, 32), 4)


def glow(na):
    """A smooth specimen in the native plane, where each lenslet shows the whole pupil."""
    levels = gaussian_filter(np.random.default_rng(0).random((LENSLETS, LENSLETS)) ** 4, 1.5)
    return np.kron(3e5 * levels, sheet(na))


@pytest.fixture
def run(tmp_path):
    def run(frame, optics=SMALL_OPTICS, **operator):
        counts = np.random.default_rng(1).poisson(frame + 5).astype(np.float32)
        tifffile.imwrite(tmp_path / "frame.tif", counts, photometric="minisblack")
        planes = {"z_um": {"start": -9, "stop": 9, "step": 3}, "pixels_per_lenslet": PIXELS}
        keys = {
            "input": {"path": "frame.tif", "background": 5},
            "microscope": {"name": "light-field", **optics},
            "operator": {"name": "light-field", **planes, **operator},
            "solver": {"name": "rl", "iterations": 25},
            "output": f"{len(list(tmp_path.iterdir()))}.ome.tif",
        }
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(keys))
        (output,) = refocal.run(tmp_path / "recipe.yaml")
        found = yaml.safe_load(output.record_path.read_text())["operator"]
        return tifffile.imread(output.path), found, output.record_path

    return run


def grid_ratio(volume):
    folded = volume.reshape(len(volume), LENSLETS, 4, LENSLETS, 4).mean(axis=(1, 3))
    return np.max(folded.max(axis=(1, 2)) / folded.min(axis=(1, 2)))


def test_a_narrow_pupil_and_shaded_views_leave_no_lattice_and_keep_the_light(run):
    shade = np.ones((PIXELS, PIXELS))
    shade[2:4, 4:6] = 0.6
    frame = glow(NARROW["na"]) * np.tile(shade, (LENSLETS, LENSLETS))
    volume, found, _ = run(frame, free_planes=False)
    assert found["pupil_scale"] == pytest.approx(0.85, abs=0.03)
    gains = np.array(found["view_gains"])
    assert gains[2:4, 4:6] / gains[4:6, 2:4] == pytest.approx(0.6, abs=0.03)
    assert grid_ratio(volume) < 1.2
    assert volume.sum() == pytest.approx(frame.sum(), rel=0.04)
    assert grid_ratio(run(frame, pupil_scale=1, view_gains=None)[0]) > 2


def test_a_blurred_specimen_at_the_frames_edge_is_not_taken_for_gains(run):
    """Only the views from one side see it, so the mean lenslet is brighter there."""
    piece = image(SMALL_OPTICS, [(18.0, -1.0, x, 2e5) for x in (19.0, 20.0, 21.0)])
    line = sum(np.roll(piece, PIXELS * step, axis=1) for step in range(LENSLETS))
    _, found, _ = run(line + 1e5 * np.tile(sheet(0.5), (LENSLETS, LENSLETS)), pupil_scale=1)
    gains = np.array(found["view_gains"])
    assert gains[1:3, 2:6] / gains[6:4:-1, 2:6] == pytest.approx(1, abs=0.05)


def test_a_series_shares_its_calibration_and_the_record_repeats_it(run):
    frames = np.stack([glow(NARROW["na"]), image(NARROW, [(6.0, 20.0, 22.0, 1e5)])])
    series, found, record = run(frames)
    (again,) = refocal.run(record)
    assert tifffile.imread(again.path) == pytest.approx(series, abs=1e-5 * float(series.max()))
    keys = {key: found[key] for key in ("pupil_scale", "view_gains")}
    assert run(frames[:1], **keys)[0] == pytest.approx(series[0], abs=1e-3 * float(series.max()))


@pytest.mark.parametrize(("stated", "scale"), [(0.5, 0.85), (0.17, 2.5)])
def test_a_white_frame_shows_the_pupil_and_does_not_set_the_scale(
    run, tmp_path, caplog, stated, scale
):
    white = 1e6 * np.tile(sheet(NARROW["na"]), (LENSLETS, LENSLETS)) + 5
    tifffile.imwrite(tmp_path / "white.tif", white.astype(np.float32))
    frame = image(NARROW, [(6.0, 20.0, 22.0, 1e6)])
    volume, found, _ = run(frame, SMALL_OPTICS | {"na": stated}, white="white.tif")
    assert found["pupil_scale"] == pytest.approx(scale, rel=0.03)
    assert volume.sum() == pytest.approx(1e6, rel=0.05)
    assert ("Check microscope.na" in caplog.text) == (scale > 1)


@pytest.mark.parametrize(("optics", "scale"), [(SMALL_OPTICS, 1.0), (NARROW, 0.85)])
def test_beads_whose_fringes_agree_are_not_taken_for_the_pupil(run, optics, scale):
    centres = 1.5 + 3 * np.random.default_rng(3).integers(2, 12, (8, 2))
    _, found, _ = run(image(optics, [(6.0, *at, 1e5) for at in centres]))
    assert found["pupil_scale"] == pytest.approx(scale, abs=0.03)
    assert found["view_gains"] is None


def test_a_few_beads_at_the_lenslets_edges_do_not_hide_a_narrow_pupil(run):
    beads = [(0.0, 36.02, 9.77, 1e5), (0.0, 35.95, 16.47, 1e5), (9.0, 31.11, 20.37, 1e5)]
    _, found, _ = run(image(NARROW, beads))
    assert found["pupil_scale"] == pytest.approx(0.85, abs=0.05)
    assert found["supersample"] == 4


def test_light_from_beyond_the_planes_stays_out_of_them(run):
    frame = image(SMALL_OPTICS, [(6.0, 14.0, 13.0, 1e5), (19.0, 25.0, 27.0, 1e5)])
    volume = run(frame)[0]
    assert volume.sum() == pytest.approx(1e5, rel=0.15)
    assert volume[-1].sum() < 0.2 * run(frame, free_planes=False)[0][-1].sum()


def test_the_real_heart_has_a_narrow_pupil_and_loses_its_lattice(run, data):
    optics = SMALL_OPTICS | {"magnification": 22.222, "emission_nm": 520}
    optics |= {"lenslet_pitch_um": 125, "lenslet_focal_length_um": 3125}
    frame = tifffile.imread(data / "light-field" / "heart.tif")[: 19 * LENSLETS, : 19 * LENSLETS]
    keys = {"pixels_per_lenslet": 19, "z_um": [-60, -40, -20, 20, 40]}
    frame = np.maximum(frame - 390.0, 0)
    volume, found, _ = run(frame, optics, **keys)
    assert found["pupil_scale"] == pytest.approx(0.82, abs=0.04)
    stated = run(frame, optics, pupil_scale=1, view_gains=None, **keys)[0]
    assert grid_ratio(volume) < grid_ratio(stated) / 2
