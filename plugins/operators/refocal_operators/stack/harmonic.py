"""The blur of a PSF that is not round: K is complex, and changes around each ring.

Each harmonic of the PSF gives a ring one real matrix, and a few principal components stand for them
all: K[k] = sum over q of weight_q(k) matrix_q. The weaker ones matter only near focus, so they are
found for a slab of image planes at a time, and keep only the specimen planes that they need.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from refocal import (
    Array,
    Device,
    Floats,
    FrequencyProduct,
    Grid,
    Shape,
    harmonic_basis,
    harmonic_orders,
)
from refocal_operators.stack.equalise import equalised
from refocal_operators.stack.radial import RINGS_PER_CYCLE, RingImaging, hankel
from refocal_operators.stack.rings import Rings

Complexes = NDArray[np.complexfloating]
Harmonics = Callable[[slice, Floats], Floats]
"""From some image planes, and radii, to light as (term, image plane, specimen plane, radius)."""

NEGLIGIBLE = 4e-5
"""The share of a specimen plane's mean power below which a component is left out."""
COARSE = 1 / 4
"""Below this share of the band, specimens have more power, and less is left out."""
WIDEST_RINGS = 3
"""How many times wider than a round PSF's the rings get, where far haze has little detail left."""
SLAB_PLANES = 16
RUN_RINGS = 24
"""How many rings of one size keep the same components and planes, so that they batch."""
NARROWER = 0.6
"""A component that needs less than this share of a stronger one's planes is applied apart."""
SQUARE_SAMPLES = 8
"""The number of a ring's frequencies over which K K' is averaged."""


@dataclass(frozen=True)
class _Block:
    """Some components of K, between some of the planes, for a batch of rings."""

    image_planes: slice
    specimen_planes: slice
    matrices: Array
    """With axes (ring, component x image plane, specimen plane)."""
    weights: Array
    """With axes (component, 1, ring, slot)."""


