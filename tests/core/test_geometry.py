"""The first focus and the z direction, on stacks summed from emitters with no operator."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

import refocal
import runs
from emitters import PSF, imaged, scattered
from refocal import Acquisition
from refocal.camera.estimate import estimate_camera
from refocal.camera.sensor import Sensor
from refocal.camera.settings import Camera
from refocal.cli import main
from refocal.components.registry import installed
from refocal.estimation.geometry.search import find_geometry
from refocal.estimation.geometry.stack_sample import StackSample
from refocal_operators import Convolution, Strata
from refocal_psf import Confocal

VOXEL = (0.25, 0.1, 0.1)
CONFOCAL = Confocal(**PSF.model_dump(exclude_unset=True), excitation_nm=488, pinhole_au=1)
CASES = {  # Optics, voxel, first focus, the specimen's depths, and the error allowed.
    "at the coverslip": (PSF, VOXEL, -1.5, (0, 4), 0.5),
    "deep": (PSF, VOXEL, 36, (28, 40), 3),
    "air": (PSF.but(na=0.8, immersion_index=1), (0.5, 0.2, 0.2), 15, (22, 48), 3),
    "denser sample": (
        PSF.but(na=1.2, immersion_index=1.33, sample_index=1.47),
        VOXEL,
        8,
        (8, 20),
        2,
    ),
    "confocal": (CONFOCAL, (0.2, 0.08, 0.08), 8, (6, 12), 2),
}


@cache
def expected(case):
    psf, voxel, first, depths, _ = CASES[case]
    image = imaged(scattered(depths, 64 * voxel[1], filaments=2), (32, 64, 64), voxel, first, psf)
    return image / image.max()


def recorded(case="at the coverslip", peak=2000):
    """With a gain and an offset that the search is not told."""
    return 2.3 * np.random.default_rng(0).poisson(peak * expected(case) + 10) + 100


def place(frame, psf=PSF, voxel=VOXEL, operator=None, **known):
    acquisition = Acquisition(frame.shape, voxel, **known)
    sensor = Sensor.of(*estimate_camera(Camera(), "auto", frame), frame.shape)
    sample = StackSample(
        operator or Strata(), psf, acquisition, refocal.cpu(), lambda: (frame, sensor, (0, 0, 0))
    )
    found, assumed, note = find_geometry(sample, acquisition)
    return SimpleNamespace(acquisition=found, assumed=assumed, note=note)


@pytest.mark.parametrize(("peak", "step"), [(2000, 1), (200, -1)])
@pytest.mark.parametrize("case", CASES)
def test_a_stack_is_placed(case, peak, step):
    psf, voxel, first, _, allowed = CASES[case]
    found = place(recorded(case, peak)[::step], psf, voxel).acquisition
    assert found.z_sign == step
    assert found.focus_um.min() == pytest.approx(first, abs=allowed)


def test_shells_with_no_spots_are_restored_nearly_as_well_as_if_told():
    acquisition = Acquisition((40, 96, 96), (0.24, 0.09, 0.09), -1, "into-sample")
    psf = PSF.but(na=1.35, sample_index=1.47)
    grid, random = Strata().grid(psf, acquisition), np.random.default_rng(2)
    z, y, x = np.ix_(grid.depths_um, *(0.09 * (np.arange(n) - n / 2) for n in grid.plane_shape))
    shells = random.uniform((1.5, -4, -4, 0.5), (7, 4, 4, 1.5), (8, 4))
    dye = sum(
        np.exp(-100 * (np.hypot(z - depth, np.hypot(y - row, x - column)) - radius) ** 2)
        for depth, row, column, radius in shells
    )
    image = Strata().imaging(psf, acquisition, grid, refocal.cpu()).project(np.float32([dye]))[0]
    frame = random.poisson(2000 * image / image.max() + 100)

    def error(**place):
        keys = {
            "voxel_um": acquisition.voxel_um,
            "background": 100,
            "solver": {"name": "dv-em", "iterations": 25},
        }
        volume = refocal.restore(frame, microscope=psf, **keys, **place).volume
        return refocal.smoothed_error(volume, dye[grid.crop], grid.voxel_um)

    assert error() < 1.25 * error(first_focus_um=-1, z_direction="into-sample")


def test_the_scale_changes_nothing():
    assert place(1e-15 * recorded()) == place(1e6 * recorded()) == place(recorded())


def test_either_key_may_be_given_alone():
    frame = recorded()[::-1]
    found = place(frame, first_focus_um=6.25).acquisition
    assert (found.first_focus_um, found.z_direction) == (6.25, "toward-coverslip")
    found = place(frame, z_direction="toward-coverslip").acquisition
    assert found.first_focus_um == pytest.approx(6.25, abs=0.5)


def test_only_what_the_operator_needs_is_filled_in():
    found = place(recorded("deep")[::-1], operator=Convolution(depth_um=30)).acquisition
    assert (found.first_focus_um, found.z_direction) == (None, "toward-coverslip")


def test_uneven_planes_are_placed():
    kept = np.delete(np.arange(32), [5, 14, 22, 27])
    found = place(recorded()[kept], travel_um=tuple(0.25 * kept)).acquisition
    assert found.focus_um[[0, -1]] == pytest.approx([-1.5, 6.25], abs=0.6)


def test_faulty_pixels_do_not_mislead():
    frame = np.minimum(recorded(), 3000)
    frame[:, 20, 30], frame[:, :, :3], frame[9, 40, 12] = 2900, 0, np.nan
    assert place(frame).acquisition.focus_um[[0, -1]] == pytest.approx([-1.5, 6.25], abs=0.6)


def test_a_measured_psf_shows_the_direction(tmp_path):
    bead = imaged([(30, 3.2, 3.2, 1e6)], (49, 65, 65), VOXEL, 30)
    refocal.write_volume(tmp_path / "psf.ome.tif", bead, VOXEL)
    measured = installed().components(refocal.PsfModel)["measured"]
    psf = measured(path=tmp_path / "psf.ome.tif", z_direction="into-sample")
    for step in 1, -1:
        assert place(recorded("deep")[::step], psf).acquisition.z_sign == step


@pytest.mark.parametrize("shape", [(24, 48, 48), (1, 64, 64), (3, 64, 64), (24, 2, 2), (24, 1, 64)])
def test_where_the_data_cannot_decide_the_coverslip_is_taken(shape):
    found = place(np.random.default_rng(0).poisson(100, shape))
    assert found.acquisition.focus_um == pytest.approx(0.25 * np.arange(shape[0]))
    assert found.assumed == ("first_focus_um", "z_direction")[: shape[0]]
    assert "coverslip" in found.note
    assert all(f"input.{key}" in found.note for key in found.assumed)


def test_a_key_that_is_given_is_kept_beside_one_that_is_assumed():
    frame = recorded()[10:13]
    found = place(frame, z_direction="toward-coverslip")
    assert found.acquisition.focus_um == pytest.approx([0.5, 0.25, 0])
    assert "z_direction" not in found.note
    found = place(frame, first_focus_um=7)
    assert found.acquisition.focus_um == pytest.approx([7, 7.25, 7.5])
    assert "first_focus_um" not in found.note


def test_where_the_choice_is_moot_the_run_goes_on_and_says_so():
    noise = np.random.default_rng(0).poisson(100, (16, 32, 32))
    assert "hardly change" in place(noise, PSF.but(sample_index=1.518)).note
    assert "featureless" in place(np.full((16, 32, 32), 9)).note


def test_a_record_holds_what_was_found(tmp_path):
    runs.save(tmp_path / "cell.tif", recorded()[::-1].astype("u2"))
    unknown = dict.fromkeys(["first_focus_um", "z_direction", "background"], "auto")
    assert (
        main(["run", str(runs.recipe(tmp_path, input={"voxel_um": list(VOXEL), **unknown}))]) == 0
    )
    record = runs.record(tmp_path)
    assert record["input"]["z_direction"] == "toward-coverslip"
    assert record["input"]["first_focus_um"] == pytest.approx(6.25, abs=0.5)
    assert record["record"]["voxel_um"][0] < 0


@pytest.mark.parametrize(("planes", "allowed"), [(range(64), 0.3), (range(63, 23, -1), 1)])
def test_another_simulators_cell_is_placed(data, planes, allowed):
    frame = tifffile.imread(data / "simulated" / "cell.tif")[planes]
    found = place(frame, voxel=(0.24, 0.1, 0.1)).acquisition
    assert found.focus_um == pytest.approx(-1 + 0.24 * np.array(planes), abs=allowed)


@pytest.mark.parametrize(
    ("name", "optics", "voxel"),
    [
        ("nucleus-widefield", (1.45, 1.512, 1.45, 461), (0.3, 0.13, 0.13)),
        ("bead-air", (0.85, 1, 1.33, 520), (0.3, 0.13, 0.13)),
    ],
)
def test_real_stacks_lie_on_their_coverslips(data, name, optics, voxel):
    keys = dict(zip(["na", "immersion_index", "sample_index", "emission_nm"], optics, strict=True))
    found = place(tifffile.imread(data / "stacks" / f"{name}.tif"), PSF.but(**keys), voxel)
    assert abs(found.acquisition.focus_um).min() < 3
