"""Conformance suites for plugins. They need pytest.

A test class inherits one, and gives the component as a fixture:

    class TestMySolver(SolverConformance):
        @pytest.fixture
        def solver(self):
            return MySolver()
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("common", "operator", "prior", "psf", "solver"))
)

from refocal.testing.operator import OperatorConformance, dot_test  # noqa: E402
from refocal.testing.prior import PriorConformance  # noqa: E402
from refocal.testing.psf import (  # noqa: E402
    LightFieldPsfConformance,
    PsfConformance,
    RadialPsfConformance,
    SampledPsfConformance,
    SnapshotPsfConformance,
)
from refocal.testing.solver import SolverConformance  # noqa: E402

__all__ = [
    "LightFieldPsfConformance",
    "OperatorConformance",
    "PriorConformance",
    "PsfConformance",
    "RadialPsfConformance",
    "SampledPsfConformance",
    "SnapshotPsfConformance",
    "SolverConformance",
    "dot_test",
]
