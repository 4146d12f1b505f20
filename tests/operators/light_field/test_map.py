"""The linear map, against a direct simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refocal
from light_fields import OPTICS_20X, SMALL_OPTICS, binned, fine_image
from refocal.testing import dot_test
from refocal_operators import LightField
from refocal_operators.light_field import matrices
from refocal_operators.light_field.kernel import emitter_positions, plane_kernel
from refocal_psf import LightFieldMicroscope


def build(optics, lenslets, pixels, device=None, **keys):
    psf, operator = LightFieldMicroscope(**optics), LightField(pixels_per_lenslet=pixels, **keys)
    acquisition = refocal.Acquisition((1, *(pixels * count for count in lenslets)))
    return operator.build(
        psf, acquisition, operator.grid(psf, acquisition), device or refocal.cpu()
    )


def image_of(imaging, voxel):
    specimen = np.zeros((1, *imaging.grid.shape), np.float32)
    specimen[0][imaging.grid.crop][voxel] = 1
    return imaging.device.host(imaging.project(imaging.device.array(specimen)))[0, 0]


def hann(points):
    places = np.linspace(-1, 1, points + 2)[1:-1]
    return list(zip(places, np.cos(np.pi * places / 2) ** 2 / ((points + 1) / 2), strict=True))


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("optics", "z_um", "lenslets", "pixels", "voxels", "points"),
    [
        (OPTICS_20X, 25.0, (5, 5), 15, 8, 3),
        (SMALL_OPTICS, 0.0, (3, 4), 8, 4, 7),
        (SMALL_OPTICS, -9.0, (4, 12), 9, 5, 3),
        (SMALL_OPTICS, 25.0, (10, 10), 10, 6, 3),
        (SMALL_OPTICS | {"lenslet_shape": "round"}, 5.0, (5, 5), 7, 1, 11),
    ],
)
def test_a_voxel_agrees_with_a_direct_simulation(optics, z_um, lenslets, pixels, voxels, points):
    imaging = build(optics, lenslets, pixels, z_um=[-4, z_um], supersample=voxels)
    grid, voxel = imaging.grid, (1, lenslets[0] * voxels // 2, lenslets[1] * voxels // 2 - 1)
    size, half_pixel = grid.pixel_um[0], imaging.psf.lenslet_um / pixels / 2
    z, y, x = grid.origin_um + np.multiply(voxel, grid.voxel_um) + (0, half_pixel, half_pixel)
    window = hann(points)
    emitters = [(z, y + i * size, x + j * size, u * v) for i, u in window for j, v in window]
    direct = binned(fine_image(optics, emitters, lenslets, 6 * pixels, rim=2), 6)
    ours = image_of(imaging, voxel)
    assert error(ours, direct) < 0.01
    assert ours.sum() == pytest.approx(direct.sum(), abs=0.01)


def test_a_deep_voxel_is_a_hann_window_of_thin_planes():
    window = hann(9)
    deep = build(SMALL_OPTICS, (7, 7), 8, z_um=12, voxel_depth_um=3)
    thin = build(SMALL_OPTICS, (7, 7), 8, z_um=[12 + 3 * place for place, _ in window])
    summed = sum(share * image_of(thin, (z, 13, 14)) for z, (_, share) in enumerate(window))
    assert error(image_of(deep, (0, 13, 14)), summed) < 0.01
    assert error(image_of(thin, (4, 13, 14)), summed) > 0.02


@settings(max_examples=12)
@given(
    lenslets=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    pixels=st.integers(3, 8),
    voxels=st.integers(1, 6),
    planes=st.lists(st.sampled_from([0.0, -4.0, 25.0]), min_size=1, unique=True),
)
def test_any_shape_has_an_exact_adjoint_and_images_a_slab_evenly(lenslets, pixels, voxels, planes):
    imaging = build(SMALL_OPTICS, lenslets, pixels, z_um=planes, supersample=voxels)
    dot_test(imaging, 1e-5)
    image = imaging.project(np.ones((1, *imaging.grid.shape), np.float32))[0, 0]
    fitted = len(planes) + 4 * (len(planes) > 1)
    assert binned(image, pixels) == pytest.approx(fitted * voxels**2, rel=0.01)


def test_every_device_gives_the_same_map_and_the_same_specimen(device):
    keys = {"z_um": [0, -4, 25], "supersample": 4}
    here, there = (build(SMALL_OPTICS, (4, 5), 6, each, **keys) for each in (None, device))
    specimen = np.random.default_rng(0).random((2, *here.grid.shape), np.float32)
    image = here.project(specimen)
    for method, values in ("project", specimen), ("back_project", image), ("specimen", specimen):
        theirs = device.host(getattr(there, method)(device.array(values)))
        assert error(theirs, getattr(here, method)(values)) < 1e-5


@pytest.mark.parametrize(("lenslets", "voxels"), [((5, 5), 5), ((2, 9), 4), ((3, 3), 1)])
def test_matrices_of_integers_give_the_map_of_floats(device, monkeypatch, lenslets, voxels):
    keys = {"z_um": [0, -4, 25], "supersample": voxels}
    floats = build(SMALL_OPTICS, lenslets, 7, **keys)
    monkeypatch.setattr(matrices, "FLOAT_VALUES", 0)
    integers = build(SMALL_OPTICS, lenslets, 7, device, **keys)
    dot_test(integers, 1e-5)
    specimen = np.random.default_rng(0).standard_normal((3, *floats.grid.shape), np.float32)
    image = floats.project(specimen)
    for method, values in ("project", specimen), ("back_project", image):
        ours = device.host(getattr(integers, method)(device.array(values)))
        assert 1e-6 < error(ours, getattr(floats, method)(values)) < 0.002


@pytest.mark.parametrize(
    "keys", [{}, {"fill_factor": 0.8, "vectorial": True}, {"lenslet_shape": "round"}]
)
def test_a_kernel_from_a_few_rows_gives_whole_images(keys):
    psf = LightFieldMicroscope(**OPTICS_20X | keys)
    weights, terms = plane_kernel(psf, 30.0, 0)
    last, first = emitter_positions(terms.shape[1])[[-1, 0]]
    (whole,) = psf.images(30.0, [(last, first)], terms.shape[2] // psf.samples)
    assert error(terms[:, -1].T * weights @ terms[:, 0], whole) < 0.004


def test_far_planes_cost_only_their_band():
    psf, acquisition = LightFieldMicroscope(**SMALL_OPTICS), refocal.Acquisition((1, 400, 400))
    far = LightField(z_um=40, supersample=8, pixels_per_lenslet=10)
    assert far._plane(psf, 40.0).aliases_needed(far.tolerance) < 64 / 3
    grid = far.grid(psf, acquisition)
    exact = far.but(tolerance=0).memory_bytes(psf, acquisition, grid, 1)
    assert far.memory_bytes(psf, acquisition, grid, 1) < exact


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("REFOCAL_CACHE", str(tmp_path))
    first = image_of(build(SMALL_OPTICS, (3, 3), 5, z_um=4), (0, 5, 5))
    (stored,) = tmp_path.glob("light-field-*")
    sound = stored.read_bytes()
    for damaged in sound[: len(sound) // 2], sound[:5000] + bytes(100) + sound[5100:]:
        stored.write_bytes(damaged)
        assert error(image_of(build(SMALL_OPTICS, (3, 3), 5, z_um=4), (0, 5, 5)), first) < 1e-6
        assert stored.read_bytes() != damaged


@pytest.mark.parametrize(
    ("given", "planes"),
    [
        ({"start": -1, "stop": 1, "step": 0.1}, np.arange(-10, 11) / 10),
        ({"start": 10, "stop": -10, "step": 10}, [10, 0, -10]),
        ({"start": 3, "stop": 3, "step": 1}, [3]),
        ([5, -2, 30], [5, -2, 30]),
        (-15, [-15]),
    ],
)
def test_planes_come_in_the_order_given(given, planes):
    operator = LightField(z_um=given, pixels_per_lenslet=5)
    grid = operator.grid(LightFieldMicroscope(**OPTICS_20X), refocal.Acquisition((1, 15, 15)))
    assert grid.depths_um[grid.crop[0]] == pytest.approx(tuple(planes))
    assert min(grid.thickness_um) > 0
