"""K for a PSF that is not round: it is complex, and changes around each ring.

Each harmonic of the PSF gives a ring one real matrix, and a few principal components stand for them
all: K[k] = sum over q of weight_q(k) matrix_q. The weaker ones matter only near focus, so each
keeps only the specimen planes that it needs. A round PSF has one harmonic.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, Grid, harmonic_basis, harmonic_orders
from refocal_operators.stack.blocks import Complexes

NARROWER = 0.6
"""A component that needs less than this share of a stronger one's planes is applied apart."""


def components(by_term: Floats, least: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
    """Groups of principal components: their columns, their matrices and their terms.

    `by_term` has axes (ring, term, row, column). A column is left out where it has less than each
    ring's `least` power.
    """
    rings, terms = by_term.shape[:2]
    matrices = by_term
    axes: Floats = np.ones((rings, 1, 1), np.float32)
    if terms > 1:
        flat = by_term.reshape(rings, terms, -1)
        axes = np.linalg.eigh(flat @ flat.mT)[1].mT[:, ::-1].copy()
        matrices = (axes @ flat).reshape(by_term.shape)
    power = np.einsum("rqij,rqij->rqj", matrices, matrices) / least[:, None, None]
    # A component is kept wherever a weaker one is, so that their columns are nested.
    is_kept = np.logical_or.accumulate(power.mean(axis=0)[::-1] > 1)[::-1]
    kept = [np.flatnonzero(columns) for columns in is_kept if columns.any()]
    widths = np.array([columns[-1] + 1 - columns[0] for columns in kept])
    first = 0
    while first < len(kept):
        group = slice(first, int(np.sum(widths >= NARROWER * widths[first])))
        columns = slice(int(kept[first][0]), int(kept[first][-1]) + 1)
        yield (
            columns,
            matrices[:, group, :, columns].reshape(rings, -1, widths[first]),
            axes[:, group],
        )
        first = group.stop


def rms(terms: int) -> Floats:
    """Each harmonic's RMS around a ring."""
    return np.where(harmonic_orders(terms), 0.5**0.5, 1).astype(np.float32)


def waves(terms: int, order: NDArray[np.intp], grid: Grid) -> Complexes:
    """Each harmonic's factor at these frequencies, with an RMS of 1, as (ring, term, slot)."""
    (height, width), (dy, dx) = grid.plane_shape, grid.pixel_um
    row, column = np.divmod(order, width // 2 + 1)
    ky, kx = np.fft.fftfreq(height, dy)[row], np.fft.rfftfreq(width, dx)[column]
    basis = harmonic_basis(terms, np.arctan2(ky, kx))
    # The highest frequency along an axis has both signs. Their mean keeps the kernel real.
    on_y, on_x = 2 * row == height, 2 * column == width
    edge = on_y | on_x
    signs = product((1, 1 - 2 * on_y[edge]), (1, 1 - 2 * on_x[edge]))
    azimuths = np.array([np.arctan2(y * ky[edge], x * kx[edge]) for y, x in signs])
    basis[:, edge] = harmonic_basis(terms, azimuths).mean(axis=1)
    factors = (-1j) ** harmonic_orders(terms) / rms(terms)
    return np.asarray(basis.swapaxes(0, 1) * factors[:, None], np.complex64)
