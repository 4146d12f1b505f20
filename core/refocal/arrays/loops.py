"""Traced kernels and stencils as Python loops that a compiler can vectorise along x."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from textwrap import indent

from refocal.arrays.device import ElementwiseKernel
from refocal.arrays.stencil import HERE, Listing, Node, Offset, Term, Tracer, held_inside, moved

SLOW_FORMS = "sqrtf(", "logf(", "{0} / {1}"

# Both go through the packed values in order, as only the spectra are in the cache.
PACK = """def run(spectra, order, gains, out):
    for n in range(len(out)):
        spectrum, pairs = spectra[n], out[n]
        for slot in range(len(order)):
            value, gain = spectrum[order[slot]], gains[2 * slot]
            pairs[2 * slot], pairs[2 * slot + 1] = gain * value.real, gain * value.imag
"""
UNPACK = """def run(packed, order, gains, out):
    for n in range(len(out)):
        spectrum, pairs = out[n], packed[n]
        for at in range(len(spectrum)):
            spectrum[at] = 0
        for slot in range(len(order)):
            if gains[2 * slot] != 0:
                spectrum[order[slot]] = complex(pairs[2 * slot], pairs[2 * slot + 1])
"""
TAKE = """def run(values, indices, out):
    for at in range(len(out)):
        out[at] = values[indices[at]]
"""


def kernel_loop(
    kernel: ElementwiseKernel,
    varies_along_x: Sequence[bool],
    inputs: Sequence[int],
    outputs: Sequence[int],
    accumulates: bool,
) -> str:
    """`run(z0, z1, y0, y1, nx, *arrays)`, which returns the sums of the results left over.

    The arrays have axes (z, y, x). `inputs` and `outputs` are their indices: an array that is both
    is passed once, or the compiler would find an overlap and not vectorise.
    """
    arrays = [f"a{k}" for k in range(len(varies_along_x))]
    rows, leaves = [], []
    for a, varies in zip(arrays, varies_along_x, strict=True):
        rows.append(f"z{a}, y{a} = z * ({a}.shape[0] > 1), y * ({a}.shape[1] > 1)")
        if not varies:
            rows.append(f"one{a} = {a}[z{a}, y{a}, 0]")
        leaves.append(Node(f"{a}[z{a}, y{a}, x]" if varies else f"one{a}"))
    listing = Listing(lambda node, offset: None)
    results = [
        listing.name(term.node) for term in kernel(Tracer(), *(Term(leaves[k]) for k in inputs))
    ]
    sign, sums = "+=" if accumulates else "=", range(len(results) - len(outputs))
    stores = [
        f"{leaves[k].form} {sign} {result}" for k, result in zip(outputs, results, strict=False)
    ]
    additions = [f"part{k} += {results[len(outputs) + k]}" for k in sums]
    one_row = [
        *rows,
        *(f"part{k} = real(0)" for k in sums),
        _block("for x in range(nx)", [*listing.assignments, *stores, *additions]),
        *(f"sum{k} += part{k}" for k in sums),
    ]
    outer, inner = "for z in range(z0, z1)", "for y in range(y0, y1)"
    if accumulates:  # The rows that it adds to then stay in the cache.
        outer, inner = inner, outer
    body = [
        *(f"sum{k} = 0.0" for k in sums),
        _block(outer, [_block(inner, one_row)]),
        "return (" + "".join(f"sum{k}, " for k in sums) + ")",
    ]
    return _block(f"def run(z0, z1, y0, y1, nx, {', '.join(arrays)})", body)


def stencil_loop(tracer: Tracer, result: Node, numbers: int) -> tuple[str, list[list[int]]]:
    """`run(y0, y1, out, values, tables, *kept, *numbers)` takes a stencil from rows of `out`.

    What is slow to compute, and wanted by neighbours, is kept for the last few planes. These stages
    run ahead of the result. Each has a buffer: one plane of those rows, plus a rim along z, y and
    x, which is returned too. Rims may hold stale values, which no difference selects.
    """
    stages = _stages(tracer, result)
    wanted: dict[Node, set[Offset]] = defaultdict(set, {result: {HERE}})
    for stage in reversed(stages):
        for node, offset in _reads(stage, stages):
            wanted[node] |= {moved(offset, by) for by in wanted[stage]}
    low = {node: [*map(min, zip(*wanted[node], strict=True))] for node in stages}
    high = {node: [*map(max, zip(*wanted[node], strict=True))] for node in stages}
    size = {node: [b - a for a, b in zip(low[node], high[node], strict=True)] for node in stages}

    def kept(node: Node, offset: Offset) -> str:
        y, x = (offset[axis] - low[node][axis] for axis in (1, 2))
        z = f"(z + {offset[0]}) % {size[node][0] + 1}"
        return f"kept{stages.index(node)}[{z}, y - y0 + {y}, x + {x}]"

    def one_plane(stage: Node) -> str:
        hoisted: dict[str, str] = {}

        def load(node: Node, offset: Offset) -> str | None:
            if node in tracer.table_rows:
                value = f"tables[{tracer.table_rows[node]}, {held_inside(1, offset)}]"
                return hoisted.setdefault(value, f"table{len(hoisted)}")
            if node in stages:
                return kept(node, offset)
            return "values[z, y, x]" if node is tracer.values else None

        listing = Listing(load)
        value = "values[z, y, x]" if stage is tracer.values else listing.expression(stage)
        store = "out[z, y, x] -=" if stage is result else f"{kept(stage, HERE)} ="
        one_row = [
            *(f"{name} = {value}" for value, name in hoisted.items()),
            _block("for x in range(nx)", [*listing.assignments, f"{store} {value}"]),
        ]
        rows = f"for y in range(max(y0 + {low[stage][1]}, 0), min(y1 + {high[stage][1]}, ny))"
        return f"z = front + {high[stage][0]}\n" + _block("if 0 <= z < nz", [_block(rows, one_row)])

    planes = f"for front in range({-max(each[0] for each in high.values())}, nz)"
    body = ["nz, ny, nx = values.shape", _block(planes, map(one_plane, stages))]
    given = [*(f"kept{k}" for k in range(len(stages) - 1)), *(f"number{k}" for k in range(numbers))]
    heading = f"def run(y0, y1, out, values, tables, {', '.join(given)})"
    return _block(heading, body), [size[node] for node in stages[:-1]]


def _stages(tracer: Tracer, result: Node) -> list[Node]:
    """The nodes that are kept, each before those that read it, and then the result."""
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in order:
            for part, _ in node.parts:
                visit(part)
            order[node] = None

    visit(result)
    wanted: dict[Node, set[Offset]] = defaultdict(set, {result: {HERE}})
    stages = [result]
    for node in reversed(order):
        is_slow = node is tracer.values or node.form.startswith(SLOW_FORMS)
        if is_slow and wanted[node] != {HERE}:
            stages.insert(0, node)
            wanted[node] = {HERE}
        for part, by in node.parts:
            wanted[part] |= {moved(offset, by) for offset in wanted[node]}
    return stages


def _reads(stage: Node, stages: Sequence[Node]) -> set[tuple[Node, Offset]]:
    """The other stages that a stage reads, and where."""
    found = set()

    def load(node: Node, offset: Offset) -> str | None:
        if node not in stages:
            return None
        found.add((node, offset))
        return "kept"

    Listing(load).expression(stage)
    return found


def _block(heading: str, lines: Iterable[str]) -> str:
    return f"{heading}:\n" + indent("\n".join(lines), "    ")
