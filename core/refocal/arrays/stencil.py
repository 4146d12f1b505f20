"""Tracing array code into a graph of what it does at one voxel, for a compiler to fuse.

A node's form reads the same in C and in Python, given `where`, `real`, `sqrtf`, `logf` and `fabsf`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refocal.arrays.device import Array, Device, Stencil

Offset = tuple[int, ...]
AXES = "zyx"
HERE = (0, 0, 0)
C_WORDS = "#define where(test, a, b) ((test) ? (a) : (b))\n#define real(value) ((float)(value))"


@dataclass(frozen=True, eq=False)
class Node:
    """A value at each voxel. `form` has a field for each part, and for the voxel's z, y and x."""

    form: str
    parts: tuple[tuple[Node, Offset], ...] = ()
    """Other nodes, each with the offset at which it is read."""


class Listing:
    """Straight-line code for some nodes, in which nothing is computed twice.

    `load` gives the expression for a node that is read from memory, and None for any other.
    """

    def __init__(self, load: Callable[[Node, Offset], str | None]) -> None:
        self._load = load
        self._names: dict[str, str] = {}
        self._known: dict[tuple[Node, Offset], str] = {}

    def name(self, node: Node, offset: Offset = HERE) -> str:
        if (node, offset) not in self._known:
            value = self._load(node, offset) or self.expression(node, offset)
            self._known[node, offset] = self._names.setdefault(value, f"t{len(self._names)}")
        return self._known[node, offset]

    def expression(self, node: Node, offset: Offset = HERE) -> str:
        parts = [self.name(part, moved(offset, by)) for part, by in node.parts]
        place = {axis: f"({axis} + {by})" for axis, by in zip(AXES, offset, strict=True)}
        return node.form.format(*parts, **place)

    @property
    def assignments(self) -> list[str]:
        return [f"{name} = {value}" for value, name in self._names.items()]


def moved(offset: Offset, by: Offset) -> Offset:
    return tuple(one + other for one, other in zip(offset, by, strict=True))


def _operators(sign: str) -> tuple[Any, Any, Any]:
    """The plain, the reflected and the in-place form."""

    def plain(first: Term, second: Term | float) -> Term:
        return _combined(f"{{0}} {sign} {{1}}", first, second)

    def in_place(first: Term, second: Term | float) -> Term:
        first.node = plain(first, second).node
        return first

    return plain, lambda second, first: plain(first, second), in_place


def _comparison(sign: str) -> Any:
    return lambda first, second: _combined(f"real({{0}} {sign} {{1}})", first, second)


class Term:
    """A symbolic array. Comparisons give 0 or 1."""

    def __init__(self, node: Node) -> None:
        self.node = node

    __add__, __radd__, __iadd__ = _operators("+")
    __sub__, __rsub__, __isub__ = _operators("-")
    __mul__, __rmul__, __imul__ = _operators("*")
    __truediv__, __rtruediv__, __itruediv__ = _operators("/")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])

    def __neg__(self) -> Term:
        return _combined("-{0}", self)

    def __setitem__(self, index: tuple[Any, ...], value: float) -> None:
        """Only the last face along an axis can be set."""
        self.node = _combined(
            f"where({_has_next(index.index(-1))}, {{0}}, {{1}})", self, value
        ).node


def _combined(form: str, *parts: Term | float) -> Term:
    nodes = (
        part.node if isinstance(part, Term) else Node(f"real({float(part)!r})") for part in parts
    )
    return Term(Node(form, tuple((node, HERE) for node in nodes)))


def _function(form: str) -> Any:
    return staticmethod(lambda *parts: _combined(form, *parts))


def _has_next(axis: int) -> str:
    return f"{{{AXES[axis - 1]}}} < n{AXES[axis - 1]} - 1"


class Tracer(Device):
    """A device of symbolic arrays, with arithmetic, `difference` and the functions below."""

    sqrt, log, abs = map(_function, ["sqrtf({0})", "logf({0})", "fabsf({0})"])
    maximum = _function("where({0} < {1}, {1}, {0})")
    minimum = _function("where({0} > {1}, {1}, {0})")
    ones_like = _function("real(1)")
    float32 = np.float32

    def __init__(self) -> None:
        self.name, self.xp = "tracer", self
        self.values = Node("values")
        """A stencil's input."""
        self.tables: list[Any] = []
        """The arrays that the stencil made, each with one value for each plane."""
        self.table_rows: dict[Node, int] = {}

    def trace(self, stencil: Stencil, numbers: int) -> Node:
        """A stencil's result, in terms of `values`, the tables, and `number0` and so on."""
        given = [Term(Node(f"number{k}")) for k in range(numbers)]
        result: Term = stencil(self, Term(self.values), *given)
        return result.node

    def source(self, stencil: Stencil, numbers: int) -> str:
        """The body of a C function that takes the stencil's value at one voxel from `out`.

        It uses `out`, `values`, `tables`, the voxel `z`, `y`, `x` and the shape `nz`, `ny`, `nx`.
        A GPU spends its time on memory, so a neighbour's values are worked out again, not stored.
        """

        def load(node: Node, offset: Offset) -> str | None:
            z, y, x = (held_inside(axis, offset) for axis in (1, 2, 3))
            if node is self.values:
                return f"values[((long long){z} * ny + {y}) * nx + {x}]"
            return (
                f"tables[{self.table_rows[node]} * nz + {z}]" if node in self.table_rows else None
            )

        listing = Listing(load)
        result = listing.name(self.trace(stencil, numbers))
        lines = [f"const float {line};" for line in listing.assignments]
        return "\n".join(
            ["", C_WORDS, *lines, f"out[((long long)z * ny + y) * nx + x] -= {result};"]
        )

    def clip(self, values: Term, least: Term | float, most: Term | float) -> Array:
        return self.minimum(self.maximum(values, least), most)

    def sign(self, values: Term) -> Array:
        return (values > 0) - (values < 0)

    def astype(self, values: Term, dtype: Any) -> Term:
        return values

    def zeros(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        return _combined("{0}", 0)

    def array(self, values: Any, dtype: str = "float32") -> Array:
        node = Node("table")
        self.table_rows[node] = len(self.tables)
        self.tables.append(np.ravel(values))
        return Term(node)

    def difference(self, values: Array, axis: int, backward: bool = False) -> Array:
        beside = tuple((-1 if backward else 1) * (k == axis) for k in (1, 2, 3))
        form = f"where({_has_next(axis)}, {{1}} - {{0}}, real(0))"
        if backward:
            form = f"{{0}} - where({{{AXES[axis - 1]}}} > 0, {{1}}, real(0))"
        return Term(Node(form, ((values.node, HERE), (values.node, beside))))


def held_inside(axis: int, offset: Offset) -> str:
    """An index clamped to the volume. No difference ever selects a clamped value."""
    name, by = AXES[axis - 1], offset[axis - 1]
    return f"min({name} + {by}, n{name} - 1)" if by > 0 else f"max({name} + {by}, 0)"
