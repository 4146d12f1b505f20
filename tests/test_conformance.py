"""The built-ins, held to the suites that third parties inherit."""

import pytest

import refocal
from refocal import testing

OIL = {"na": 1.3, "immersion_index": 1.515, "sample_index": 1.4, "emission_nm": 520}
WATER = {"na": 1.1, "immersion_index": 1.33, "sample_index": 1.33, "emission_nm": 520}
RADIAL = [
    {"name": "widefield", **OIL},
    {"name": "widefield", **OIL, "vectorial": True},
    {"name": "widefield", **WATER},
    {"name": "confocal", **OIL, "excitation_nm": 488, "pinhole_au": 1},
    {"name": "spinning-disk", **OIL, "excitation_nm": 488, "pinhole_au": 1},
    {"name": "two-photon", **OIL, "excitation_nm": 920},
]


def make(base, name, **keys):
    return refocal.installed().components(base)[name](**keys)


def label(keys):
    return "-".join(map(str, keys.values()))


class OnEveryDevice:
    @pytest.fixture
    def device(self, device):
        return device


class TestRadialPsfs(testing.RadialPsfConformance):
    @pytest.fixture(params=RADIAL, ids=label)
    def psf(self, request):
        return make(refocal.PsfModel, **request.param)


class TestStackOperators(OnEveryDevice, testing.OperatorConformance):
    @pytest.fixture
    def psf(self):
        return make(refocal.PsfModel, **RADIAL[0])

    @pytest.fixture(
        params=[{"name": "strata"}, {"name": "strata", "spacing_um": 0.6}, {"name": "convolution"}],
        ids=label,
    )
    def operator(self, request):
        return make(refocal.Operator, **request.param)


class TestSolvers(OnEveryDevice, testing.SolverConformance):
    @pytest.fixture(params=[{"name": "dv-em"}, {"name": "rl", "accelerate": False}], ids=label)
    def solver(self, request):
        return make(refocal.Solver, **request.param)
