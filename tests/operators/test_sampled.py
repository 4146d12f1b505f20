import itertools
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from refocal import Acquisition, SampledPsf, cpu
from refocal.testing.operator import dot_test
from refocal_operators import Convolution, Strata
from refocal_psf import Widefield

STACKS = np.random.default_rng(0).random((3, 7, 5, 9))
DEPTHS = (0.0, 0.6, 1.5)
STACK = Acquisition((8, 9, 12), (0.25, 0.1, 0.12), -0.2, "into-sample")


class Lopsided(SampledPsf):
    name = "lopsided"
    follows: bool = False
    has_haze: ClassVar[bool] = True

    @property
    def known_depths_um(self):
        return DEPTHS

    @property
    def is_in_input_order(self):
        return self.follows

    def nyquist_um(self):
        return 0.25, 0.12

    def stacks(self, voxel_um):
        return STACKS


def by_direct_summation(specimen, grid, acquisition, flipped=False, depth=None):
    image = np.zeros(acquisition.shape)
    for (i, focus), (j, z) in itertools.product(
        *map(enumerate, (acquisition.focus_um, grid.depths_um))
    ):
        planes = np.maximum(1 - abs(np.arange(-3, 4) - (focus - z) / 0.25), 0)
        strata = [np.interp(z if depth is None else depth, DEPTHS, row) for row in np.eye(3)]
        kernel = np.einsum("m,f,mfyx->yx", strata, planes[::-1] if flipped else planes, STACKS)
        for (y, x), weight in np.ndenumerate(kernel):
            if weight:
                image[i] += weight * np.roll(specimen[j], (y - 2, x - 4), (0, 1))[grid.crop[1:]]
    return image


def build(operator, psf, acquisition, device):
    return operator.imaging(psf, acquisition, operator.grid(psf, acquisition), device)


@pytest.mark.parametrize(
    ("operator", "follows", "acquisition", "expected"),
    [
        (Strata(), False, STACK, {}),
        (Convolution(depth_um=0.9), False, STACK, {"depth": 0.9}),
        (Strata(), False, replace(STACK, first_focus_um=2, z_direction="toward-coverslip"), {}),
        (Strata(), True, replace(STACK, z_direction="toward-coverslip"), {"flipped": True}),
        (Strata(), False, replace(STACK, shape=(8, 1, 12)), {}),
        (Strata(), False, replace(STACK, shape=(1, 9, 12), first_focus_um=0.4), {}),
        (Strata(free_planes=False), False, replace(STACK, shape=(1, 9, 12)), {}),
    ],
    ids=["strata", "convolution", "reversed", "input order", "one row", "one plane", "flat"],
)
def test_agrees_with_direct_summation(operator, follows, acquisition, expected, device):
    imaging = build(operator, Lopsided(follows=follows), acquisition, device)
    specimens = np.random.default_rng(1).random((2, *imaging.grid.shape)) ** 8
    images = device.host(imaging.project(device.array(specimens)))
    direct = by_direct_summation(specimens[1], imaging.grid, acquisition, **expected)
    np.testing.assert_allclose(images[1], direct, rtol=1e-4)


@pytest.mark.parametrize(
    "changes", [{}, {"travel_um": (0, 0.2, 0.5, 0.8, 1.0, 1.2, 1.55, 1.75)}, {"shape": (1, 9, 12)}]
)
def test_the_adjoint_passes_the_dot_test(changes, device):
    imaging = build(Strata(), Lopsided(), replace(STACK, **changes), device)
    random = np.random.default_rng(2)
    u = random.normal(size=(2, *imaging.grid.shape))
    image = device.host(imaging.project(device.array(u)))
    v = image + image.std() * random.normal(size=image.shape)
    back = device.host(imaging.back_project(device.array(v)))
    assert np.vdot(u, back) == pytest.approx(np.vdot(image, v), rel=1e-5)


def test_the_sharp_adjoint_lifts_detail_and_keeps_to_the_slope(device):
    class Hazy(Lopsided):
        def stacks(self, voxel_um):
            return np.random.default_rng(0).random((3, 7, 21, 21))

    assert build(Strata(), Lopsided(), STACK, device).preconditioned_adjoint() is None
    imaging = build(Strata(), Hazy(), STACK, device)
    residual = device.array(np.random.default_rng(3).normal(size=(1, *STACK.shape)))
    plain = device.host(imaging.back_project(residual))
    sharp = device.host(imaging.preconditioned_adjoint()(residual, device.empty(plain.shape)))
    assert np.vdot(sharp, plain) > 2 * np.vdot(plain, plain)


def test_planes_still_overlay_on_the_grid_of_a_channel_with_a_focal_shift():
    other = Widefield(na=1.4, immersion_index=1.515, sample_index=1.33, emission_nm=530)
    grid = Strata().grid(other, STACK)
    specimen = np.zeros((1, *grid.shape), np.float32)
    specimen[0][grid.crop][7, 4, 6] = 1
    image = Strata().imaging(Lopsided(), STACK, grid, cpu()).project(specimen)
    np.testing.assert_allclose(image[0, 4:, 2:7, 2:11], STACKS[2, :4], atol=1e-5)


def test_a_tall_stack_is_exact_across_slabs(device, monkeypatch):
    monkeypatch.setattr("refocal_operators.stack.sampled.LEAST_SLAB_PLANES", 10)
    acquisition = replace(STACK, shape=(45, 1, 3))
    imaging = build(Strata(), Lopsided(), acquisition, device)
    specimen = np.random.default_rng(1).random((1, *imaging.grid.shape)) ** 8
    image = device.host(imaging.project(device.array(specimen)))[0]
    expected = by_direct_summation(specimen[0], imaging.grid, acquisition)
    np.testing.assert_allclose(image, expected, rtol=1e-3)
    dot_test(imaging)
