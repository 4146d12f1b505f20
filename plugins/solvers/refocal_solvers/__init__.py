"""The built-in solvers."""

from refocal import Solver, hookimpl
from refocal_solvers.em import DepthVariantEm, RichardsonLucy

__all__ = ["DepthVariantEm", "RichardsonLucy"]


@hookimpl
def refocal_solvers() -> list[type[Solver]]:
    return [DepthVariantEm, RichardsonLucy]
