"""Small stacks, recipes and stand-in solvers for tests of whole runs."""

from typing import ClassVar

import numpy as np
import tifffile
import yaml
from scipy.ndimage import gaussian_filter

import refocal

OPTICS = {
    "name": "widefield",
    "na": 1.4,
    "immersion_index": 1.515,
    "sample_index": 1.33,
    "emission_nm": 530,
    "aberrations": "none",
}
GEOMETRY = {
    "voxel_um": [0.3, 0.1, 0.1],
    "first_focus_um": 1.0,
    "z_direction": "into-sample",
    "background": 10,
}
KEYS = {"microscope": OPTICS, **GEOMETRY, "solver": {"name": "dv-em", "iterations": 3}}
"""For `refocal.restore`."""


def spots(shape=(6, 24, 28), seed=0):
    """Blurred points on a background of 10, with any leading axes."""
    random = np.random.default_rng(seed)
    points = 20_000.0 * (random.random(shape) < 0.004)
    blurred = gaussian_filter(points, 1.2, axes=(-3, -2, -1))
    return random.poisson(blurred + 10).astype(np.uint16)


def save(path, image, axes=None, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata["axes"] = axes or "TCZYX"[-image.ndim :]
    tifffile.imwrite(path, image, ome=True, photometric="minisblack", metadata=metadata)
    return path


def recipe(folder, path="cell.tif", input=None, **keys):
    given = {
        "input": {"path": path, **GEOMETRY, **(input or {})},
        "microscope": OPTICS,
        "solver": {"name": "dv-em", "iterations": 3},
        "output": "out/cell.ome.tif",
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(given | keys))
    return folder / "recipe.yaml"


def record(folder, name="cell"):
    return yaml.safe_load((folder / "out" / f"{name}.run.yaml").read_text(encoding="utf-8"))


def result(folder, name="cell"):
    return tifffile.imread(folder / "out" / f"{name}.ome.tif")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_same(one, other):
    assert np.shape(one) == np.shape(other)
    assert np.linalg.norm(np.subtract(one, other)) <= 1e-4 * np.linalg.norm(other)


class Identity(refocal.Operator):
    """No blur, so that each voxel of a result tells which pixel it came from."""

    name = "identity"
    builds: ClassVar[list] = []

    def build(self, psf, acquisition, grid, device):
        self.builds.append(acquisition.shape)
        return _Copying(grid, acquisition.shape, device)

    def tiling(self, psf, acquisition):
        return refocal.Tiling(overlap=(6, 4), period=(2, 4), voxels_per_period=(2, 4))

    def memory_bytes(self, psf, acquisition, grid, frames):
        return 100_000 * frames * acquisition.shape[1] * acquisition.shape[2]

    def batch_frames(self):
        return 2


class _Copying(refocal.Imaging):
    def forward(self, specimen, out):
        out[...] = specimen
        return out

    adjoint = forward


class Echo(refocal.Solver):
    """Gives back the data above the background, times a factor that `auto` reads from them."""

    name = "echo"
    iterations: int = 1
    factor: float | refocal.Auto = 1.0

    def settle(self, problem):
        return self.but(factor=float(problem.data.max())) if self.factor == "auto" else self

    def steps(self, problem):
        yield refocal.Step(self.factor * (problem.data - problem.background))
