import pytest
from refocal_starter import GaussianBeam, Isra, SmallKernel

from refocal.testing import OperatorConformance, RadialPsfConformance, SolverConformance


@pytest.fixture
def psf():
    return GaussianBeam()


class TestGaussianBeam(RadialPsfConformance):
    pass


class TestSmallKernel(OperatorConformance):
    @pytest.fixture
    def operator(self):
        return SmallKernel(reach=3)


class TestIsra(SolverConformance):
    @pytest.fixture
    def solver(self):
        return Isra(iterations=30)
