"""The built-in solvers and priors."""

from refocal import Prior, Solver, hookimpl
from refocal_solvers.em import DepthVariantEm, RichardsonLucy
from refocal_solvers.linear import BackProjection, LeastSquares
from refocal_solvers.map import MaximumAPosteriori
from refocal_solvers.priors import (
    AdaptiveRoughness,
    GoodsRoughness,
    Hessian,
    Sparsity,
    TotalVariation,
)

__all__ = [
    "AdaptiveRoughness",
    "BackProjection",
    "DepthVariantEm",
    "GoodsRoughness",
    "Hessian",
    "LeastSquares",
    "MaximumAPosteriori",
    "RichardsonLucy",
    "Sparsity",
    "TotalVariation",
]


@hookimpl
def refocal_solvers() -> list[type[Solver]]:
    return [DepthVariantEm, RichardsonLucy, MaximumAPosteriori, LeastSquares, BackProjection]


@hookimpl
def refocal_priors() -> list[type[Prior]]:
    return [AdaptiveRoughness, GoodsRoughness, TotalVariation, Hessian, Sparsity]
