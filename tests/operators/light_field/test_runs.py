"""Whole runs, on frames from the direct simulation and on a real one."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import tifffile
import yaml

import refocal
from light_fields import OPTICS_20X, SMALL_OPTICS, binned, fine_image, fine_sheet, recorded
from refocal.cli import main
from refocal_operators.light_field.calibration import NoGrid, find_grid

LENSLETS, LENSLET_UM = 13, 6.25
SINGLES = [(-40.0, 21.0, 20.3, 1e5), (-15.0, 19.2, 60.9, 1e5), (15.0, 61.7, 22.0, 1e5)]
PAIR = [(25.0, 58.0, 56.3, 1e5), (25.0, 58.0, 56.3 + LENSLET_UM / 2, 1e5)]
NATIVE = (0.0, 40.2, 41.5, 1e5)
PLANES = [-40, -35, -20, -15, -10, -5, 0, 5, 10, 15, 20, 25, 30]
SMALL_PLANES = {"start": -12, "stop": 12, "step": 3}


@cache
def beads():
    return fine_image(OPTICS_20X, [*SINGLES, *PAIR, NATIVE], (LENSLETS, LENSLETS), 45, rim=1)


@cache
def small_sheet():
    """Its PSF is cut short, so it differs from the model by some percent, as a real one does."""
    return fine_sheet(SMALL_OPTICS, 32)


@cache
def small_beads(lenslets=9):
    emitters = [(9.0, 1.2 * lenslets, 1.6 * lenslets, 1e5), (-9.0, 2.0 * lenslets, lenslets, 1e5)]
    return binned(fine_image(SMALL_OPTICS, emitters, (lenslets, lenslets), 32), 4)


def noisy(frame):
    return np.random.default_rng(0).poisson(frame).astype(np.float32)


def restore(frame, optics=SMALL_OPTICS, solver=None, iterations=30, keys=None, **operator):
    defaults = {"z_um": SMALL_PLANES, "pixels_per_lenslet": 8}
    return refocal.restore(
        frame,
        microscope={"name": "light-field", **optics},
        operator=defaults | operator,
        solver=solver or {"name": "rl", "iterations": iterations},
        **{"background": 0} | (keys or {}),
    )


def write_recipe(folder, optics=SMALL_OPTICS, given=None, **operator):
    keys = {
        "input": {"path": "frame.tif"} | (given or {}),
        "microscope": {"name": "light-field", **optics},
        "operator": {"name": "light-field", "z_um": SMALL_PLANES} | operator,
        "solver": {"name": "rl", "iterations": 30},
        "output": "volume.ome.tif",
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(keys))
    return folder / "recipe.yaml"


def assert_resolved(volume, origin_um, voxel_um, start_um):
    """`start_um` is where the rectified pixel (0, 0) lies in the simulation."""
    y, x = (
        start_um + origin_um[axis] + voxel_um[axis] * np.arange(volume.shape[axis])
        for axis in (1, 2)
    )
    for z, down, along, counts in SINGLES:
        near = volume[PLANES.index(z)] * (np.hypot(y[:, None] - down, x - along) <= 1.5)
        assert near.sum() > 0.7 * counts
        centre = near.sum(axis=1) @ y / near.sum(), near.sum(axis=0) @ x / near.sum()
        assert centre == pytest.approx((down, along), abs=0.1)
    row = volume[PLANES.index(25), abs(y - 58) < 1].sum(axis=0)
    left, middle, right = np.interp(np.linspace(PAIR[0][2], PAIR[1][2], 3), x, row)
    assert middle < 0.73 * min(left, right)  # Rayleigh's dip
    around = volume[:, abs(y - NATIVE[1]) < 8][:, :, abs(x - NATIVE[2]) < 8]
    assert PLANES[around.sum(axis=(1, 2)).argmax()] == 0


@pytest.mark.parametrize("solver", [None, "map"])
def test_beads_come_back_where_they_were(solver):
    frame, keys = noisy(binned(beads(), 3)), {"pixels_per_lenslet": 15, "pupil_scale": 1}
    result = restore(frame, OPTICS_20X, solver, z_um=PLANES, supersample=8, **keys)
    assert result.volume.shape == (len(PLANES), 8 * LENSLETS, 8 * LENSLETS)
    assert_resolved(result.volume, result.origin_um, result.voxel_um, LENSLET_UM / 30)


def test_and_from_a_raw_frame_whose_record_repeats_the_run(tmp_path):
    camera = (15.41, 15.33), 1.3, (206, 204)
    y, x = np.ogrid[:206, :204]
    gains = np.exp(-((y - 90) ** 2 + (x - 110) ** 2) / 250**2)
    frame = gains * recorded(beads(), 45, *camera)
    sheet = np.tile(fine_sheet(OPTICS_20X, 45, places=12), (LENSLETS, LENSLETS))
    tifffile.imwrite(tmp_path / "frame.tif", noisy(frame) + 100)
    tifffile.imwrite(
        tmp_path / "white.tif", noisy(2e6 * gains * recorded(sheet, 45, *camera)) + 100
    )
    keys = {"z_um": PLANES, "supersample": 8, "white": "white.tif"}
    (output,) = refocal.run(write_recipe(tmp_path, OPTICS_20X, **keys))

    record, volume = output.record, tifffile.imread(output.path)
    assert record["lenslet_grid"]["pitch_px"] == pytest.approx(camera[0], abs=0.01)
    assert record["lenslet_grid"]["rotation_deg"] == pytest.approx(1.3, abs=0.02)
    assert_resolved(volume, record["origin_um"], record["voxel_um"], LENSLET_UM / 30)
    (again,) = refocal.run(output.record_path)
    assert tifffile.imread(again.path) == pytest.approx(volume, abs=1e-4 * float(volume.max()))


def grid_contrast(plane, voxels=4):
    lenslet = plane.reshape(-1, voxels, plane.shape[1] // voxels, voxels).mean(axis=(0, 2))
    return lenslet.std() / lenslet.mean()


def test_a_slab_comes_back_flat_and_the_papers_grid_is_there_on_request():
    frame = noisy(2e5 * np.tile(binned(small_sheet(), 4), (12, 12)) + 20)
    volume = restore(frame, keys={"background": "auto"}).volume
    # An even slab has no depth, so the four free planes take their share.
    assert volume.mean(axis=(1, 2)) == pytest.approx(2e5 / 16 / 13, rel=0.05)
    assert max(map(grid_contrast, volume)) < 0.02
    assert volume[4].std() < 0.03 * volume[4].mean()
    assert grid_contrast(restore(frame, antialias=False).volume[4]) > 0.05


def test_total_light_is_the_emitters_at_any_iteration_count():
    for iterations in 10, 30, 200:
        volume = restore(noisy(small_beads()), iterations=iterations).volume
        assert volume.sum() == pytest.approx(2e5, rel=0.03)


def test_a_cameras_offset_does_not_slow_the_fit():
    frame = noisy(small_beads() / 10)
    without = restore(frame, iterations=10).volume
    volume = restore(frame + 1000, iterations=10, keys={"background": 1000}).volume
    assert volume == pytest.approx(without, abs=1e-3 * float(without.max()))


def test_the_native_plane_has_no_rim_where_a_dim_edge_meets_the_margin():
    levels = np.full((16, 16), 1e3)
    levels[6:10, 6:10] = 1e7
    frame = np.kron(levels, binned(small_sheet(), 4)).astype(np.float32)
    plane = restore(frame, z_um=0, iterations=2).volume
    assert plane[0].mean() == pytest.approx(plane[3].mean(), rel=0.1)


def test_the_grid_is_found_in_the_frame_itself(tmp_path):
    fine = 3e4 * np.tile(small_sheet(), (21, 21))
    fine += fine_image(SMALL_OPTICS, [(9.0, 30.0, 34.0, 3e5)], (21, 21), 32, rim=1)
    tifffile.imwrite(tmp_path / "frame.tif", noisy(recorded(fine, 32, (9.2, 9.2), -2, (196, 196))))
    (output,) = refocal.run(write_recipe(tmp_path))
    assert output.record["lenslet_grid"]["pitch_px"] == pytest.approx((9.2, 9.2), abs=0.01)
    volume = tifffile.imread(output.path)
    brightest = np.unravel_index(volume.argmax(), volume.shape)
    found = output.record["origin_um"] + np.multiply(brightest, output.record["voxel_um"])
    assert found == pytest.approx((9, 30 - 1 / 6, 34 - 1 / 6), abs=0.5)


def test_and_in_a_frame_of_beads_whose_spots_hide_the_discs():
    random = np.random.default_rng(2)
    depths = random.choice([-12.0, -9.0, 6.0, 9.0], 30)
    emitters = [(z, *random.uniform(0, 63, 2), 3e5) for z in depths]
    fine = fine_image(SMALL_OPTICS, emitters, (21, 21), 24, rim=1)
    frame = noisy(recorded(fine, 24, (9.2, 9.2), -2, (190, 190)))
    grid = find_grid(frame, "frame", is_white=False, disc=1).lenslets
    assert grid.pitch_px == pytest.approx((9.2, 9.2), abs=0.02)
    assert grid.centre_px == pytest.approx((94.5, 94.5), abs=0.2)


@pytest.mark.parametrize("seed", [3, 9, 14])
def test_the_spots_of_a_few_beads_give_no_false_grid(seed):
    random = np.random.default_rng(seed)
    emitters = [(random.uniform(-15, 15), *random.uniform(0, 51, 2), 1e5) for _ in range(8)]
    fine = fine_image(SMALL_OPTICS, emitters, (17, 17), 24, rim=1)
    frame = noisy(recorded(fine, 24, (9.2, 9.2), -2, (150, 150)) + 2)
    with suppress(NoGrid):
        grid = find_grid(frame, "frame", is_white=False, disc=1).lenslets
        assert grid.pitch_px == pytest.approx((9.2, 9.2), abs=0.1)


@pytest.mark.parametrize("period", [2, 3, 5])
def test_an_array_of_beads_is_not_taken_for_the_lenslets(period):
    cell = binned(fine_image(SMALL_OPTICS, [(6.0, 1.6, 2.0, 1e5)], (period, period), 32), 4)
    frame = noisy(np.tile(cell, (30 // period, 30 // period)) + 3)
    assert restore(frame, iterations=1, pupil_scale=1).volume.shape == (9, 120, 120)


def test_the_result_scales_with_the_frame_and_black_stays_black():
    frame = noisy(small_beads() + 1e4 * np.tile(binned(small_sheet(), 4), (9, 9)))
    volume = restore(frame, iterations=5).volume
    for factor in 0, 1e-15, 1e6:
        scaled = restore(factor * frame, iterations=5).volume
        assert scaled == pytest.approx(factor * volume, abs=1e-3 * factor * float(volume.max()))


def test_each_frame_of_a_series_is_what_it_would_be_alone_with_the_same_calibration():
    keys = {"iterations": 8, "pupil_scale": 1, "view_gains": "each-frame"}
    haze = 1e4 * np.tile(binned(small_sheet(), 4), (9, 9))
    frames = noisy([small_beads() + haze, small_beads().T, 3 * small_beads()[::-1]] * 3) + 1
    series = restore(frames, **keys).volume
    for time in 1, 6, 8:
        alone = restore(frames[time], **keys).volume
        assert series[time] == pytest.approx(alone, abs=1e-3 * float(alone.max()))


def test_refocusing_finds_the_planes_but_resolves_less():
    restored, refocused = (
        restore(small_beads(), solver=solver, pupil_scale=1).volume for solver in (None, "refocus")
    )
    for z, y, x in (7, 14, 19), (1, 24, 12):
        assert abs(refocused[:, y, x].argmax() - z) <= 1
        assert restored[z].max() > 10 * refocused[z].max()


@pytest.mark.parametrize("z_um", [-14.0, 0.5, 7.0])
def test_the_depth_of_a_flat_specimen_is_found(z_um):
    places = np.random.default_rng(1).uniform(3, 39, (15, 2))
    frame = binned(
        fine_image(SMALL_OPTICS, [(z_um, *at, 1e5) for at in places], (14, 14), 24, 1), 3
    )
    result = restore(noisy(frame + 5), iterations=1, z_um="auto")
    assert result.origin_um[0] == pytest.approx(z_um, abs=0.3)


def test_an_even_frame_has_no_depth_to_find():
    with pytest.raises(refocal.RefocalError, match="no flat specimen"):
        restore(noisy(1e4 * np.tile(binned(small_sheet(), 4), (12, 12))), z_um="auto")


@pytest.mark.parametrize("layout", ["plain", "one sample", "grey rgb"])
def test_three_lenslets_under_a_wider_psf_however_they_are_saved(tmp_path, layout):
    frame = noisy(binned(fine_image(SMALL_OPTICS, [(12.0, 4.0, 5.0, 1e5)], (3, 3), 32), 4))
    saved = np.repeat(frame[..., None], 3 if layout == "grey rgb" else 1, axis=2)
    kind = "rgb" if layout == "grey rgb" else None
    saved = frame if layout == "plain" else saved
    tifffile.imwrite(tmp_path / "frame.tif", saved.astype(np.uint16), photometric=kind)
    (output,) = refocal.run(write_recipe(tmp_path, pixels_per_lenslet=8))
    volume = tifffile.imread(output.path)
    assert volume.shape == (9, 12, 12)
    assert np.unravel_index(volume.argmax(), volume.shape) == (8, 5, 6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pixels_per_lenslet": 7}, "not a whole number of lenslets"),
        ({"pixels_per_lenslet": 12}, "not rectified to 12"),
        ({"pixels_per_lenslet": 16}, "not rectified to 16"),
        ({"pixels_per_lenslet": 4}, "not rectified to 4"),
        ({"white": "even.tif"}, "operator.white: no lenslet grid"),
        ({"white": "even.tif", "pixels_per_lenslet": 8}, "operator.white: no lenslet grid"),
        ({"white": "small.tif"}, "same region"),
        ({"white": "absent.tif"}, "absent.tif"),
        ({"z_um": [0, 3000]}, "nearer to the native"),
        ({"pixels_per_lenslet": 8, "view_gains": [[1, 1], [1, 1]]}, "each needs a gain"),
        ({"pixels_per_lenslet": 8, "pupil_scale": 0.1}, "nearer to 1"),
        ({"z_um": [3, 3]}, "twice"),
        ({"z_um": {"start": 0, "stop": 9, "step": 0}}, "larger step"),
        ({"z_um": {"start": 0, "stop": 9}}, "step"),
    ],
)
def test_mistakes_are_named_and_write_nothing(tmp_path, capsys, keys, message):
    frame = noisy(1e4 * np.tile(binned(small_sheet(), 4), (12, 12)))
    for name, values in ("frame", frame), ("even", noisy(0 * frame + 900)), ("small", frame[:80]):
        tifffile.imwrite(tmp_path / f"{name}.tif", values)
    assert main(["run", str(write_recipe(tmp_path, **keys))]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("volume*"))


def test_a_pixels_back_projection_follows_its_ray(tmp_path):
    tifffile.imwrite(tmp_path / "frame.tif", small_beads().astype(np.float32))
    assert main(["psf", str(write_recipe(tmp_path, pixels_per_lenslet=8))]) == 0
    beam = tifffile.imread(next(tmp_path.glob("*oblique-pixel*"))).sum(axis=1)
    x_um = 0.75 * np.array([np.average(range(len(row)), weights=row**2) for row in beam])
    # That pixel is 2.5 of 4 from the disc's centre, and sees emitters on the other side.
    slope = -np.tan(np.arcsin(2.5 / 4 * 0.5 / 1.33))
    assert (x_um[-1] - x_um[0]) / 24 == pytest.approx(slope, rel=0.15)


@pytest.mark.parametrize("overrides", [[], ["input.background=auto", "solver.iterations=auto"]])
def test_the_real_vesicle_is_a_hollow_shell(tmp_path, data, overrides):
    folder = data / "light-field" / "vesicle"
    optics = {"magnification": 60, "na": 1.2, "immersion_index": 1.35, "sample_index": 1.35}
    optics = OPTICS_20X | optics | {"emission_nm": 593, "lenslet_pitch_um": 100}
    given = {"path": str(folder / "raw.tif"), "background": str(folder / "dark.tif")}
    keys = {"z_um": {"start": -7, "stop": 7, "step": 1}, "white": str(folder / "white.tif")}
    (output,) = refocal.run(write_recipe(tmp_path, optics, given, supersample=3, **keys), overrides)
    volume = tifffile.imread(output.path)
    radius = np.hypot(*(np.indices(volume.shape[1:]) - np.reshape((42.5, 41), (2, 1, 1))))
    rings = [np.bincount(radius.astype(int).ravel(), plane.ravel()) for plane in volume[2:-2]]
    profiles = np.array(rings)[:, :38] / np.bincount(radius.astype(int).ravel())[:38]
    assert np.all(profiles.max(axis=1) > 4 * profiles[:, :12].mean(axis=1))
    assert np.ptp(profiles.argmax(axis=1)) <= 4
    light = volume.sum(axis=(1, 2))
    assert light[6:9].max() < 1.3 * np.median(light)
