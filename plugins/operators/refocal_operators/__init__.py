"""The built-in operators."""

from typing import Any

from refocal import Operator, hookimpl
from refocal_operators.stack.operators import Convolution, Strata

__all__ = ["Convolution", "Strata"]


@hookimpl
def refocal_operators() -> list[type[Operator[Any]]]:
    return [Strata, Convolution]
