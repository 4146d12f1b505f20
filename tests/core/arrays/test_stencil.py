"""The C that a GPU runs for a prior, compiled for this machine and set against the array code."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import refocal
from refocal.arrays.stencil import Tracer
from refocal_solvers import refocal_priors

DEPTHS = (-0.7, -0.3, 0.0, 0.2, 0.4)
GRID = refocal.Grid(DEPTHS, tuple(np.gradient(DEPTHS)), (0.12, 0.1), (6, 7), (1, 0, 0), (3, 6, 7))
PROGRAM = """#include <math.h>
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
void run(float* out, float* values, float* tables, int nz, int ny, int nx, float number0) {
    for (int z = 0; z < nz; z++) for (int y = 0; y < ny; y++) for (int x = 0; x < nx; x++) { BODY }
}"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("plane_shape", [(6, 7), (1, 2)])
@pytest.mark.parametrize("prior", refocal_priors())
def test_a_traced_prior_gives_what_its_arrays_give(prior, plane_shape, tmp_path):
    grid, tracer = replace(GRID, plane_shape=plane_shape), Tracer()

    def stencil(device, values, scale):
        space = refocal.Space(grid, device)
        return prior().gradient(scale * values / space.volumes, space)

    source, library = PROGRAM.replace("BODY", tracer.source(stencil, 1)), tmp_path / "stencil.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-lm"]
    subprocess.run(command, input=source, text=True, check=True)
    values = np.random.default_rng(0).lognormal(size=(1, *grid.shape)).astype(np.float32)
    arrays = np.ones_like(values), values, np.float32(tracer.tables)
    ctypes.CDLL(library).run(*(each.ctypes for each in arrays), *grid.shape, ctypes.c_float(3))
    expected = 1 - stencil(refocal.cpu(), values, 3)
    np.testing.assert_allclose(arrays[0], expected, rtol=1e-4, atol=1e-4)