class HarmonicImaging(RingImaging):
    def __init__(
        self,
        harmonics: Harmonics,
        band_limit: float,
        haze_um: float,
        grid: Grid,
        image_shape: Shape,
        device: Device,
    ) -> None:
        thinnest = 1 / (RINGS_PER_CYCLE * haze_um)
        rings = Rings.of(grid, band_limit, thinnest, WIDEST_RINGS * thinnest)
        planes = image_shape[0]
        edges = np.linspace(0, planes, max(round(planes / SLAB_PLANES), 1) + 1).astype(int)
        slabs = [slice(*ends) for ends in pairwise(edges.tolist())]
        middle = slice(planes // 2, planes // 2 + 1)

        def mean(radii_um: Floats) -> Floats:
            return np.asarray(harmonics(middle, radii_um)[0])

        super().__init__(rings, mean, band_limit, grid, image_shape, device)
        orders = harmonic_orders(len(harmonics(middle, np.zeros(1))))
        radii, transforms = hankel(orders[-1] + 1, band_limit, haze_um, rings.frequency)
        transforms = transforms[orders] * _rms(len(orders))[:, None, None]
        worth = np.maximum(COARSE * band_limit / np.maximum(rings.frequency, thinnest), 1) ** 2
        self._firsts = firsts = [0, *np.cumsum(rings.slots).tolist()]
        self._batches: list[tuple[slice, list[_Block]]] = []
        """Slots, and the blocks that act on them."""
        runs = []
        for run in _runs(rings):
            order = rings.order[firsts[run.start] : firsts[run.stop]]
            waves = _waves(len(orders), order.reshape(run.stop - run.start, -1), grid)
            values = 2 * waves.shape[2] * max(grid.shape[0], 4 * SLAB_PLANES)
            batches: list[tuple[slice, list[_Block]]] = [
                (span, []) for span in device.spans(len(waves), values)
            ]
            runs.append((run, waves, batches))
            self._batches += [
                (slice(firsts[run.start + span.start], firsts[run.start + span.stop]), blocks)
                for span, blocks in batches
            ]
        for slab in slabs:
            light = harmonics(slab, radii).astype(np.float32, copy=False)
            rows, light = light.shape[1], light.reshape(len(light), -1, len(radii)).mT
            power = np.average(np.sum((transforms[0] @ light[0]) ** 2, axis=1), weights=rings.slots)
            least = NEGLIGIBLE * power / planes / worth
            for run, waves, batches in runs:
                by_term = (transforms[:, run] @ light).swapaxes(0, 1)
                for columns, matrices, axes in _components(by_term, rows, least[run]):
                    weights = (axes @ waves).swapaxes(0, 1)[:, None]
                    for span, blocks in batches:
                        own = device.array(weights[:, :, span].copy(), "complex64")
                        blocks.append(
                            _Block(slab, columns, device.array(matrices[span].copy()), own)
                        )

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._mix(partial(self._multiply, self._blur, self.image_shape[0]), specimen, out)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._mix(partial(self._multiply, self._gather, self.grid.shape[0]), image, out)

    def preconditioned_adjoint(self) -> Callable[[Array, Array], Array] | None:
        if (lift := self._lift) is None:
            return None

        def gather(packed: Array) -> None:
            lift.apply(packed)
            self._multiply(self._gather, self.grid.shape[0], packed)

        return partial(self._mix, gather)

    def uniform_plane_images(self) -> Floats:
        return np.asarray(self._matrices(int(self.rings.frequency.argmin()), 1)[0].real)

    @cached_property
    def _lift(self) -> FrequencyProduct | None:
        """The filter that evens out the mean of K K' around each ring."""

        def square(ring: int) -> Floats:
            matrices = self._matrices(ring, SQUARE_SAMPLES)
            return np.asarray(np.mean(matrices @ matrices.conj().mT, axis=0).real)

        rings, planes = self.rings, self.image_shape[0]
        filters = equalised(
            np.broadcast_to(np.eye(planes, dtype=np.float32), (len(rings.slots), planes, planes)),
            lambda knots: np.array([square(knot) for knot in knots]),
            rings.frequency,
            self._band_limit,
            self._sampled,
        )
        return None if filters is None else FrequencyProduct(self.device, rings.blocks(filters))

    def _matrices(self, ring: int, most: int) -> Complexes:
        """K at a ring's first few frequencies."""
        first, host = self._firsts[ring], self.device.host
        count = int(self.rings.is_used[first : self._firsts[ring + 1]][:most].sum())
        matrices = np.zeros((count, self.image_shape[0], self.grid.shape[0]), np.complex64)
        slots, blocks = next(batch for batch in self._batches if first < batch[0].stop)
        index = (first - slots.start) // int(self.rings.slots[ring])
        for block in blocks:
            weights = host(block.weights[:, 0, index, :count])
            parts = host(block.matrices[index, ...])
            parts = parts.reshape(len(weights), -1, parts.shape[1])
            matrices[:, block.image_planes, block.specimen_planes] += np.tensordot(
                weights.T, parts, 1
            )
        return matrices

    def _multiply(
        self, add: Callable[[_Block, Array, Array], None], planes: int, packed: Array
    ) -> None:
        """Replaces the first `planes` of the packed spectra with the blocks' summed products."""

        def multiply(batch: tuple[slice, list[_Block]]) -> None:
            slots, blocks = batch
            values = slice(2 * slots.start, 2 * slots.stop)
            for frame in range(packed.shape[0]):
                total = self.device.zeros((planes, values.stop - values.start))
                for block in blocks:
                    add(block, packed[frame, :, values], total)
                packed[frame, :planes, values] = total

        self.device.each(multiply, self._batches)

    def _blur(self, block: _Block, spectra: Array, total: Array) -> None:
        device, xp = self.device, self.device.xp
        count, _, rings, slots = block.weights.shape
        columns = xp.reshape(spectra[block.specimen_planes, :], (-1, rings, 2 * slots))
        parts = device.grouped_product(block.matrices, columns)
        parts = device.as_complex(xp.reshape(parts, (count, -1, rings, 2 * slots)))
        parts *= block.weights
        parts = xp.reshape(device.as_pairs(parts), (count, -1, total.shape[1]))
        total[block.image_planes, :] += xp.sum(parts, axis=0) if count > 1 else parts[0, ...]

    def _gather(self, block: _Block, spectra: Array, total: Array) -> None:
        device, xp = self.device, self.device.xp
        _, _, rings, slots = block.weights.shape
        rows = device.as_complex(xp.reshape(spectra[block.image_planes, :], (-1, rings, 2 * slots)))
        parts = xp.reshape(device.as_pairs(rows * xp.conj(block.weights)), (-1, rings, 2 * slots))
        mixed = device.grouped_product(xp.permute_dims(block.matrices, (0, 2, 1)), parts)
        total[block.specimen_planes, :] += xp.reshape(mixed, (-1, total.shape[1]))


def harmonic_values(terms: int, rings: float, slots: float, rows: int, columns: int) -> float:
    """About how many numbers the blocks and the filter hold, where round rings would be so many."""
    components = 0.3 * terms
    kept = min(columns, math.sqrt(5 * SLAB_PLANES * columns))
    matrices = rings / 2 * rows * (components * kept + rows)
    return matrices + 2 * slots * components * max(rows / SLAB_PLANES, 1)


def _runs(rings: Rings) -> Iterator[slice]:
    """Neighbouring rings of one size."""
    _, starts = np.unique(rings.slots, return_index=True)
    for start, stop in pairwise([*starts, len(rings.slots)]):
        edges = np.linspace(start, stop, math.ceil((stop - start) / RUN_RINGS) + 1).astype(int)
        yield from (slice(*ends) for ends in pairwise(edges.tolist()))


def _components(
    by_term: Floats, rows: int, least: Floats
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Groups of principal components: their specimen planes, their matrices and their terms.

    `by_term` has axes (ring, term, image plane x specimen plane). A specimen plane is left out
    where it has less than each ring's `least` power.
    """
    rings, terms, _ = by_term.shape
    axes = np.linalg.eigh(by_term @ by_term.mT)[1].mT[:, ::-1].copy()
    matrices = (axes @ by_term).reshape(rings, terms, rows, -1)
    power = np.einsum("rqij,rqij->rqj", matrices, matrices) / least[:, None, None]
    # A component is kept wherever a weaker one is, so that their planes are nested.
    is_kept = np.logical_or.accumulate(power.mean(axis=0)[::-1] > 1)[::-1]
    kept = [np.flatnonzero(planes) for planes in is_kept if planes.any()]
    widths = np.array([planes[-1] + 1 - planes[0] for planes in kept])
    first = 0
    while first < len(kept):
        group = slice(first, int(np.sum(widths >= NARROWER * widths[first])))
        planes = slice(int(kept[first][0]), int(kept[first][-1]) + 1)
        yield (
            planes,
            matrices[:, group, :, planes].reshape(rings, -1, widths[first]),
            axes[:, group],
        )
        first = group.stop


def _rms(terms: int) -> Floats:
    """Each harmonic's RMS around a ring."""
    return np.where(harmonic_orders(terms), 0.5**0.5, 1).astype(np.float32)


def _waves(terms: int, order: NDArray[np.intp], grid: Grid) -> Complexes:
    """Each harmonic's factor at these frequencies, with an RMS of 1, as (ring, term, slot)."""
    (height, width), (dy, dx) = grid.plane_shape, grid.pixel_um
    row, column = np.divmod(order, width // 2 + 1)
    ky, kx = np.fft.fftfreq(height, dy)[row], np.fft.rfftfreq(width, dx)[column]
    waves = harmonic_basis(terms, np.arctan2(ky, kx))
    # The highest frequency along an axis has both signs. Their mean keeps the kernel real.
    on_y, on_x = 2 * row == height, 2 * column == width
    edge = on_y | on_x
    signs = product((1, 1 - 2 * on_y[edge]), (1, 1 - 2 * on_x[edge]))
    azimuths = np.array([np.arctan2(y * ky[edge], x * kx[edge]) for y, x in signs])
    waves[:, edge] = harmonic_basis(terms, azimuths).mean(axis=1)
    factors = (-1j) ** harmonic_orders(terms) / _rms(terms)
    return np.asarray(waves.swapaxes(0, 1) * factors[:, None], np.complex64)
