"""The built-in operators."""

from collections.abc import Callable
from typing import Any

from refocal import Operator, Solver, hookimpl
from refocal_operators.light_field.operator import LightField
from refocal_operators.light_field.refocus import Refocus
from refocal_operators.snapshot.operator import Snapshot
from refocal_operators.stack.operators import Convolution, Strata

__all__ = ["Convolution", "LightField", "Refocus", "Snapshot", "Strata"]


@hookimpl
def refocal_operators() -> list[type[Operator[Any]]]:
    return [Strata, Convolution, LightField, Snapshot]


@hookimpl
def refocal_solvers() -> list[type[Solver]]:
    return [Refocus]


@hookimpl
def refocal_commands() -> list[Callable[..., None]]:
    from refocal_operators.light_field.command import calibrate

    return [calibrate]
