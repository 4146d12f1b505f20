"""Small problems for solvers: one given by a matrix, and simulated ones with their truth."""

import numpy as np

import refocal

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}
WIDEFIELD = {"name": "widefield", **OIL, "aberrations": "none"}
CONFOCAL = {"name": "confocal", **OIL, "excitation_nm": 488, "pinhole_au": 1}
ONE = np.ones((1, 1, 1, 1))


class Dense(refocal.Imaging):
    def __init__(self, matrix, grid, device):
        super().__init__(grid, grid.shape, device)
        self.matrix = matrix

    def forward(self, specimen, out):
        return self._times(self.matrix.T, specimen, out)

    def adjoint(self, image, out):
        return self._times(self.matrix, image, out)

    def _times(self, matrix, frames, out):
        product = self.device.host(frames).reshape(out.shape[0], -1) @ matrix
        out[...] = self.device.array(product.reshape(out.shape))
        return out


def dense(shape, voxel_um, device=None, background=3.0):
    """A random specimen under a Gaussian blur."""
    grid = refocal.Grid.like(refocal.Acquisition(shape, voxel_um))
    places = np.indices(shape).reshape(3, -1).T
    matrix = np.exp(-((places[:, None] - places) ** 2).sum(axis=2)) / 4
    random = np.random.default_rng(0)
    data = random.poisson(matrix @ random.gamma(1, 40, len(matrix)) + background)
    measurement = refocal.Measurement(data.reshape(1, *shape), background * ONE, ONE)
    return refocal.Problem.of(Dense(matrix, grid, device or refocal.cpu()), measurement)


def cell(peak, microscope=WIDEFIELD, voxel_um=(0.24, 0.1, 0.1), shape=(16, 32, 32), **simulate):
    """A problem, and a function that gives the error of written volumes."""
    specimen = {"name": "cell", "filaments": 3, "shells": 2, "spots": 8}
    simulate.setdefault("specimen", specimen)
    simulate |= {"shape": shape, "peak_counts": peak, "background_counts": 5}
    given = {"simulate": simulate, "voxel_um": voxel_um}
    recipe = refocal.load_recipe({"input": given, "microscope": microscope})
    simulated = refocal.simulate(recipe, refocal.cpu())
    psf, grid, truth = recipe.channel(0).microscope.build(), simulated.grid, simulated.truth()
    imaging = recipe.build_operator(psf).imaging(psf, simulated.acquisition, grid, refocal.cpu())
    problem = refocal.Problem.of(imaging, refocal.Measurement(simulated.image[None], 5 * ONE, ONE))
    return problem, lambda volumes: refocal.smoothed_error(volumes[0], truth, grid.voxel_um)


def least_error(problem, error, solver):
    """Over all of a solver's iterations."""
    errors = []

    def watch(progress):
        errors.append(error(problem.written(progress.step.estimate)))

    refocal.solve(problem, solver, watch)
    return min(errors)
