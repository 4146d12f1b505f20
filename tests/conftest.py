import os
from pathlib import Path

import array_api_strict
import pytest
from hypothesis import settings

import refocal

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFOCAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings."""
    if not os.environ.get("REFOCAL_DATA"):
        pytest.skip("REFOCAL_DATA does not name the folder of public recordings")
    return Path(os.environ["REFOCAL_DATA"]).absolute()


@pytest.fixture(params=["cpu", "strict", "gpu"])
def device(request):
    """Each device that shared array code has to run on. `strict` rejects NumPy-only calls."""
    if request.param == "strict":
        return refocal.Device("strict", array_api_strict)
    if request.param == "gpu":
        pytest.importorskip("cupy")
    return refocal.select_device(request.param)
