"""Finding K's blocks, for a slab of image planes at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, Grid, harmonic_orders
from refocal_operators.stack.harmonic import components, rms
from refocal_operators.stack.levels import Indices, Levels, is_tall
from refocal_operators.stack.radial import hankel

NEGLIGIBLE = 4e-5
"""The share of a specimen plane's mean power below which a component is left out."""
TAIL_PLANES = 64
"""In a tall stack, about the number of planes over which what is left out adds up."""
COARSE = 1 / 4
"""Below this share of the band, specimens have more power, and less is left out."""
SLAB_PLANES, TALL_SLAB_PLANES = 16, 32
FOCUS_PLANES = 4
"""How far the sharpest plane may lie from where the PSF's best focus puts it."""


@dataclass(frozen=True)
class Blur:
    """A PSF between a stack's planes and a grid's."""

    harmonics: Callable[[slice, Indices, Floats], Floats]
    """From image planes, specimen planes and radii to light, with the term's axis first."""
    terms: int
    sharpest: Indices
    """The specimen plane that is in focus in each image plane."""
    is_invariant: bool
    """Whether K is the same all along its diagonals, but for the free planes."""
    band_limit: float
    haze_um: float
    grid: Grid

    @cached_property
    def slabs(self) -> list[slice]:
        planes = len(self.sharpest)
        edges = np.linspace(0, planes, max(round(planes / SLAB_PLANES), 1) + 1).astype(int).tolist()
        if is_tall(self.grid):
            edges = [*range(0, planes, TALL_SLAB_PLANES), planes]
        return [slice(*ends) for ends in pairwise(edges)]

    def one_plane(self, plane: int, radii_um: Floats) -> Floats:
        """The mean over the azimuth of what an image plane gets from all but the farthest."""
        columns = np.arange(self.grid.shape[0])
        if is_tall(self.grid):
            columns = columns[np.abs(columns - self.sharpest[plane]) <= TAIL_PLANES]
        return np.asarray(self.harmonics(slice(plane, plane + 1), columns, radii_um)[0])


@dataclass(frozen=True)
class Surplus:
    """A slab's light at some successive knots of one level, less what coarser levels give."""

    level: int
    first: int
    light: Floats
    """With axes (term, row, knot, radius)."""
    least: float
    """The power below which a knot's column of K is left out."""


class Decomposition:
    """K at some frequencies, in runs that keep the same components and planes."""

    def __init__(
        self, blur: Blur, frequency: Floats, shares: Floats | Indices, runs: Sequence[slice]
    ) -> None:
        """`shares` says how much of the spectrum each frequency stands for."""
        self._blur, self._shares, self._runs = blur, shares / shares.sum(), runs
        self.levels = Levels(blur.grid)
        orders, band = harmonic_orders(blur.terms), blur.band_limit
        self._radii, transforms = hankel(orders[-1] + 1, band, blur.haze_um, frequency)
        self._transforms = transforms[orders] * rms(blur.terms)[:, None, None]
        self._worth = np.maximum(COARSE * band / np.maximum(frequency, 0.1 / blur.haze_um), 1) ** 2

    def distinct(self) -> Iterator[tuple[list[slice], Surplus]]:
        """Each surplus, and the slabs that it serves when it is moved along with them."""
        inner = self._blur.grid.crop[0]
        shared: dict[tuple[int, ...], tuple[list[slice], Surplus]] = {}
        for slab in self._blur.slabs:
            for surplus in self.surpluses(slab):
                first, shape = surplus.first, surplus.light.shape
                is_inside = inner.start <= first and first + shape[2] < inner.stop
                if self._blur.is_invariant and surplus.level == 0 and is_inside:
                    key = first - slab.start, *shape
                    shared.setdefault(key, ([], surplus))[0].append(slab)
                else:
                    yield [slab], surplus
        yield from shared.values()

    def surpluses(self, slab: slice) -> list[Surplus]:
        blur, rows = self._blur, slab.stop - slab.start

        def light(columns: Indices) -> Floats:
            return blur.harmonics(slab, columns, self._radii).astype(np.float32, copy=False)

        if not is_tall(blur.grid):
            whole = light(self.levels.knots[0])
            return [Surplus(0, 0, whole, self._negligible(whole[0]) / len(blur.sharpest))]
        middle = blur.one_plane(slab.start + rows // 2, self._radii)
        least = rows * self._negligible(middle) / TAIL_PLANES
        sharp = blur.sharpest[slab]
        in_focus = int(sharp.min()) - FOCUS_PLANES, int(sharp.max()) + FOCUS_PLANES
        found = self.levels.surpluses(light, in_focus, partial(self._matters, least))
        return [Surplus(*each, least) for each in found]

    def blocks(self, surplus: Surplus) -> Iterator[tuple[int, slice, Floats, Floats]]:
        """Each block's run, knots, matrices, and the terms of its components."""
        for number, run in enumerate(self._runs):
            by_term, least = self._by_term(surplus.light, run), surplus.least / self._worth[run]
            for columns, matrices, axes in components(by_term, least):
                knots = slice(surplus.first + columns.start, surplus.first + columns.stop)
                yield number, knots, matrices, axes

    def _by_term(self, light: Floats, run: slice) -> Floats:
        """K's harmonics, with axes (ring, term, row, column)."""
        terms, rows, columns, radii = light.shape
        flat = self._transforms[:, run] @ light.reshape(terms, -1, radii).mT
        return flat.swapaxes(0, 1).reshape(run.stop - run.start, terms, rows, columns)

    def _negligible(self, light: Floats) -> float:
        """The power that may be left out, given the light that is there."""
        power = _power(self._transforms[:1], self._shares, light[None]).sum()
        return NEGLIGIBLE * float(power) + float(np.finfo(np.float32).tiny)

    def _matters(self, least: float, light: Floats) -> NDArray[np.bool_]:
        return _power(self._transforms, self._shares * self._worth, light) > least


def _power(transforms: Floats, weights: Floats, light: Floats) -> Floats:
    """The sum of squares in each column of K, weighted over the frequencies."""
    gram = transforms.mT @ (weights.astype(np.float32)[:, None] * transforms)
    flat = light.reshape(len(light), -1, light.shape[-1])
    squares = np.einsum("tcr,tcr->c", flat @ gram, flat)
    return np.asarray(squares.reshape(light.shape[1:3]).sum(axis=0))
