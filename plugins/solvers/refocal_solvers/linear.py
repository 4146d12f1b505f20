"""Linear baselines to compare with. They know nothing of photons, and may go below 0."""

from collections.abc import Iterator

from pydantic import Field

from refocal import Array, Problem, Solver, Step

LEAST_GRADIENT = 1e-14
"""The squared gradient, relative to the first, below which CGLS would step on rounding errors."""


class LeastSquares(Solver):
    """Least squares with Tikhonov's regularisation, by PyLops' conjugate gradients (CGLS)."""

    name = "least-squares"
    volumes = 7
    images = 7

    damping: float = Field(
        1e-4,
        ge=0,
        le=1e3,
        description="Detail that the optics pass more weakly than this, relative to the "
        "strongest, is suppressed.",
    )

    def steps(self, problem: Problem) -> Iterator[Step]:
        strongest = _eigenvalue_bound(problem) ** 0.5
        frames = [self._frame(problem, frame, strongest) for frame in range(problem.frames)]
        for estimates in zip(*frames, strict=True):
            yield Step(problem.device.xp.stack(estimates))

    def _frame(self, problem: Problem, frame: int, strongest: float) -> Iterator[Array]:
        from pylops import Diagonal
        from pylops.optimization.cls_basic import CGLS

        device, xp = problem.device, problem.device.xp

        def vector(array: Array, shape: tuple[int, ...] = problem.data.shape) -> Array:
            flat = xp.reshape(xp.broadcast_to(array, shape)[frame, ...], (-1,))
            return flat if hasattr(flat, "dot") else device.host(flat)  # NumPy or CuPy, only.

        # Map and data are scaled to about 1, or their squares could leave float32's range.
        level, root = float(problem.mean_count[frame, 0, 0, 0]), vector(xp.sqrt(problem.weights))
        cgls = CGLS(Diagonal(root / strongest, dtype="float32") @ problem.operator)
        signal = root * (vector(problem.data) - vector(problem.background)) / level
        start = None
        if problem.initial is not None:
            start = vector(problem.initial, problem.initial.shape) * (strongest / level)
        # PyLops' first gradient takes `damp` as it is, and all later ones its square.
        estimate = cgls.setup(signal, start, damp=self.damping**2)
        cgls.damp = self.damping**2
        least = LEAST_GRADIENT * cgls.kold
        while True:
            if cgls.kold > least:
                estimate = cgls.step(estimate)
            yield xp.reshape(device.array(estimate * (level / strongest)), problem.grid.shape)


class BackProjection(Solver):
    """The adjoint of the data, in one step, scaled to about the specimen's level."""

    name = "back-projection"
    converges = True
    volumes = 2

    def steps(self, problem: Problem) -> Iterator[Step]:
        signal = problem.weights * (problem.data - problem.background) / _eigenvalue_bound(problem)
        yield Step(problem.imaging.back_project(signal))


def _eigenvalue_bound(problem: Problem) -> float:
    """A bound on the eigenvalues of A'A: the largest value of A'A applied to ones."""
    imaging, xp = problem.imaging, problem.device.xp
    image = imaging.project(xp.ones((1, *problem.grid.shape), dtype=xp.float32))
    return float(xp.max(imaging.back_project(image))) or 1.0
