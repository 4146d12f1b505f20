import os
from pathlib import Path

import array_api_strict
import pytest
from hypothesis import settings

import refocal

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

LONG_FILES = {"test_papers", "test_map", "test_tutorial", "test_conformance", "test_plugin_guide"}


def pytest_collection_modifyitems(items):
    """Long files that would come last go first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.stem not in LONG_FILES)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for the whole run, so that a loop is compiled by only one of its workers."""
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFOCAL_CACHE", str(folder / "cache"))
        yield


def named_folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder of public files")
    return Path(os.environ[variable]).absolute()


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings."""
    return named_folder("REFOCAL_DATA")


@pytest.fixture(scope="session")
def facility():
    """The folder of Olympus, Imaris and ICS files, and of other programs' settings."""
    return named_folder("REFOCAL_FACILITY")


@pytest.fixture(params=["cpu", "strict", "gpu"])
def device(request):
    """Each device that shared array code has to run on. `strict` rejects NumPy-only calls."""
    if request.param == "strict":
        return refocal.Device("strict", array_api_strict)
    if request.param == "gpu":
        pytest.importorskip("cupy")
    return refocal.select_device(request.param)
