"""The PSF of a Fourier light field, from a stack as a camera records it."""

import functools

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import refocal
from fourier_optics import LAYOUTS, PIXEL, Microscope, recorded
from refocal import testing
from refocal_psf import FourierLightField

DEPTHS, PIXELS, PITCH = (-6, 0, 6), (PIXEL, PIXEL), 48.2


@functools.cache
def true_psf(layout="seven"):
    return Microscope(layout, PITCH, depths_um=DEPTHS).psf()


def cleaned(stack, **keys):
    return np.array(list(FourierLightField(path=stack, z_um=DEPTHS, **keys).images(PIXELS)))


class TestConformance(testing.SnapshotPsfConformance):
    @pytest.fixture
    def psf(self, tmp_path):
        tifffile.imwrite(tmp_path / "psf.tif", recorded(1e5 * true_psf()), photometric="minisblack")
        return FourierLightField(
            path=tmp_path / "psf.tif", z_um={"start": -6, "stop": 6, "step": 6}
        )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_field_is_the_distance_between_views(layout):
    psf = FourierLightField(path=recorded(1e5 * true_psf(layout)), z_um=DEPTHS)
    assert psf.field_shape(PIXELS) == (48, 48)
    assert psf.describe()["views"].startswith(f"{len(LAYOUTS[layout])},")


def with_hot_pixels(photons):
    counts = recorded(photons)
    counts[:, [5, 100], [30, 140]] += 3000
    return counts


CAMERAS = {
    "offset and read noise": recorded,
    "shot noise alone": functools.partial(recorded, offset=0, read_noise=0),
    "no stray light": functools.partial(recorded, stray=0, read_noise=0),
    "an offset alone": lambda photons: photons + 100.3,
    "hot pixels": with_hot_pixels,
    "a drifting offset": lambda photons: recorded(photons) + np.array([0, 3, 7])[:, None, None],
    "rescaled": lambda photons: recorded(photons) / 65535,
    "subtracted": lambda photons: recorded(photons) - 102.0,
    "subtracted and clipped": lambda photons: np.maximum(recorded(photons) - 102.0, 0),
}


@pytest.mark.parametrize("camera", CAMERAS)
def test_takes_out_the_camera(camera):
    found, true = cleaned(CAMERAS[camera](5e4 * true_psf())), true_psf()
    assert found[true < 1e-4 * true.max()].sum() < 0.01 * found.sum()
    smooth = (gaussian_filter(each, 1, axes=(1, 2)) for each in (found, true))
    assert refocal.relative_error(*smooth) < 0.1


def test_keeps_each_depths_share_of_the_light():
    shares = np.array([0.5, 1, 0.8])
    found = cleaned(recorded(2e5 * shares[:, None, None] * true_psf()))
    assert found.sum(axis=(1, 2)) == pytest.approx(shares, abs=0.02)


def test_a_changed_file_is_read_again(tmp_path):
    path = tmp_path / "psf.tif"
    for layout, count in ("seven", "7"), ("three", "3"):
        tifffile.imwrite(path, recorded(1e5 * true_psf(layout)), photometric="minisblack")
        assert FourierLightField(path=path, z_um=DEPTHS).describe()["views"][0] == count


@pytest.mark.parametrize("level", [2047, 3000, 4095])
def test_warns_of_a_saturated_bead(caplog, level):
    cleaned(np.minimum(recorded(1e6 * true_psf()), level))
    assert "saturates" in caplog.text


def test_a_stuck_pixel_neither_passes_for_saturation_nor_hides_it(caplog):
    stack = recorded(1e4 * true_psf())
    stack[:, 3, 5] = 65_535
    cleaned(stack)
    assert "saturates" not in caplog.text
    stack[-1, 72:76, 72:76] = 65_535
    cleaned(stack)
    assert "saturates" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": lambda psf: psf[:, 2:, :]}, "frames of 146 x 148 pixels, but the input's are"),
        ({"z_um": [-6, 0]}, r"gives 2 depth\(s\), .* has 3 frame"),
        ({"z_um": {"start": -6, "stop": 6, "step": 2}}, "gives 7 depth"),
        ({"z_um": [0, -6, 6]}, "rise or to fall"),
        ({"z_um": [0, 0, 6]}, "twice"),
        ({"path": lambda psf: recorded(0 * psf)}, r"frame 0 \(from 0\) shows no bead"),
        ({"path": lambda psf: 0 * psf}, "shows no bead"),
        ({"path": lambda psf: np.where(psf > 200, np.nan, psf)}, "NaN"),
        ({"path": lambda psf: np.stack([psf, psf])}, "has 2 channel"),
        ({"field_um": 500}, "field_um: is 1250 x 1250 pixels"),
        ({"voxel_um": None}, "pixel size is not known"),
        ({"crop": {"y": [0, 60]}}, "Remove the crop"),
    ],
)
def test_refuses(keys, message):
    psf, keys = recorded(1e5 * true_psf()), dict(keys)
    given = {
        key: keys.pop(key, usual) for key, usual in [("voxel_um", [None, *PIXELS]), ("crop", None)]
    }
    microscope = {"name": "fourier-light-field", "z_um": list(DEPTHS), **keys}
    microscope["path"] = keys.get("path", np.asarray)(psf)
    with pytest.raises(refocal.RefocalError, match=message):
        refocal.restore(psf[1], microscope=microscope, **given)
