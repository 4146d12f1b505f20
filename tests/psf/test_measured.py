import numpy as np
import pytest
import tifffile
from pydantic import ValidationError
from scipy.special import erf

import refocal
from refocal import RefocalError, widths_um, write_volume
from refocal_psf import Measured, Widefield

VOXEL = (0.2, 0.1, 0.1)
SIGMA = np.array([0.4, 0.13, 0.16])
FWHM = 2.3548 * SIGMA


def blob(shape, centre, voxel=VOXEL, sigma=SIGMA):
    """A Gaussian integrated over each voxel, in closed form. Its brightest plane sums to 1."""
    z, y, x = (
        np.diff(erf((np.arange(n + 1) - 0.5 - at) * size / (2**0.5 * width)))
        for n, at, size, width in zip(shape, centre, voxel, sigma, strict=True)
    )
    return z[:, None, None] / z.max() * y[:, None] * x / 4


def error(stack, sigma=SIGMA):
    expected = blob(stack.shape, np.array(stack.shape) // 2, sigma=sigma)
    return np.linalg.norm(stack - expected) / np.linalg.norm(expected)


def widefield_light(planes, pixels):
    model = Widefield(na=1.2, immersion_index=1.33, sample_index=1.33, emission_nm=520)
    radii = 0.1 * np.hypot(*np.mgrid[-pixels : pixels + 1, -pixels : pixels + 1])
    light = model.intensity(np.arange(-planes, planes + 1) * 0.2, np.zeros(1), radii.ravel())
    return light.reshape(-1, *radii.shape) / light[planes].sum()


@pytest.fixture
def measured(tmp_path):
    def make(stack, voxel=VOXEL, **keys):
        write_volume(tmp_path / "psf.ome.tif", np.float32(stack), voxel)
        return Measured(path=tmp_path / "psf.ome.tif", **keys)

    return make


@pytest.mark.parametrize(
    ("shape", "centre", "voxel"),
    [
        ((17, 21, 21), (8, 10, 10), VOXEL),
        ((16, 20, 20), (7.5, 9.5, 9.5), VOXEL),
        ((20, 40, 30), (8.3, 29.6, 9.2), VOXEL),
        ((50, 61, 60), (22, 31.4, 30), (0.07, 0.03, 0.04)),
        ((13, 17, 17), (6, 8, 8), (0.3, 0.12, 0.13)),
    ],
    ids=["centred", "even", "off centre", "finer", "coarser"],
)
@pytest.mark.parametrize("scale", [1e-9, 1e4])
def test_any_sampling_gives_the_centred_psf(measured, shape, centre, voxel, scale):
    stack = measured(scale * blob(shape, centre, voxel), voxel).stacks(VOXEL)[0]
    assert error(stack) < 0.03


@pytest.mark.parametrize("shape", [(17, 21, 21), (16, 20, 21)])
def test_a_psf_saved_for_an_fft_is_unwrapped(measured, shape):
    wrapped = np.fft.ifftshift(blob(shape, np.array(shape) // 2))
    assert error(measured(wrapped).stacks(VOXEL)[0]) < 0.01


@pytest.mark.parametrize(
    ("stated", "settled"),
    [
        ((None, None, None), VOXEL),
        ((1, 1, 1), VOXEL),
        ((None, 0.1, 0.1), VOXEL),
        ((None, 0.05, 0.05), None),
        ((0.1, 0.05, 0.05), None),
    ],
)
def test_no_calibration_means_the_inputs_voxels_unless_a_size_differs(measured, stated, settled):
    acquisition = refocal.Acquisition((16, 32, 32), VOXEL)
    assert measured(BEAD, stated).settle(acquisition).voxel_um == settled
    assert measured(BEAD, stated, voxel_um=(3, 2, 2)).settle(acquisition).voxel_um == (3, 2, 2)


def test_doubts_about_the_psfs_file_are_passed_on(measured, caplog):
    measured(BEAD, (1, 0.1, 0.1)).stacks(VOXEL)
    assert "psf.ome.tif: The focus step is exactly 1 um" in caplog.text


def test_one_channel_of_multicolour_beads(measured):
    both = [blob((21, 25, 25), (10, 12, 12), sigma=wider * SIGMA) for wider in (1, 1.3)]
    assert error(measured(both, channel=1).stacks(VOXEL)[0], 1.3 * SIGMA) < 0.01
    for channel in None, 2:
        with pytest.raises(RefocalError, match=r"microscope.channel: .* from 0 to 1"):
            measured(both, channel=channel).stacks(VOXEL)


def test_a_single_bright_voxel_stays_one(measured):
    stack = np.zeros((5, 6, 7))
    stack[2, 3, 3] = 1000
    assert measured(stack).stacks(VOXEL).max() == pytest.approx(1)


def test_noise_a_sloping_background_and_a_hot_pixel_leave_no_pedestal(measured):
    light = 8000 * blob((21, 128, 128), (9.4, 60.3, 70)) + np.linspace(95, 110, 128)
    stack = np.random.default_rng(0).poisson(light)
    stack[:, 20, 30] = 30000
    psf = measured(stack).stacks(VOXEL)[0]
    assert error(psf) < 0.12
    assert psf.sum() == pytest.approx(blob((21, 21, 21), (10, 10, 10)).sum(), rel=0.25)


def test_a_widefield_beads_haze_is_not_taken_for_background(measured):
    light = widefield_light(planes=15, pixels=30)
    psf = measured(np.random.default_rng(0).poisson(2e5 * light + 100)).stacks(VOXEL)[0]
    np.testing.assert_allclose(psf.sum(axis=(1, 2)), light.sum(axis=(1, 2)), atol=0.06)


@pytest.mark.parametrize("store", [np.float32, lambda light: np.rint(65535 * light / light.max())])
def test_a_tightly_cropped_computed_psf_is_left_as_it_is(measured, store):
    light = widefield_light(planes=10, pixels=7)
    np.testing.assert_allclose(measured(store(light)).stacks(VOXEL)[0], light, atol=1e-4)


def test_a_centred_lopsided_psf_is_not_moved(measured):
    comet = blob((21, 15, 15), (10, 7, 7)) + 0.24 * blob((21, 15, 15), (12, 7, 7.5))
    np.testing.assert_allclose(measured(comet).stacks(VOXEL)[0], comet / comet[10].sum(), atol=1e-5)


def test_a_field_is_averaged_over_its_good_beads_only(measured):
    random, shape = np.random.default_rng(1), (24, 100, 130)
    good = [
        random.uniform(-1, 1, 3) + np.array([12, y, x]) for y in (20, 50) for x in (20, 50, 80, 110)
    ]
    beads = [(at, random.uniform(0.8, 1.1)) for at in good]
    beads += [((12, 80, 20), 1), ((12, 80, 29), 1), ((12, 80, 60), 5), ((12, 80, 85), 2.1)]
    beads += [((12, 98, 110), 1)]
    light = sum(20000 * brightness * blob(shape, at) for at, brightness in beads)
    psf = measured(np.minimum(random.poisson(light + 100), 4095))
    assert error(psf.stacks(VOXEL)[0]) < 0.04
    for verdict in "8 used", "2 too close", "1 saturated", "1 of unusual", "1 at an edge":
        assert verdict in psf.describe()["Beads"]


def test_the_beads_size_is_taken_out(measured):
    points = np.mgrid[-4:5, -4:5, -4:5].reshape(3, -1).T / 4.5
    points = 0.16 * points[np.linalg.norm(points, axis=1) <= 1] / VOXEL
    bead = sum(blob((21, 25, 25), np.add(point, (10, 12, 12))) for point in points)
    assert error(measured(bead).stacks(VOXEL)[0]) > 0.12
    assert error(measured(bead, bead_um=0.32).stacks(VOXEL)[0]) < 0.03


def test_stacks_are_sorted_by_depth_and_turned_into_the_sample(tmp_path):
    comet = blob((21, 15, 15), (10, 7, 7)) + 0.3 * blob((21, 15, 15), (15, 7, 7))
    write_volume(tmp_path / "deep.tif", 7 * comet, VOXEL)
    tifffile.imwrite(tmp_path / "top.tif", blob((15, 19, 19), (7, 9, 9)))
    paths = [tmp_path / "deep.tif", tmp_path / "top.tif"]
    psf = Measured(path=paths, depths_um=[8, 0], voxel_um=VOXEL, z_direction="toward-coverslip")
    top, deep = psf.stacks(VOXEL)
    assert psf.known_depths_um == (0, 8) and psf.needs_z_direction
    assert error(top) < 0.01
    assert deep[:10].sum() > 1.5 * deep[11:].sum()
    with pytest.raises(ValidationError, match="Give depths_um"):
        Measured(path=paths)
    with pytest.raises(RefocalError, match=r"top.tif: does not state its voxel size"):
        Measured(path=paths[1]).stacks(VOXEL)


BEAD = 1000 * blob((15, 21, 21), (7, 10, 10))


@pytest.mark.parametrize(
    ("stack", "keys", "message"),
    [
        (np.full((9, 16, 16), 100), {}, "no bead above its noise"),
        (np.random.default_rng(0).poisson(100, (9, 64, 64)), {}, "no bead above its noise"),
        (np.random.default_rng(0).poisson(100 + 0.8 * np.pad(BEAD, 20)), {}, "too dim"),
        (np.minimum(np.rint(10 * BEAD), 255), {}, "1 saturated"),
        (BEAD[7:], {}, "at an edge"),
        (np.where(BEAD > 70, np.nan, BEAD), {}, "not numbers"),
        (BEAD, {"bead_um": 1}, "look only 0.38 um wide"),
        (BEAD, {"background": 500}, "Lower microscope.background"),
    ],
)
def test_what_is_no_psf_is_refused_by_cause(measured, stack, keys, message):
    with pytest.raises(RefocalError, match=message):
        measured(stack, **keys).stacks(VOXEL)


@pytest.mark.parametrize("operator", ["strata", "convolution"])
def test_a_point_is_restored_where_it_was_with_no_geometry_given(measured, operator):
    finer = (0.1, 0.05, 0.05)
    psf = measured(500 * blob((36, 44, 40), (15.5, 25.2, 17), finer) + 3, finer)
    image = 1000 * blob((16, 32, 32), (6, 12, 20)) + 10
    keys = {"voxel_um": VOXEL, "background": 10, "solver": {"name": "rl", "iterations": 100}}
    volume = refocal.restore(image, microscope=psf, operator=operator, **keys).volume
    assert np.unravel_index(volume.argmax(), volume.shape) == (6, 12, 20)
    assert volume.sum() == pytest.approx(1000, rel=0.03)
    assert (widths_um(volume, VOXEL) < 0.6 * FWHM).all()


def test_the_shortest_recipe_runs_and_says_what_it_assumed(measured, caplog):
    microscope = {"name": "measured", "path": measured(BEAD, (None,) * 3).path}
    image = 1000 * blob((16, 32, 32), (6, 12, 20)) + 10
    volume = refocal.restore(image, microscope=microscope, voxel_um=VOXEL).volume
    assert np.unravel_index(volume.argmax(), volume.shape) == (6, 12, 20)
    assert "voxel_um" in caplog.text


def test_a_psf_shorter_than_the_stack_takes_the_sharp_steps_safely(measured):
    light = widefield_light(planes=10, pixels=20)
    image = np.pad(1e3 * light, [(10, 9), (0, 0), (0, 0)]) + 10
    keys = {"microscope": measured(light), "voxel_um": VOXEL, "background": 10}
    volume = refocal.restore(image, **keys, solver={"name": "rl", "iterations": 14}).volume
    assert volume[19:22, 19:22, 19:22].sum() == pytest.approx(1000, rel=0.3)
