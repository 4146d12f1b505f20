"""Turning array code that looks at a voxel's neighbours into C for one voxel.

A GPU spends its time on memory, so it is far quicker to work out a neighbour's intermediate values
again than to store them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from refocal.arrays.device import Array, Device, Stencil

Offset = tuple[int, ...]
AXES = "zyx"


def _operators(sign: str) -> tuple[Any, Any, Any]:
    """The plain, the reflected and the in-place form."""

    def plain(first: Term, second: Term | float) -> Term:
        return first.tracer.combined(f"{{0}} {sign} {{1}}", first, second)

    def reflected(second: Term, first: float) -> Term:
        return second.tracer.combined(f"{{0}} {sign} {{1}}", first, second)

    def in_place(first: Term, second: Term | float) -> Term:
        first.at = plain(first, second).at
        return first

    return plain, reflected, in_place


class Term:
    """A symbolic array. `at` names the C value of its element at an offset from the voxel."""

    def __init__(self, tracer: Tracer, expression: Callable[[Offset], str]) -> None:
        self.tracer = tracer
        self.at = cache(lambda offset: tracer.named(expression(offset)))

    __add__, __radd__, __iadd__ = _operators("+")
    __sub__, __rsub__, __isub__ = _operators("-")
    __mul__, __rmul__, __imul__ = _operators("*")
    __truediv__, __rtruediv__, __itruediv__ = _operators("/")

    def __neg__(self) -> Term:
        return self.tracer.combined("-{0}", self)

    def __setitem__(self, index: tuple[Any, ...], value: float) -> None:
        """Only the last face along an axis can be set."""
        axis, old = index.index(-1), self.at
        self.at = Term(self.tracer, lambda o: f"{_has_next(axis, o)} ? {old(o)} : {_c(value)}").at


class Tracer(Device):
    """A device of symbolic arrays, with arithmetic, `difference`, `sqrt` and `ones_like`."""

    def __init__(self) -> None:
        self.name, self.xp = "tracer", self
        self.tables: list[Any] = []
        """The arrays that the stencil made, each with one value for each plane."""
        self._names: dict[str, str] = {}

    def source(self, stencil: Stencil, numbers: int) -> str:
        """The body of a function that takes the stencil's value at one voxel from `out`.

        It uses `out`, `values` and `tables`, the voxel `z`, `y`, `x`, the shape `nz`, `ny`, `nx`
        and the numbers `number0` and so on.
        """

        def load(offset: Offset) -> str:
            z, y, x = (_held_inside(axis, offset) for axis in (1, 2, 3))
            return f"values[((long long){z} * ny + {y}) * nx + {x}]"

        given = [Term(self, f"number{k}".format) for k in range(numbers)]
        result = stencil(self, Term(self, load), *given).at((0, 0, 0))
        lines = [f"const float {name} = {value};" for value, name in self._names.items()]
        return "\n".join([*lines, f"out[((long long)z * ny + y) * nx + x] -= {result};"])

    def named(self, expression: str) -> str:
        return self._names.setdefault(expression, f"t{len(self._names)}")

    def combined(self, form: str, *parts: Term | float) -> Term:
        ats = [part.at if isinstance(part, Term) else _c(part).format for part in parts]
        return Term(self, lambda offset: form.format(*(at(offset) for at in ats)))

    def sqrt(self, values: Term) -> Term:
        return self.combined("sqrtf({0})", values)

    def ones_like(self, values: Term) -> Term:
        return self.combined("{0}", 1)

    def zeros(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        return self.combined("{0}", 0)

    def array(self, values: Any, dtype: str = "float32") -> Array:
        row = len(self.tables)
        self.tables.append(np.ravel(values))
        return Term(self, lambda offset: f"tables[{row} * nz + {_held_inside(1, offset)}]")

    def difference(self, values: Array, axis: int, backward: bool = False) -> Array:
        at = values.at

        def expression(offset: Offset) -> str:
            step = -1 if backward else 1
            beside = tuple(by + step * (k == axis) for k, by in enumerate(offset, 1))
            if backward:
                return f"{at(offset)} - ({_coordinate(axis, offset)} > 0 ? {at(beside)} : 0.0f)"
            return f"{_has_next(axis, offset)} ? {at(beside)} - {at(offset)} : 0.0f"

        return Term(self, expression)


def _c(number: float) -> str:
    return f"({float(number)!r}f)"


def _coordinate(axis: int, offset: Offset) -> str:
    return f"{AXES[axis - 1]} + {offset[axis - 1]}"


def _has_next(axis: int, offset: Offset) -> str:
    return f"{_coordinate(axis, offset)} < n{AXES[axis - 1]} - 1"


def _held_inside(axis: int, offset: Offset) -> str:
    """An index clamped to the volume. No difference ever selects a clamped value."""
    name, by = AXES[axis - 1], offset[axis - 1]
    return f"min({name} + {by}, n{name} - 1)" if by > 0 else f"max({name} + {by}, 0)"
