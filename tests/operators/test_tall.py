"""Stacks that are too tall for a dense K, against direct summation and the dense map."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import refocal
from refocal.testing.operator import dot_test
from refocal_operators import Convolution, Strata
from refocal_psf import Widefield

OIL = Widefield(na=1.4, immersion_index=1.515, sample_index=1.33, emission_nm=530)
WATER = Widefield(na=1.1, immersion_index=1.33, sample_index=1.33, emission_nm=530)
TALL = refocal.Acquisition((200, 1, 24), (0.24, 0.09, 0.09), -1.0, "into-sample")


def build(psf, acquisition, operator=None, device=None):
    operator = operator or Strata()
    grid = operator.grid(psf, acquisition)
    return operator.imaging(psf, acquisition, grid, device or refocal.cpu())


def test_points_agree_with_the_psf_itself(device):
    acquisition = replace(
        TALL, shape=(200, 1, 200), first_focus_um=47, z_direction="toward-coverslip"
    )
    imaging = build(OIL, acquisition, device=device)
    grid, across = imaging.grid, 0.09 * np.arange(-120, 121)
    radii = np.linspace(0, 10.3, 1000)
    faded = np.cos(np.pi / 2 * np.clip(radii / 5.11 - 1, 0, 1)) ** 2
    for z in 3, 101, 190:
        specimen = np.zeros((1, *grid.shape), np.float32)
        specimen[0][grid.crop][z, 0, 100] = 1
        image = device.host(imaging.project(device.array(specimen)))[0, :, 0]
        depth = np.array([grid.depths_um[grid.crop[0]][z]])
        distance = np.hypot(across[:, None], across[20:-21])
        expected = [
            0.09**2 * np.interp(distance, radii, faded * light).sum(axis=0)
            for light in OIL.intensity(acquisition.focus_um, depth, radii)[:, 0]
        ]
        assert np.linalg.norm(image - expected) < 0.01 * np.linalg.norm(expected)
    dot_test(imaging)


@pytest.mark.parametrize(
    ("psf", "operator", "changes"),
    [
        (OIL, Strata(), {"correct_light_loss": False}),
        (OIL, Convolution(depth_um=2), {"shape": (260, 1, 8), "voxel_um": (0.6, 0.09, 0.09)}),
        (WATER.but(aberrations={"zernike": {5: 0.02}}), Strata(), {"shape": (130, 1, 24)}),
        (WATER, Strata(), {"travel_um": tuple(48 * np.linspace(0, 1, 200) ** 1.3)}),
    ],
    ids=["light loss", "shared slabs", "astigmatic", "uneven"],
)
def test_it_is_the_dense_map(psf, operator, changes, monkeypatch):
    results = []
    for most_planes in 128, 1000:
        monkeypatch.setattr("refocal_operators.stack.levels.TALL_PLANES", most_planes)
        imaging = build(psf, replace(TALL, **changes), operator)
        specimen = np.random.default_rng(0).random((1, *imaging.grid.shape), np.float32) ** 2000
        image = imaging.project(specimen)
        lifted = imaging.preconditioned_adjoint()(image, np.empty_like(specimen))
        results.append((image, imaging.uniform_plane_images(), lifted))
    # The filter sees only the planes near a slab, so it is alike and not the same.
    for found, expected, tolerance in zip(*results, (0.005, 0.01, 0.4), strict=True):
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("psf", [OIL, WATER])
def test_it_takes_no_more_memory_than_it_predicts(psf):
    acquisition = replace(TALL, shape=(200, 32, 32))
    build(psf, replace(TALL, shape=(1, 1, 2)))  # For its imports.
    tracemalloc.start()
    imaging = build(psf, acquisition)
    imaging.preconditioned_adjoint()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.5 < peak / Strata().memory_bytes(psf, acquisition, imaging.grid, 1) < 1.1


@pytest.mark.parametrize("psf", [OIL, WATER])
def test_memory_grows_no_faster_than_the_planes(psf):
    sizes = []
    for planes in 500, 1000:
        acquisition = replace(TALL, shape=(planes, 64, 64), voxel_um=(0.24, 0.1, 0.1))
        sizes.append(Strata().memory_bytes(psf, acquisition, Strata().grid(psf, acquisition), 1))
    assert sizes[1] < min(2.3 * sizes[0], 400e6)
