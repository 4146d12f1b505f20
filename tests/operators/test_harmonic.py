"""The operators with a PSF that is not round, against direct summation of a pupil's 2-D FFT."""

import tracemalloc

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft

import refocal
from refocal.testing.operator import dot_test
from refocal_operators import Convolution, Strata
from refocal_psf import Confocal, Widefield
from runs import OPTICS, assert_same, recipe, record, result, save

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
MIXED = {"zernike": {3: -0.04, 5: 0.07, 7: 0.05, 8: -0.03, 9: 0.04, 12: -0.05}}
PSF = Widefield(**OIL, aberrations=MIXED)
PIXEL = 0.09, 0.08
SIZE = 512


def spot(focus, depth):
    sy, sx = np.meshgrid(*(0.53 * fft.fftfreq(SIZE, pixel) for pixel in PIXEL), indexing="ij")
    inside = np.hypot(sy, sx) <= 1.4
    y, x = sy[inside] / 1.4, sx[inside] / 1.4
    r2 = x**2 + y**2
    waves = (
        6**0.5 * (-0.08 * x * y + 0.07 * (x**2 - y**2))
        + 8**0.5 * ((0.05 * y - 0.03 * x) * (3 * r2 - 2) + 0.04 * (x**3 - 3 * x * y**2))
        - 0.05 * 5**0.5 * (6 * r2**2 - 6 * r2 + 1)
    )
    path = depth * np.emath.sqrt(1.33**2 - 1.96 * r2) - focus * np.sqrt(1.515**2 - 1.96 * r2)
    pupil = np.zeros((SIZE, SIZE), np.complex64)
    pupil[inside] = np.exp(2j * np.pi * (path / 0.53 + waves))
    return np.abs(fft.ifft2(pupil, norm="ortho")) ** 2 / inside.sum()


def build(operator, acquisition, psf=PSF, device=None):
    return operator.imaging(
        psf, acquisition, operator.grid(psf, acquisition), device or refocal.cpu()
    )


def point(imaging, voxel):
    specimen = np.zeros((1, *imaging.grid.shape), np.float32)
    specimen[0, *np.add(imaging.grid.crop_start, voxel)] = 1
    return imaging.device.host(imaging.project(imaging.device.array(specimen)))[0]


@pytest.mark.parametrize(("first", "direction"), [(0.5, "into-sample"), (7, "toward-coverslip")])
def test_points_agree_with_direct_summation(first, direction):
    acquisition = refocal.Acquisition((26, 60, 70), (0.15, *PIXEL), first, direction)
    imaging = build(Strata(), acquisition)
    for z, y, x in (2, 30, 33), (14, 1, 60):
        depth = imaging.grid.depths_um[imaging.grid.crop_start[0] + z]
        expected = [np.roll(spot(f, depth), (y, x), (0, 1))[:60, :70] for f in acquisition.focus_um]
        error = np.linalg.norm(point(imaging, (z, y, x)) - expected) / np.linalg.norm(expected)
        print(f"{error:.4f}")
        assert error < 0.01


@pytest.mark.parametrize("operator", [Strata(), Strata(spacing_um=1), Convolution()])
@pytest.mark.parametrize("shape", [(40, 20, 24), (1, 20, 24), (6, 1, 24)])
def test_a_slight_asymmetry_gives_the_round_map(operator, shape):
    acquisition = refocal.Acquisition(
        shape, (0.2, 0.13, 0.13), 0.3, "into-sample", correct_light_loss=False
    )
    specimen, results = None, []
    for terms in {12: 0.03}, {12: 0.03, 5: 1e-4}:
        imaging = build(operator, acquisition, PSF.but(aberrations={"zernike": terms}))
        if specimen is None:
            specimen = np.random.default_rng(0).random((1, *imaging.grid.shape), np.float32) ** 20
        image, lifted = imaging.project(specimen), imaging.preconditioned_adjoint()
        back = lifted(image, np.empty_like(specimen)) if lifted else imaging.back_project(image)
        results.append((image, back, imaging.uniform_plane_images()))
    for expected, found, tolerance in zip(*results, (0.005, 0.03, 0.005), strict=True):
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@settings(max_examples=10)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.floats(0.05, 0.4))
def test_the_adjoint_is_exact_at_any_shape_and_sampling(shape, pixel):
    dot_test(build(Strata(), refocal.Acquisition(shape, (0.3, pixel, pixel), 0.5, "into-sample")))


def test_every_device_gives_the_same_preconditioned_adjoint(device):
    acquisition = refocal.Acquisition((25, 9, 9), (0.2, 0.1, 0.1), 1.0, "into-sample")
    image, backs = np.random.default_rng(0).random((1, *acquisition.shape)), []
    for each in device, refocal.cpu():
        imaging = build(Strata(), acquisition, device=each)
        out = each.empty((1, *imaging.grid.shape))
        backs.append(each.host(imaging.preconditioned_adjoint()(each.array(image), out)))
    assert np.linalg.norm(backs[0] - backs[1]) < 1e-3 * np.linalg.norm(backs[1])


@pytest.mark.parametrize(
    "psf", [PSF, Confocal(**OIL, excitation_nm=488, pinhole_au=1, aberrations=MIXED)]
)
def test_it_takes_no_more_memory_than_it_predicts(psf):
    acquisition = refocal.Acquisition((32, 100, 100), (0.2, 0.1, 0.1), 1.0, "into-sample")
    build(Strata(), refocal.Acquisition((1, 1, 2), (0.2, 0.1, 0.1), 1.0))  # For its imports.
    tracemalloc.start()
    imaging = build(Strata(), acquisition, psf)
    imaging.preconditioned_adjoint()
    point(imaging, (0, 0, 0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.4 < peak / Strata().memory_bytes(psf, acquisition, imaging.grid, 1) < 1.1


def test_the_true_optics_restore_a_point_in_a_run_that_replays_and_tiles(tmp_path):
    foci = 1 + 0.2 * np.arange(12)
    light = np.array([np.roll(spot(focus, 1.7), (16, 150), (0, 1))[:32, :300] for focus in foci])
    save(tmp_path / "cell.tif", np.random.default_rng(0).poisson(2e4 * light + 10).astype("u2"))

    def sharp_share(aberrations):
        keys = {"microscope": OPTICS | {"aberrations": aberrations}}
        keys["solver"] = {"name": "dv-em", "iterations": 20}
        refocal.run(recipe(tmp_path, input={"voxel_um": [0.2, *PIXEL]}, **keys))
        return result(tmp_path)[4:8, 15:18, 149:152].sum() / result(tmp_path).sum()

    assert sharp_share("none") < 0.8 < 0.9 < sharp_share(MIXED)
    whole, repeat = result(tmp_path), record(tmp_path)
    assert repeat["microscope"]["aberrations"]["zernike"] == MIXED["zernike"]
    refocal.run(tmp_path / "out/cell.run.yaml")
    assert_same(result(tmp_path), whole)
    repeat["record"]["tiles"] = [1, 2]
    (tmp_path / "out/tiled.yaml").write_text(yaml.safe_dump(repeat))
    refocal.run(tmp_path / "out/tiled.yaml", overwrite=True)
    assert record(tmp_path)["record"]["tiles"] == [1, 2]
    assert np.linalg.norm(result(tmp_path) - whole) < 0.05 * np.linalg.norm(whole)
