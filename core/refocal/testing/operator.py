"""The contract of operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pylops
import pytest
import scipy.sparse.linalg

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Array, Device
from refocal.model.geometry import Acquisition, Floats, Grid, Shape
from refocal.model.imaging import Imaging
from refocal.model.measurement import Measurement
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel
from refocal.testing.common import DeviceConformance, assert_close, through_pickle

ROUNDING = 1e-4


def dot_test(imaging: Imaging, tolerance: float = ROUNDING) -> None:
    """Asserts that <Au, v> = <u, A'v>.

    With independent u and v both products nearly cancel, and float32 rounding then fails a right
    adjoint. So v is Au plus noise of the same size, which also probes outside the range of A.
    """
    specimens = _noise(3, imaging.grid.shape, seed=1)
    for index, specimen in enumerate(specimens):
        image = _apply(imaging, imaging.project, specimen[None]).astype(float)
        assert image.any(), "the operator maps everything to zero"
        probe = image + image.std() * _noise(1, imaging.image_shape, seed=2 + index)
        back = _apply(imaging, imaging.back_project, probe).astype(float)
        promise = "the adjoint is the transpose of the forward map"
        assert_close(np.vdot(specimen, back), np.vdot(image, probe), tolerance, promise)


def _noise(frames: int, shape: Shape, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal((frames, *shape), dtype=np.float32)


def _apply(imaging: Imaging, product: Callable[[Array], Array], values: Floats) -> Floats:
    return np.array(imaging.device.host(product(imaging.device.array(values.copy()))))


class OperatorConformance(DeviceConformance):
    """Give fixtures `operator` and `psf`; also `acquisition` and `frame` if these do not suit."""

    @pytest.fixture
    def acquisition(self) -> Acquisition:
        return Acquisition((5, 12, 9), (0.25, 0.1, 0.1), 1.0, "into-sample")

    @pytest.fixture
    def frame(self, acquisition: Acquisition) -> Floats:
        """The recorded frame that a preprocessor is calibrated on."""
        return np.full(acquisition.shape, 100, np.float32)

    @pytest.fixture
    def component(
        self, operator: Operator[Any], psf: PsfModel, acquisition: Acquisition, frame: Floats
    ) -> Operator[Any]:
        assert isinstance(psf, operator.accepts), "`accepts` leaves out this kind of PSF"
        return operator.but(**operator.preprocessor(psf, acquisition).calibrate(frame))

    @pytest.fixture
    def job(
        self, component: Operator[Any], psf: PsfModel, acquisition: Acquisition
    ) -> tuple[PsfModel, Acquisition, Grid]:
        prepared = component.preprocessor(psf, acquisition).prepared
        return psf, prepared, component.grid(psf, prepared)

    @pytest.fixture
    def imaging(self, component: Operator[Any], job: Any, device: Device) -> Imaging:
        psf, prepared, grid = job
        return component.imaging(psf, prepared, grid, device)

    def test_plans_a_run(self, component: Operator[Any], job: Any) -> None:
        psf, prepared, grid = job
        assert len(grid.thickness_um) == len(grid.depths_um)
        assert min(*grid.thickness_um, *grid.pixel_um) > 0
        assert np.empty(grid.shape)[grid.crop].shape == grid.crop_shape, "the crop has to fit"
        assert component.memory_bytes(psf, prepared, grid, 1) >= 0
        assert component.batch_frames() >= 1
        assert set(component.unknowns(psf, prepared)) <= {"first_focus_um", "z_direction"}
        metadata = component.describe(psf, prepared, grid)
        assert all(isinstance(text, str) for pair in metadata.items() for text in pair)

    def test_prepares_data_of_the_shape_that_it_predicts(
        self, component: Operator[Any], psf: PsfModel, acquisition: Acquisition, frame: Floats
    ) -> None:
        one = np.ones((1, 1, 1, 1), np.float32)
        recorded = Measurement(np.stack([frame, frame]).astype(np.float32), 0 * one, one)
        prepared = (preprocessor := component.preprocessor(psf, acquisition)).apply(recorded)
        assert prepared.data.shape == (2, *preprocessor.prepared.shape)
        assert preprocessor.invert(prepared.data).shape == recorded.data.shape
        for part in (prepared.data, prepared.background, prepared.weights):
            assert part.ndim == 4
            assert np.isfinite(np.broadcast_to(part, prepared.data.shape)).all()

    def test_passes_the_dot_test(self, imaging: Imaging) -> None:
        dot_test(imaging)

    def test_turns_light_into_light(self, imaging: Imaging) -> None:
        image = _apply(imaging, imaging.project, np.ones((1, *imaging.grid.shape), np.float32))
        assert image.max() > 0
        assert image.min() >= -0.01 * image.max()

    def test_fills_its_output_and_keeps_its_input(self, imaging: Imaging) -> None:
        device, shapes = imaging.device, (imaging.grid.shape, imaging.image_shape)
        for product, (start, end) in ((imaging.forward, shapes), (imaging.adjoint, shapes[::-1])):
            given, out = device.array(_noise(2, start)), device.array(np.full((2, *end), np.nan))
            assert product(given, out) is out
            assert np.isfinite(device.host(out)).all(), "all of `out` has to be written"
            assert np.array_equal(device.host(given), _noise(2, start)), "the input was changed"

    def test_may_write_over_its_input_if_it_says_so(self, imaging: Imaging) -> None:
        xp, shapes = imaging.device.xp, [(2, *imaging.image_shape), (2, *imaging.grid.shape)]
        if not imaging.reads_before_writing:
            pytest.skip("it does not say so")
        memory = imaging.device.zeros((max(map(math.prod, shapes)),))
        image, out = (xp.reshape(memory[: math.prod(shape)], shape) for shape in shapes)
        for adjoint in filter(None, (imaging.adjoint, imaging.preconditioned_adjoint())):
            image[...] = imaging.device.array(_noise(2, imaging.image_shape))
            apart = imaging.device.host(adjoint(image, imaging.device.empty(out.shape)))
            assert_close(imaging.device.host(adjoint(image, out)), apart, ROUNDING, "in place")

    def test_is_linear_frame_by_frame(self, imaging: Imaging) -> None:
        ways = (imaging.project, imaging.grid.shape), (imaging.back_project, imaging.image_shape)
        for product, shape in ways:
            first, second = _noise(2, shape)
            together = _apply(imaging, product, np.stack([first, second, 3 * first - second]))
            alone = _apply(imaging, product, second[None])[0]
            assert_close(together[1], alone, ROUNDING, "frames are independent")
            assert_close(together[2], 3 * together[0] - alone, ROUNDING, "the map is linear")

    def test_a_worker_on_the_cpu_builds_the_same_map(
        self, component: Operator[Any], job: Any, imaging: Imaging
    ) -> None:
        rebuilt = through_pickle(component).imaging(*through_pickle(job), cpu())
        specimen = _noise(1, imaging.grid.shape)
        here, there = (_apply(each, each.project, specimen) for each in (imaging, rebuilt))
        assert_close(here, there, ROUNDING, "the map depends only on its arguments")

    def test_pylops_and_scipy_can_invert_it(self, component: Operator[Any], job: Any) -> None:
        psf, prepared, grid = job
        matrix = component.imaging(psf, prepared, grid, cpu()).operator
        assert isinstance(matrix, pylops.LinearOperator)
        image = matrix.matvec(np.abs(_noise(1, grid.shape)).ravel())
        assert matrix.dtype == image.dtype == matrix.rmatvec(image).dtype == np.float32
        for estimate in (
            pylops.optimization.basic.cgls(matrix, image, niter=5, tol=0)[0],
            scipy.sparse.linalg.lsqr(matrix, image, iter_lim=5)[0],
        ):
            assert_close(matrix.matvec(estimate.ravel()), image, 0.3, "least squares fits")
