"""The map of a light sheet, with and without a skew, against sums over emitters."""

import math

import numpy as np
import pytest

import refocal
from light_sheets import SHEET, VOXEL_UM, scanned
from refocal import Acquisition, Skew
from refocal_operators import Convolution, Strata
from refocal_psf import LightSheet
from refocal_solvers.penalty import PenaltyGradient
from refocal_solvers.priors import Hessian

ALONG_X = {"angle_deg": 31.5, "along": "x"}


def sheet(**keys):
    return LightSheet(**{key: SHEET[key] for key in SHEET if key != "name"} | keys)


def scan(shape, skew, voxel_um=VOXEL_UM, first_focus_um=0.0):
    acquisition = Acquisition(shape, voxel_um, first_focus_um)
    return acquisition.skewed(Skew(**skew)) if skew else acquisition


def image_of(voxels, psf, acquisition, operator=None):
    """The image of some written voxels, and their rows of z, y, x and counts."""
    operator = operator or Strata()
    grid = operator.grid(psf, acquisition)
    z, y, x = (np.array(voxels) + grid.crop_start).T
    down, across = grid.starts_px[z].T
    specimen = np.zeros((1, *grid.shape), np.float32)
    specimen[0, z, (y + down) % grid.shape[1], (x + across) % grid.shape[2]] = 1
    positions = grid.origin_um + (voxels + np.array([0 * z, down, across]).T) * grid.voxel_um
    image = operator.imaging(psf, acquisition, grid, refocal.cpu()).project(specimen)[0]
    return image, np.column_stack([positions, np.ones(len(z))])


@pytest.mark.parametrize(
    ("shape", "skew", "optics"),
    [
        ((12, 20, 24), None, {"offset_um": 0.4}),
        ((24, 33, 20), {"angle_deg": 150, "along": "y"}, {"offset_um": -0.4}),
        ((16, 20, 30), {"angle_deg": -45, "along": "x"}, {"astigmatism": 0.06, "coma": 0.04}),
        ((200, 20, 30), ALONG_X, {}),
    ],
    ids=["upright", "back along y", "upward and aberrated", "tall"],
)
def test_the_map_is_the_sum_over_emitters(shape, skew, optics):
    zernike = {5: optics.get("astigmatism", 0), 8: optics.get("coma", 0)}
    psf = sheet(sheet_offset_um=optics.get("offset_um", 0), aberrations={"zernike": zernike})
    corners = [(0, 0, 0), np.subtract(shape, 1)]
    voxels = [*corners, *np.random.default_rng(0).integers(shape, size=(3, 3))]
    image, emitters = image_of(voxels, psf, scan(shape, skew))
    assert refocal.relative_error(image, scanned(emitters, shape, skew, **optics)) < 0.01


@pytest.mark.parametrize("operator", [Strata(), Convolution()], ids=["strata", "convolution"])
def test_a_mountant_leaves_a_scanned_specimen_where_it_is(operator):
    psf, acquisition = sheet(sample_index=1.45), scan((21, 16, 40), ALONG_X, first_focus_um=3)
    image, ((depth, _, across, _),) = image_of([(10, 8, 20)], psf, acquisition, operator)
    assert depth == pytest.approx(3 + 10 * 0.3 * math.sin(math.radians(31.5)))
    light = image.sum(axis=(1, 2))
    assert light.argmax() == 10, "the sheet lights the plane that it passes through"
    assert 0.104 * image[10, 8].argmax() + acquisition.shifts_um[10, 1] == pytest.approx(
        across, 0.02
    )


def test_coarse_pixels_are_moved_without_ringing():
    image, _ = image_of([(3, 8, 10)], sheet(), scan((8, 16, 20), ALONG_X, (0.325, 0.25, 0.25)))
    assert image.min() > -0.03 * image.max()  # A phase alone gives -0.16.
    assert image[3].sum() == pytest.approx(1, 0.05)


def test_memory_follows_the_recorded_voxels():
    def cost(planes):
        acquisition = scan((planes, 64, 64), ALONG_X)
        grid = Strata().grid(sheet(), acquisition)
        return math.prod(grid.shape), Strata().memory_bytes(sheet(), acquisition, grid, 1)

    assert np.all(np.divide(cost(1000), cost(250)) < 4.1)


def test_a_prior_sees_no_seam_where_the_planes_wrap_around(device):
    psf, acquisition = sheet(), scan((4, 3, 6), ALONG_X)
    grid = Strata().grid(psf, acquisition)
    ones = np.ones((1, *acquisition.shape), np.float32)
    imaging = Strata().imaging(psf, acquisition, grid, device)
    problem = refocal.Problem.of(imaging, refocal.Measurement(ones, 0 * ones, ones))
    estimate = np.random.default_rng(0).uniform(1, 2, (1, *grid.shape))

    def gradient(turn):
        slope = device.zeros(estimate.shape)
        turned = device.array(np.roll(estimate, turn, axis=3))
        PenaltyGradient(problem, Hessian(), problem.device).subtract(1.0, turned, slope)
        return np.roll(device.host(slope), -turn, axis=3)

    assert refocal.relative_error(gradient(7), gradient(0)) < 1e-4
