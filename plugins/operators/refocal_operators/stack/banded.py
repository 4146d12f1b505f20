"""The blur of a PSF that is not round, or of a tall stack: K is held only where it matters."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from refocal import Array, Device, Floats, Shape
from refocal_operators.stack.blocks import Block, BlockProduct
from refocal_operators.stack.equalise import equalised
from refocal_operators.stack.harmonic import waves
from refocal_operators.stack.levels import is_tall
from refocal_operators.stack.radial import RingImaging
from refocal_operators.stack.rings import Rings
from refocal_operators.stack.slabs import Blur, Decomposition

SQUARE_SAMPLES = 8
"""The number of a ring's frequencies over which K K' is averaged."""
FILTER_REACH = 16
"""How many planes beyond its slab a tall stack's filter takes in."""
FILTERED_SLABS = 8
"""The most slabs that get a filter of their own. The others take the nearest one's."""


class BandedImaging(RingImaging):
    def __init__(self, blur: Blur, image_shape: Shape, device: Device) -> None:
        grid, planes = blur.grid, image_shape[0]
        rings = Rings.of(grid, blur.band_limit, blur.haze_um)
        middle = partial(blur.one_plane, planes // 2)
        super().__init__(rings, middle, blur.band_limit, grid, image_shape, device)
        self._slabs = blur.slabs if is_tall(grid) else [slice(0, planes)]
        found = Decomposition(blur, rings.frequency, rings.slots, rings.runs)
        self._product = BlockProduct(device, rings, (planes, grid.shape[0]), found.levels)
        around = [
            waves(blur.terms, rings.of_run(run), grid) for run in rings.runs if blur.terms > 1
        ]
        for (slab, *others), surplus in found.distinct():
            for run, knots, matrices, axes in found.blocks(surplus):
                weights = (axes @ around[run]).swapaxes(0, 1)[:, None] if around else None
                block = Block(slab, surplus.level, knots, matrices, weights)
                self._product.add(run, block, [other.start - slab.start for other in others])

    def forward(self, specimen: Array, out: Array) -> Array:
        return self._mix(self._product.apply, specimen, out, to_image=True)

    def adjoint(self, image: Array, out: Array) -> Array:
        return self._mix(partial(self._product.apply, transpose=True), image, out)

    def preconditioned_adjoint(self) -> Callable[[Array, Array], Array] | None:
        if (lift := self._lift) is None:
            return None

        def gather(packed: Array) -> None:
            lift.apply(packed)
            self._product.apply(packed, transpose=True)

        return partial(self._mix, gather)

    def uniform_plane_images(self) -> Floats:
        ring, rows = int(self.rings.frequency.argmin()), slice(0, self.image_shape[0])
        return np.asarray(self._product.entries(ring, 1, rows)[0].real)

    @cached_property
    def _lift(self) -> BlockProduct | None:
        """The filter that evens out the mean of K K' around each ring, slab by slab."""
        rings, planes, slabs = self.rings, self.image_shape[0], self._slabs
        size = min(slabs[0].stop + 2 * FILTER_REACH, planes)
        starts = np.clip([slab.start - FILTER_REACH for slab in slabs], 0, planes - size).tolist()
        # Closer together toward the ends, where the coverslip may be.
        spread = (1 - np.cos(np.linspace(0, np.pi, FILTERED_SLABS))) / 2
        own = np.unique((spread * (len(slabs) - 1)).round().astype(int))

        def square(ring: int, start: int) -> Floats:
            rows = self._product.entries(ring, SQUARE_SAMPLES, slice(start, start + size))
            rows = rows[..., rows.any(axis=(0, 1))]
            return np.asarray(np.mean(rows @ rows.conj().mT, axis=0).real)

        filters = equalised(
            None,
            lambda knots: np.array([[square(ring, starts[n]) for n in own] for ring in knots]),
            rings.frequency,
            self._band_limit,
            self._sampled,
        )
        if filters is None:
            return None
        places: dict[tuple[int, int, int], list[int]] = {}
        for number, (slab, start) in enumerate(zip(slabs, starts, strict=True)):
            part = int(np.abs(own - number).argmin()), slab.start - start, slab.stop - start
            places.setdefault(part, []).append(start)
        lift = BlockProduct(self.device, rings, (planes, planes))
        for (nearest, first, stop), (start, *others) in places.items():
            where = slice(start + first, start + stop), 0, slice(start, start + size)
            for number, run in enumerate(rings.runs):
                block = Block(*where, filters[run, nearest, first:stop])
                lift.add(number, block, [other - start for other in others])
        return lift
