"""A whole refocal plugin: a PSF model, an operator and a solver."""

import numpy as np
from pydantic import Field

import refocal


class GaussianBeam(refocal.RadialPsf):
    """A Gaussian spot that widens with defocus, the same at every depth."""

    name = "gaussian-beam"

    sigma_um: float = Field(0.12, ge=0.01, le=10, description="The spot's width in focus.")
    rayleigh_um: float = Field(0.4, gt=0, description="The defocus that doubles its area.")

    @property
    def varies_with_depth(self):
        return False

    @property
    def is_axially_symmetric(self):
        return True

    @property
    def band_limit_per_um(self):
        return 0.6 / self.sigma_um  # Beyond it, less than a thousandth is passed.

    def intensity(self, focus_um, depth_um, radius_um):
        defocus_um = focus_um[:, None, None] - depth_um[None, :, None]
        variance = self.sigma_um**2 * (1 + (defocus_um / self.rayleigh_um) ** 2)
        return np.exp(-(radius_um**2) / (2 * variance)) / (2 * np.pi * variance)


class SmallKernel(refocal.Operator):
    """Convolution with the PSF at the coverslip, cut off a few voxels from its centre."""

    name = "small-kernel"
    accepts = (refocal.RadialPsf,)

    reach: int = Field(8, ge=1, le=64, description="Voxels from the kernel's centre to its edge.")

    def build(self, psf, acquisition, grid, device):
        from pylops.signalprocessing import ConvolveND  # Here, so that commands start quickly.

        step, height, width = acquisition.spacing_um
        z, y, x = (np.arange(-min(self.reach, n), min(self.reach, n) + 1) for n in grid.shape)
        radius_um = np.hypot(height * y[:, None], width * x)
        light = psf.intensity(acquisition.z_sign * step * z, np.zeros(1), radius_um.ravel())
        kernel = light.reshape(z.size, y.size, x.size) * height * width
        centre = (z[-1], y[-1], x[-1])
        return ConvolveND(grid.shape, device.array(kernel), centre, (0, 1, 2), dtype="float32")


class Isra(refocal.Solver):
    """Non-negative least squares, by the image space reconstruction algorithm."""

    name = "isra"

    def steps(self, problem):
        imaging, xp = problem.imaging, problem.device.xp
        estimate = problem.start()
        measured = xp.maximum(imaging.back_project(problem.weights * problem.data), 0.0)
        while True:
            prediction = imaging.project(estimate)
            expected = imaging.back_project(problem.weights * (prediction + problem.background))
            estimate *= measured / xp.maximum(expected, problem.floor)
            yield refocal.Step(estimate, prediction)


@refocal.hookimpl
def refocal_psf_models():
    return [GaussianBeam]


@refocal.hookimpl
def refocal_operators():
    return [SmallKernel]


@refocal.hookimpl
def refocal_solvers():
    return [Isra]
