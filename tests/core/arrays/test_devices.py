import sys

import numpy as np
import pytest

import refocal
from refocal.arrays import select
from refocal.cli import main


def weighted_square(xp, values, weights):
    return values * values, xp.maximum(values, weights), weights


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 2, 800, 700), (1, 300, 50, 50)])
def test_map_writes_in_place_and_sums_each_frame(device, shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    weights = np.arange(1, shape[0] + 1, dtype=np.float32).reshape(-1, 1, 1, 1) / 4
    array = device.array(values.copy())
    sums = device.map(weighted_square, array, device.array(weights), out=[array])
    np.testing.assert_allclose(device.host(array), values**2, rtol=1e-6)
    expected = np.maximum(values, weights), np.broadcast_to(weights, shape)
    for found, terms in zip(sums, expected, strict=True):
        total = terms.sum(axis=(1, 2, 3), keepdims=True, dtype=float)
        np.testing.assert_allclose(device.host(found), total, rtol=1e-5)


def scaled_twice(xp, values, by_frame, by_plane):
    return values * by_frame, xp.maximum(values, 0.5) * by_plane, by_frame


@pytest.mark.parametrize("planes", [slice(None), slice(1, 3)])
def test_compiled_kernels_broadcast_and_take_views(device, planes):
    random, compiling = np.random.default_rng(0), device.compiling((1 << 30,))
    shapes = (2, 4, 9, 70), (2, 1, 1, 1), (1, 4, 1, 1)
    whole, by_frame, by_plane = (random.random(shape, np.float32) for shape in shapes)
    expected = np.broadcast_arrays(
        *scaled_twice(np, whole[:, planes], by_frame, by_plane[:, planes])
    )
    values = device.array(whole.copy())[:, planes, ...]
    arrays = values, device.array(by_frame), device.array(by_plane)[:, planes, ...]
    for found, terms in zip(compiling.sums_along_z(scaled_twice, *arrays), expected, strict=True):
        np.testing.assert_allclose(device.host(found), terms.sum(1, keepdims=True), rtol=1e-5)
    sums = compiling.map(scaled_twice, *arrays, out=[values])
    np.testing.assert_allclose(device.host(values), expected[0], rtol=1e-6)
    for found, terms in zip(sums, expected[1:], strict=True):
        np.testing.assert_allclose(device.host(found).ravel(), terms.sum((1, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize("shape", [(9, 12), (1, 7), (540, 512)])  # The last is FFTW's on a CPU.
def test_a_transform_and_a_product_mix_the_planes(device, shape):
    random = np.random.default_rng(0)
    planes, matrix = random.random((2, 3, *shape)), random.random((2, 3))
    count = shape[0] * (shape[1] // 2 + 1)
    order, gains = np.r_[random.permutation(count), 0], np.r_[np.ones(count), 0]
    transform = refocal.PlaneTransform(device, shape, order, gains)
    packed = device.empty((2, 3, 2 * transform.slots))
    out = device.empty((2, 2, shape[0], shape[1] - 4))
    transform.forward(device.array(planes), packed)
    refocal.FrequencyProduct(device, [(np.stack([matrix] * 2), count)]).apply(packed)
    transform.inverse(packed, out)
    expected = np.einsum("ij,fjyx->fiyx", matrix, planes)[..., 2:-2]
    np.testing.assert_allclose(device.host(out), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("groups", "m", "n", "width"), [(3, 13, 5, 2), (70, 1, 30, 12), (1, 25, 2, 7)]
)
def test_a_grouped_product_takes_views(device, groups, m, n, width):
    random = np.random.default_rng(0)
    matrices, columns = random.random((groups, n, m)), random.random((n + 1, groups, width + 3))
    transposed = device.xp.permute_dims(device.array(matrices), (0, 2, 1))
    found = device.grouped_product(transposed, device.array(columns)[1:, :, 3:])
    expected = np.einsum("gnm,ngw->mgw", matrices, columns[1:, :, 3:])
    np.testing.assert_allclose(device.host(found), expected, rtol=1e-5)


@pytest.mark.parametrize("calls_blas", [False, True])
def test_a_replayed_method_sees_each_array_and_flag_anew(device, calls_blas):
    class Mixer:
        swap = device.array([[0, 1], [1, 0]])

        def mix(self, rows, factor):
            swapped = self.swap @ rows if calls_blas else device.xp.flip(rows, axis=0)
            rows[...] = factor * swapped + 1

    mixer, expected = Mixer(), np.arange(12.0).reshape(2, 2, 3)
    arrays = [device.array(each) for each in expected]
    for which, factor in [(0, 2), (0, 2), (1, 2), (0, 3), (0, 2), (1, 2), (1, 2)]:
        device.replay(mixer.mix, arrays[which], factor)
        bystander = device.zeros((2, 3))
        expected[which] = factor * expected[which, ::-1] + 1
    np.testing.assert_array_equal([device.host(each) for each in arrays], expected)
    assert not device.host(bystander).any()


@pytest.mark.parametrize("shape", [(9, 12), (540, 512)])
def test_a_transform_of_a_narrow_band_drops_the_rest(device, shape):
    planes = np.random.default_rng(0).random((1, 2, *shape))
    spectra = np.fft.rfft2(planes)
    is_passed = np.indices(spectra.shape[2:])[1] < shape[1] // 5
    order = np.r_[np.flatnonzero(is_passed), 0]
    transform = refocal.PlaneTransform(device, shape, order, np.r_[np.ones(len(order) - 1), 0])
    packed, out = device.empty((1, 2, 2 * transform.slots)), device.empty(planes.shape)
    transform.forward(device.array(planes), packed)
    transform.inverse(packed, out)
    np.testing.assert_allclose(device.host(out), np.fft.irfft2(spectra * is_passed), atol=1e-5)


def test_large_planes_are_transformed_without_fftw(monkeypatch):
    monkeypatch.setattr("refocal.arrays.cpu.HAS_FFTW", False)
    monkeypatch.setitem(sys.modules, "refocal.arrays.fftw", None)
    test_a_transform_and_a_product_mix_the_planes(refocal.cpu(), (540, 512))


def test_an_error_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        refocal.cpu(2).each(lambda number: 1 / (number - 70), range(100))
    assert refocal.cpu(2).each(abs, [-1, -2, -3]) == [1, 2, 3]


def test_a_device_is_trusted_only_if_it_agrees_with_the_cpu(device):
    class Faulty(refocal.Device):
        def grouped_product(self, matrices, columns):
            return super().grouped_product(matrices.mT, columns)

    assert select.agrees_with_cpu(device)
    assert not select.agrees_with_cpu(Faulty("faulty", np))


def test_without_a_gpu_auto_is_the_cpu_and_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(select, "find_spec", lambda name: None)
    monkeypatch.setattr(select, "_proven_gpu", select._tested_gpu.__wrapped__)
    assert refocal.select_device("auto").name == "cpu"
    with pytest.raises(refocal.RefocalError, match=r"pip install .cupy-cuda12x\[ctk\]"):
        refocal.select_device("gpu")


def test_check_says_why_auto_took_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(select, "_proven_gpu", lambda: "CuPy failed (no nvrtc).")
    small = "input.simulate.shape=[4,16,16]", "microscope.aberrations=none"
    assert main(["check", "demo", "--set", small[0], "--set", small[1]]) == 0
    assert "as CuPy failed (no nvrtc)." in capsys.readouterr().out


@pytest.mark.parametrize("size", [1, 1 << 30])
def test_take_fills_a_part_of_an_array(device, size):
    random = np.random.default_rng(0)
    rows, indices = random.random((2, 50), np.float32), random.integers(50, size=12)
    out = device.zeros((2, 5, 4))
    given = device.array(rows), device.array(indices, "int64")
    device.compiling((size,)).take_into(*given, out[:, 1:4, :])
    expected = np.pad(rows[:, indices].reshape(2, 3, 4), [(0, 0), (1, 1), (0, 0)])
    np.testing.assert_array_equal(device.host(out), expected)
