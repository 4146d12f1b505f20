"""The built-ins, held to the suites that third parties inherit."""

import numpy as np
import pytest
import tifffile

import refocal
from refocal import testing
from refocal.components.registry import installed

OIL = {"na": 1.3, "immersion_index": 1.515, "sample_index": 1.4, "emission_nm": 520}
WATER = {"na": 1.1, "immersion_index": 1.33, "sample_index": 1.33, "emission_nm": 520}
ABERRATED = {"zernike": {3: 0.02, 8: 0.02}, "pupil_scale": 0.9, "effective_sample_index": 1.38}
RADIAL = [
    {"name": "widefield", **OIL},
    {"name": "widefield", **OIL, "vectorial": True},
    {"name": "widefield", **WATER},
    {"name": "confocal", **OIL, "excitation_nm": 488, "pinhole_au": 1},
    {"name": "spinning-disk", **OIL, "excitation_nm": 488, "pinhole_au": 1},
    {"name": "two-photon", **OIL, "excitation_nm": 920},
    {"name": "widefield", **OIL, "aberrations": ABERRATED},
    {"name": "confocal", **OIL, "excitation_nm": 488, "pinhole_au": 1, "aberrations": ABERRATED},
    {"name": "light-sheet", **WATER, "sheet_fwhm_um": 1.2, "sheet_offset_um": 0.3},
    {"name": "light-sheet", **OIL, "sheet_fwhm_um": 4, "aberrations": ABERRATED},
]
LIGHT_FIELD = {"name": "light-field", **WATER, "na": 0.5, "magnification": 20}
LIGHT_FIELD |= {"lenslet_pitch_um": 125, "lenslet_focal_length_um": 2500}


def make(base, name, **keys):
    return installed().components(base)[name](**keys)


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


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A bead that lies off the centre of a stack of even size."""
    z, y, x = np.ogrid[:20, :32, :32]
    bead = 1000 * np.exp(-((z - 9.3) ** 2 / 8 + (y - 14.6) ** 2 / 6 + (x - 17.2) ** 2 / 6))
    path = tmp_path_factory.mktemp("psf") / "bead.tif"
    tifffile.imwrite(path, (bead + 100).astype(np.float32))
    return make(refocal.PsfModel, "measured", path=path, voxel_um=(0.2, 0.08, 0.08))


class TestMeasuredPsf(testing.SampledPsfConformance):
    @pytest.fixture
    def psf(self, measured):
        return measured


class TestLightFieldPsf(testing.LightFieldPsfConformance):
    @pytest.fixture(params=[{"vectorial": False}, {"lenslet_shape": "round"}], ids=label)
    def psf(self, request):
        return make(refocal.PsfModel, **LIGHT_FIELD, **request.param)


class TestLightFieldOperator(OnEveryDevice, testing.OperatorConformance):
    @pytest.fixture
    def psf(self):
        return make(refocal.PsfModel, **LIGHT_FIELD)

    @pytest.fixture
    def acquisition(self):
        return refocal.Acquisition((1, 5 * 7, 6 * 7))

    @pytest.fixture(params=[{"supersample": 2}, {"supersample": 3, "antialias": False}], ids=label)
    def operator(self, request):
        keys = {"z_um": [-10, 0, 5], "pixels_per_lenslet": 7}
        return make(refocal.Operator, "light-field", **keys, **request.param)


class TestStackOperators(OnEveryDevice, testing.OperatorConformance):
    @pytest.fixture(params=["none", ABERRATED], ids=["round", "aberrated"])
    def psf(self, request):
        return make(refocal.PsfModel, **RADIAL[0], aberrations=request.param)

    @pytest.fixture(
        params=[{"name": "strata"}, {"name": "strata", "spacing_um": 0.6}, {"name": "convolution"}],
        ids=label,
    )
    def operator(self, request):
        return make(refocal.Operator, **request.param)


class TestMeasuredStrata(OnEveryDevice, testing.OperatorConformance):
    @pytest.fixture
    def psf(self, measured):
        return measured

    @pytest.fixture
    def operator(self):
        return make(refocal.Operator, "strata")


class TestSkewedStrata(OnEveryDevice, testing.OperatorConformance):
    @pytest.fixture(params=["x", "y"], ids=["computed-along-x", "measured-along-y"])
    def acquisition(self, request):
        skew = refocal.Skew(angle_deg=31.5, along=request.param)
        return refocal.Acquisition((5, 12, 9), (0.3, 0.1, 0.1)).skewed(skew)

    @pytest.fixture
    def psf(self, acquisition, measured):
        return measured if acquisition.skew.along == "y" else make(refocal.PsfModel, **RADIAL[-2])

    @pytest.fixture
    def operator(self):
        return make(refocal.Operator, "strata")


class TestSolvers(OnEveryDevice, testing.SolverConformance):
    @pytest.fixture(
        params=[{"name": "dv-em"}, {"name": "rl", "accelerate": False}, {"name": "map"}], ids=label
    )
    def solver(self, request):
        return make(refocal.Solver, **request.param)


class TestLeastSquares(OnEveryDevice, testing.SolverConformance):
    non_negative = False

    @pytest.fixture
    def solver(self):
        return make(refocal.Solver, "least-squares", damping=0.03)


class TestBackProjection(OnEveryDevice, testing.SolverConformance):
    non_negative = fits_the_data = False

    @pytest.fixture
    def solver(self):
        return make(refocal.Solver, "back-projection")


class TestPriors(OnEveryDevice, testing.PriorConformance):
    @pytest.fixture(params=["goods-roughness", "total-variation", "hessian", "sparsity"])
    def prior(self, request):
        return make(refocal.Prior, request.param)
