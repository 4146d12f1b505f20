"""The stack operators, against direct summation in real space."""

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

import refocal
from refocal_operators import Convolution, Strata


class Gaussian(refocal.RadialPsf):
    """A PSF whose pixel integrals have a closed form. It shifts, widens and dims with depth."""

    name: ClassVar[str] = "gaussian"
    band_limit_per_um: ClassVar[float] = 5.0

    def best_focus_um(self, depth_um):
        return 1.25 * depth_um

    def shape(self, focus, depth):
        defocus = focus - 1.25 * depth
        return np.exp(-0.05 * depth), np.hypot(0.2 + 0.02 * abs(depth), 0.1 * (defocus + 0.3))

    def intensity(self, focus_um, depth_um, radius_um):
        light, sigma = self.shape(focus_um[:, None, None], depth_um[:, None])
        return light * np.exp(-0.5 * (radius_um / sigma) ** 2) / (2 * np.pi * sigma**2)


def pixel_shares(size, spacing, position, sigma):
    if size == 1:
        return np.ones(1)
    edges = (np.arange(size + 1) - 0.5 - position) * spacing
    return np.diff(erf(edges / (sigma * np.sqrt(2)))) / 2


BLOB_UM = 0.12
"""The sigma of each emitter, which lies in one plane."""


def blob(shape, pixel_um, centre, sigma):
    """A Gaussian, summed over each pixel."""
    return np.outer(*map(pixel_shares, shape, pixel_um, centre, [sigma] * 2, strict=True))


def image_of_blob(acquisition, grid, voxel, psfs):
    """`psfs(depth)` gives (share, focus offset, depth of the PSF) for each PSF of a plane."""
    image = np.zeros(acquisition.shape)
    for share, offset, depth in psfs(grid.depths_um[voxel[0]]):
        for plane, focus in zip(image, acquisition.focus_um, strict=True):
            light, sigma = Gaussian().shape(focus + offset, depth)
            centre, width = np.subtract(voxel, grid.crop_start)[1:], np.hypot(sigma, BLOB_UM)
            plane += share * light * blob(plane.shape, grid.pixel_um, centre, width)
    return image


def own_psf(depth):
    return [(1, 0, depth)]


def psf_from_2_um(depth):
    return [(1, 1.25 * (2 - depth), 2)]


def psfs_1_5_um_apart(depth):
    upper = 1.5 * np.floor(depth / 1.5)
    share = (upper + 1.5 - depth) / 1.5
    return [(a, 1.25 * (z - depth), z) for a, z in [(share, upper), (1 - share, upper + 1.5)]]


def build(operator, acquisition, device=None):
    grid = operator.grid(Gaussian(), acquisition)
    return operator.imaging(Gaussian(), acquisition, grid, device or refocal.cpu())


@pytest.mark.parametrize(
    ("operator", "psfs"),
    [
        (Strata(), own_psf),
        (Strata(spacing_um=1.5), psfs_1_5_um_apart),
        (Convolution(depth_um=2), psf_from_2_um),
    ],
)
@pytest.mark.parametrize(
    "acquisition",
    [
        refocal.Acquisition((7, 19, 24), (0.3, 0.1, 0.08), 1.0, "into-sample"),
        refocal.Acquisition((6, 1, 33), (0.3, 0.1, 0.1), 4.0, "toward-coverslip"),
        refocal.Acquisition((1, 16, 15), (None, 0.1, 0.1), 2.0),
        refocal.Acquisition((4, 9, 9), (0.3, 0.1, 0.1), 1.0, "into-sample", (0, 0.2, 0.7, 0.9)),
    ],
)
def test_agrees_with_direct_summation(operator, psfs, acquisition, device):
    imaging = build(operator, acquisition, device)
    grid, random = imaging.grid, np.random.default_rng(1)
    specimen, expected = np.zeros(grid.shape), 0
    for plane in range(grid.shape[0]):
        # Some emitters lie in the margins, and light the image from outside.
        lateral = [
            start + random.uniform(-3, size + 3) * (size > 1)
            for start, size in zip(grid.crop_start[1:], grid.crop_shape[1:], strict=True)
        ]
        specimen[plane] = blob(grid.plane_shape, grid.pixel_um, lateral, BLOB_UM)
        expected += image_of_blob(acquisition, grid, (plane, *lateral), psfs)
    image = device.host(imaging.project(device.array(specimen[None])))[0]
    assert np.linalg.norm(image - expected) < 2e-3 * np.linalg.norm(expected)


@given(st.tuples(*[st.integers(1, 9)] * 3), st.floats(0.05, 0.6), st.sampled_from([None, 0.4]))
def test_the_adjoint_is_exact_at_any_shape_and_sampling(shape, pixel, spacing):
    acquisition = refocal.Acquisition(shape, (0.3, pixel, pixel), 0.5, "into-sample")
    operator = build(Strata(spacing_um=spacing), acquisition).operator
    random = np.random.default_rng(0)
    u = random.standard_normal(operator.shape[1])
    image = operator @ u
    v = image + image.std() * random.standard_normal(image.size)
    assert image @ v == pytest.approx(u @ (operator.H @ v), rel=1e-4)


@pytest.mark.parametrize(("direction", "sign"), [("into-sample", 1), ("toward-coverslip", -1)])
def test_planes_lie_at_true_depths_in_the_order_of_the_file(direction, sign):
    acquisition = refocal.Acquisition((8, 5, 6), (0.25, 0.1, 0.1), 5.0, direction)
    grid = Strata().grid(Gaussian(), acquisition)
    assert grid.crop_shape == (8, 5, 6)
    assert grid.origin_um == pytest.approx((4, 0, 0))
    assert grid.voxel_um == pytest.approx((sign * 0.2, 0.1, 0.1))
    assert np.all(sign * np.diff(grid.depths_um) > 0)


def test_geometry_is_wanted_only_where_it_changes_the_result():
    stack = refocal.Acquisition((8, 5, 6), (0.25, 0.1, 0.1))
    plane = refocal.Acquisition((1, 5, 6), (None, 0.1, 0.1))
    assert Strata().unknowns(Gaussian(), stack) == ("first_focus_um", "z_direction")
    assert Strata().unknowns(Gaussian(), plane) == ("first_focus_um",)
    assert Convolution(depth_um=1).unknowns(Gaussian(), stack) == ("z_direction",)
