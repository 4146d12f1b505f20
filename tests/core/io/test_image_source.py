"""Arrays where a recipe names a file."""

import pickle

import numpy as np
import pytest
import tifffile
import xarray

import refocal
from refocal import ArrayImage, RefocalError
from refocal_psf.measured.model import Measured

VOXEL = (0.25, 0.1, 0.1)
KEYS = {"voxel_um": VOXEL, "first_focus_um": 1, "z_direction": "into-sample"}
KEYS |= {"solver": {"name": "dv-em", "iterations": 3}}


def counts(*shape, mean=100):
    return np.random.default_rng(mean).poisson(mean, shape).astype(np.uint16)


def test_an_array_image_is_a_frozen_copy_that_is_compared_by_content():
    array = counts(2, 4, 6)
    image, same = ArrayImage(array), pickle.loads(pickle.dumps(ArrayImage(array)))
    array[0, 0, 0] += 1
    assert len({image, same}) == 1
    for other in ArrayImage(array), ArrayImage(image.pixels.reshape(4, 2, 6)):
        assert other != image and repr(other) != repr(image)
    assert str(image) == image.name == "an array of 2 x 4 x 6"
    np.testing.assert_array_equal(same, counts(2, 4, 6))
    with pytest.raises(ValueError, match="read-only"):
        same.pixels[0] = 0


def test_labelled_dimensions_are_read_by_name():
    array = counts(3, 4, 6)
    labelled = xarray.DataArray(array.T, dims=("x", "y", "channel"))
    assert refocal.open_positions(labelled)[0].shape == (1, 3, 1, 4, 6)
    np.testing.assert_array_equal(refocal.read_volume(ArrayImage(labelled), 2)[0], array[2:])
    with pytest.raises(RefocalError, match=r"an array of 3 x 4 x 6: has .* 3 channel"):
        refocal.read_volume(labelled)


def test_only_an_array_is_a_background_image():
    pairs = [[0, 5], [3, 7]]
    recipe = refocal.load_recipe(
        {"input": {"background": pairs}, "channels": [{"background": np.array(pairs)}]}
    )
    assert recipe.input.background == ((0, 5), (3, 7))
    assert recipe.channel(0).background == ArrayImage(pairs)
    assert refocal.load_recipe({"input": {"background": np.float32(4)}}).input.background == 4
    with pytest.raises(RefocalError, match=r"camera\.dark: .* is not an image"):
        refocal.load_recipe({"camera": {"dark": np.ones(4)}})


@pytest.mark.filterwarnings("error")
def test_arrays_restore_as_their_files_do(tmp_path):
    z, y, x = np.ogrid[-4:5, -7:8, -7:8]
    arrays = {
        "dark": counts(5, 24, 32, mean=20),
        "flat": counts(24, 32, mean=3000),
        "background": counts(24, 32, mean=30),
        "psf": np.exp(-(z**2) / 3 - (y**2 + x**2) / 4),
    }
    files = {name: tmp_path / f"{name}.tif" for name in arrays}
    for name, array in arrays.items():
        tifffile.imwrite(files[name], array)

    def restored(given):
        return refocal.restore(
            counts(8, 24, 32),
            microscope={"name": "measured", "path": given["psf"]},
            camera={"dark": given["dark"], "flat": given["flat"]},
            channels=[{"background": given["background"]}],
            **KEYS,
        ).volume

    np.testing.assert_allclose(restored(arrays), restored(files), rtol=1e-4)


def widefield_psf(shape):
    """Scalar diffraction, with the focus in voxel `size // 2`."""
    frequency = np.hypot(*np.ix_(*[np.fft.fftfreq(256, VOXEL[1])] * 2))
    axial = np.sqrt(np.maximum((1.333 / 0.52) ** 2 - frequency**2, 0))
    defocus = VOXEL[0] * (np.arange(shape[0]) - shape[0] // 2)[:, None, None]
    field = np.fft.ifft2((frequency < 1.2 / 0.52) * np.exp(2j * np.pi * defocus * axial))
    y, x = (np.arange(size) - size // 2 for size in shape[1:])
    return (abs(field) ** 2)[:, y[:, None], x]


@pytest.mark.parametrize(
    "shape", [(17, 33, 33), (16, 32, 32), (32, 64, 48), (1, 33, 33), (1, 32, 32), (9, 15, 15)]
)
@pytest.mark.parametrize("kind", ["widefield", "gaussian", "compact", "offset"])
def test_a_computed_psf_is_kept_as_it_is(shape, kind):
    z, y, x = np.ix_(*(np.arange(size) - size // 2 for size in shape))
    psf = widefield_psf(shape) if kind == "widefield" else np.exp(-(z**2) / 4 - (y**2 + x**2) / 5)
    psf[psf < 1e-3 * (kind == "compact")] = 0
    given = psf + 0.1 * (kind == "offset")
    # In so tight a crop the rim holds some of the PSF, so an offset cannot be read from it.
    background = 0.1 if kind == "offset" and shape[1] < 32 else "auto"
    (used,) = Measured(path=given.squeeze(), voxel_um=VOXEL, background=background).stacks(VOXEL)
    expected = np.pad(psf, [(0, 1 - size % 2) for size in shape]) / psf[shape[0] // 2].sum()
    np.testing.assert_allclose(used, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("planes", [3, 4, 5])
def test_the_peak_of_a_thin_computed_psf_is_no_hot_pixel(planes):
    psf = widefield_psf((planes, 33, 33))
    (used,) = Measured(path=psf, voxel_um=VOXEL).stacks(VOXEL)
    np.testing.assert_allclose(used[:planes], psf / psf[planes // 2].sum(), atol=1e-6)


def test_a_psf_centred_between_two_voxels_is_moved_onto_one():
    z, y, x = np.ix_(*[np.arange(16) - 7.5] * 3)
    (used,) = Measured(path=np.exp(-(z**2 + y**2 + x**2) / 6), voxel_um=VOXEL).stacks(VOXEL)
    np.testing.assert_allclose(used, np.flip(used), atol=1e-3 * used.max())


def test_a_list_of_arrays_is_one_psf_for_each_depth():
    psfs = [widefield_psf((9, 33, 33)), widefield_psf((9, 33, 33)) ** 2]
    model = Measured(path=psfs, depths_um=[5, 0], voxel_um=VOXEL)
    assert model.path == tuple(map(ArrayImage, psfs))
    deep, shallow = model.stacks(VOXEL)[::-1]
    assert shallow.max() > 1.5 * deep.max()
    assert pickle.loads(pickle.dumps(model)) == model.but()
