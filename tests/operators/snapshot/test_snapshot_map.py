"""The snapshot operator, against direct summation."""

import re
from typing import ClassVar

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve

import refocal
from fourier_optics import PIXEL, Microscope, double_helix, recorded
from refocal import testing
from refocal_operators import Snapshot
from refocal_operators.snapshot.compiled import CompiledKernels
from refocal_operators.snapshot.kernels import Kernels
from refocal_psf import FourierLightField

DEPTHS = (-4, 0, 4)


def diffuser():
    """Speckle that fills the frame."""
    waves = np.random.default_rng(0).normal(size=(2, 3, 40, 45))
    return np.square(gaussian_filter(waves, 1.5, axes=(2, 3))).sum(axis=0)


PSFS = {
    "seven": lambda: Microscope("seven", 45.4, depths_um=DEPTHS).psf(),
    "three, in an odd frame": lambda: Microscope("three", 48, depths_um=DEPTHS).psf()[:, 1:],
    "double helix": double_helix,
    "diffuser": diffuser,
}


def linear(psf, field_um="auto", **keys):
    microscope = FourierLightField(path=psf, z_um=DEPTHS, field_um=field_um)
    voxel_um = [None, PIXEL, PIXEL]
    return refocal.linear_operator(psf.shape[1:], microscope=microscope, voxel_um=voxel_um, **keys)


def summed(psf, specimen, grid):
    """Each voxel's PSF, moved by its distance from the middle pixel."""
    shape = np.array(psf.shape[1:])
    first = np.rint(np.divide(grid.origin_um[1:], PIXEL)).astype(int) - grid.crop_start[1:]
    full = fftconvolve(specimen, psf / psf.sum(axis=(1, 2)).max(), axes=(1, 2)).sum(axis=0)
    top, left = shape // 2 - first + shape
    return np.pad(full, np.transpose([shape, shape]))[top:, left:][: shape[0], : shape[1]]


@pytest.mark.parametrize("name", PSFS)
@pytest.mark.parametrize(("tolerance", "bound"), [(0.01, 0.01), (0, 0.002)])
def test_agrees_with_direct_summation(name, tolerance, bound):
    psf = PSFS[name]()
    matrix = linear(psf, operator={"tolerance": tolerance})
    grid, random = matrix.grid, np.random.default_rng(0)
    corner = np.zeros(grid.shape)
    corner[grid.crop][0, 0, -1] = 1
    for specimen in corner, random.random(grid.shape), random.random(grid.shape) > 0.99:
        image = matrix.matvec(specimen.astype(np.float32).ravel()).reshape(psf.shape[1:])
        assert refocal.relative_error(image, summed(psf, 1.0 * specimen, grid)) < bound


def test_transforms_views_and_not_frames():
    psf = Microscope("seven", 100.3, depths_um=DEPTHS).psf()
    microscope = FourierLightField(path=recorded(1e5 * psf), z_um=DEPTHS)
    frame = refocal.Acquisition((1, *psf.shape[1:]), (None, PIXEL, PIXEL))
    words = Snapshot().describe(microscope, frame, Snapshot().grid(microscope, frame))
    windows, rows, columns = map(int, re.findall(r"\d+", words["transforms"]))
    assert windows == 7
    assert rows * columns < psf[0].size / 4


def test_the_field_can_be_set():
    grid = linear(PSFS["seven"](), field_um=[8, 12]).grid
    assert grid.shape == (3, 20, 30)
    assert grid.origin_um == pytest.approx((-4, (70 - 10) * PIXEL, (70 - 15) * PIXEL))
    assert linear(PSFS["seven"](), field_um="frame").grid.crop_shape == (3, 140, 140)


@pytest.mark.parametrize("name", ["double helix", "diffuser"])
def test_without_views_the_field_is_the_frame(name):
    psf = PSFS[name]()
    assert linear(psf).grid.crop_shape == psf.shape


def test_a_plugin_may_give_images_that_are_smaller_than_the_frame():
    psf = double_helix((11, 11))

    class Helix(refocal.SnapshotPsf):
        name = "helix"
        depths_um: ClassVar = DEPTHS

        def images(self, pixel_um):
            return psf

    matrix = refocal.linear_operator((30, 33), microscope=Helix(), voxel_um=[None, PIXEL, PIXEL])
    specimen = np.random.default_rng(0).random(matrix.grid.shape, np.float32)
    expected = fftconvolve(specimen, psf, axes=(1, 2)).sum(axis=0)[5:-5, 5:-5]
    assert refocal.relative_error(matrix.matvec(specimen.ravel()), expected.ravel()) < 0.01


@pytest.mark.parametrize("is_adjoint", [False, True])
def test_the_compiled_product_is_the_plain_one(is_adjoint):
    random, shape = np.random.default_rng(0), (3, 4, 600)
    values = random.standard_normal((3, 4, 1200), np.float32).view(np.complex64)
    spectra = random.standard_normal((2, 4 - is_adjoint, 1200), np.float32).view(np.complex64)
    results = []
    for kernels in Kernels(refocal.cpu(), shape), CompiledKernels(refocal.cpu(), shape):
        for plane in range(4):
            kernels.put(plane, values[:, plane])
        results.append(kernels.mix(spectra, is_adjoint))
    np.testing.assert_allclose(*results, atol=1e-3)


class TestConformance(testing.OperatorConformance):
    @pytest.fixture
    def device(self, device):
        return device

    @pytest.fixture(params=["views", "double helix"])
    def psf(self, request):
        if request.param == "double helix":
            return FourierLightField(path=double_helix(), z_um=DEPTHS)
        spots = np.zeros((3, 48, 51))
        for z in range(3):
            spots[z, [10 + z, 11, 37 - z], [25, 3 + z, 40]] = 1
        return FourierLightField(path=spots, z_um=DEPTHS, field_um=[4, 5])

    @pytest.fixture
    def acquisition(self):
        return refocal.Acquisition((1, 48, 51), (None, PIXEL, PIXEL))

    @pytest.fixture
    def operator(self):
        return Snapshot()
