"""One built operator, in several threads and in another process."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refocal
from light_fields import SMALL_OPTICS
from runs import GEOMETRY, OPTICS, assert_same, save

STACK = {"microscope": OPTICS, **GEOMETRY}


@pytest.fixture(
    scope="module", params=["stack", "astigmatic", "large planes", "measured", "light field"]
)
def operator(request, tmp_path_factory):
    if request.param == "light field":
        keys = {"name": "light-field", "z_um": [-4, 4], "pixels_per_lenslet": 7}
        microscope = {"name": "light-field", **SMALL_OPTICS}
        return refocal.linear_operator((84, 84), microscope=microscope, operator=keys)
    if request.param == "measured":
        spot = np.exp(-np.sum((np.indices((15, 15, 15)) - 7) ** 2, axis=0) / 4).astype(np.float32)
        path = save(tmp_path_factory.mktemp("psf") / "psf.tif", spot)
        microscope = {"name": "measured", "path": path, "voxel_um": GEOMETRY["voxel_um"]}
        return refocal.linear_operator((8, 96, 96), **STACK | {"microscope": microscope})
    if request.param == "astigmatic":
        microscope = OPTICS | {"aberrations": {"zernike": {5: 0.05}}}
        return refocal.linear_operator((8, 96, 96), **STACK | {"microscope": microscope})
    shape = (8, 96, 96) if request.param == "stack" else (2, 480, 480)
    return refocal.linear_operator(shape, **STACK)


def test_threads_get_the_serial_results(operator):
    def there_and_back(seed):
        specimen = np.random.default_rng(seed).random(operator.shape[1], np.float32) ** 8
        return operator.rmatvec(operator.matvec(specimen))

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(there_and_back, range(6)))
    for seed, found in enumerate(together):
        assert_same(found, there_and_back(seed))


def test_a_pickled_operator_is_the_same_map(operator):
    image = np.random.default_rng(0).random(operator.shape[0], np.float32)
    expected = operator.rmatvec(image)
    assert_same(pickle.loads(pickle.dumps(operator)).rmatvec(image), expected)
