"""The C that a GPU runs for a prior, and the loops that a CPU runs, against the array code."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import refocal
from refocal.arrays import compiled
from refocal.arrays.stencil import Tracer
from refocal_solvers import refocal_priors

DEPTHS = (-0.7, -0.3, 0.0, 0.2, 0.4)
GRID = refocal.Grid(DEPTHS, tuple(np.gradient(DEPTHS)), (0.12, 0.1), (6, 7), (1, 0, 0), (3, 6, 7))
LARGE = 1, 64, 512, 512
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


@pytest.mark.parametrize("plane_shape", [(6, 7), (1, 2)])
@pytest.mark.parametrize("prior", refocal_priors())
def test_a_priors_loops_give_what_its_arrays_give(prior, plane_shape, monkeypatch):
    if prior.name != "adaptive-roughness":  # Each takes seconds to compile.
        monkeypatch.setattr(compiled, "_loop", compiled._loop.__wrapped__)
        monkeypatch.setattr(compiled, "_jit", lambda function, cache: function)
        monkeypatch.setattr(compiled, "_where", compiled._where.py_func)
    monkeypatch.setattr("refocal.arrays.cpu.STENCIL_ROWS", 2)
    grid = replace(GRID, plane_shape=plane_shape)

    def stencil(device, values, scale):
        space = refocal.Space(grid, device)
        return prior().gradient(scale * values / space.volumes, space)

    values = np.random.default_rng(0).lognormal(size=grid.shape).astype(np.float32)
    found = np.ones_like(values)
    refocal.cpu(2).compiling(LARGE).subtractor(stencil, 1)(found, values, 3)
    expected = 1 - stencil(refocal.cpu(), values[None], 3)
    np.testing.assert_allclose(found, expected[0], rtol=1e-4, atol=1e-4)


def every_function(xp, values, by_plane, by_frame):
    bounded = xp.clip(values - by_plane, -0.5, by_frame) * xp.astype(values >= 0.3, xp.float32)
    logarithm = xp.log(xp.maximum(xp.abs(bounded), 0.1))
    return 2 - logarithm * xp.sign(bounded), 1 / xp.sqrt(xp.minimum(values, by_plane) + 1)


def test_a_compiled_kernel_gives_what_numpy_gives():
    random, device = np.random.default_rng(0), refocal.cpu(2).compiling(LARGE)
    arrays = [random.random(s, np.float32) for s in [(2, 3, 9, 21), (1, 3, 1, 1), (2, 1, 1, 1)]]
    arrays[0][1, 2, 3, 4] = np.nan
    written, summed = every_function(np, *arrays)
    along_z = device.sums_along_z(every_function, *arrays)
    np.testing.assert_allclose(along_z, np.sum([written, summed], 2, keepdims=True), rtol=1e-5)
    (total,) = device.map(every_function, *arrays, out=arrays[:1])
    np.testing.assert_allclose(arrays[0], written, rtol=1e-5)
    np.testing.assert_allclose(total.ravel(), summed.sum(axis=(1, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize("pattern", ["*.py", "*.nbi", "*.nbc"])
def test_a_damaged_cache_only_costs_time(tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("REFOCAL_CACHE", str(tmp_path))
    source = "def run(value):\n    return 2 * value"
    assert compiled._loop.__wrapped__(source)(3) == 6
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:20])
    assert compiled._loop.__wrapped__(source)(3) == 6


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REFOCAL_CACHE", str(tmp_path / "file"))
    device, values = refocal.cpu().compiling(LARGE), np.ones((1, 2, 3, 4), np.float32)
    assert device.sums(lambda xp, values: (7 * values,), values) == [7 * 24]
