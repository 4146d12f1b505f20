"""Fourier series in the azimuth, which runs from +x (columns) toward +y (rows).

Along their axis the terms are 1, cos a, sin a, cos 2a, sin 2a, ..., so there is an odd number.
"""

import numpy as np
from numpy.typing import NDArray

from refocal.model.geometry import Floats


def harmonic_orders(terms: int) -> NDArray[np.intp]:
    """Each term's order: 0, 1, 1, 2, 2, ..."""
    return (np.arange(terms) + 1) // 2


def harmonic_basis(terms: int, azimuth: Floats) -> Floats:
    """Each term at these azimuths, with axes (term, *azimuth.shape)."""
    phase = np.multiply.outer(harmonic_orders(terms), azimuth)
    phase[2::2] -= np.pi / 2
    return np.asarray(np.cos(phase))


def harmonic_transform(terms: int, samples: int) -> tuple[Floats, Floats]:
    """The matrices from terms to evenly spaced azimuths, and back."""
    basis = harmonic_basis(terms, np.arange(samples) * 2 * np.pi / samples).astype(np.float32)
    return basis.T, basis / np.sum(basis**2, axis=1, keepdims=True)


def harmonic_product(one: Floats, other: Floats) -> Floats:
    """The product of two series along their first axes, with as many terms as the longer has."""
    if min(len(one), len(other)) == 1:
        return one * other
    terms = max(len(one), len(other))
    forth, back = harmonic_transform(terms, 3 * (terms // 2) + 1)  # Nothing folds onto the terms.
    product = np.empty((terms, *one.shape[1:]), np.float32)
    for plane in range(one.shape[1]):
        a, b = (np.tensordot(forth[:, : len(each)], each[:, plane], 1) for each in (one, other))
        product[:, plane] = np.tensordot(back, a * b, 1)
    return product


def bessel_table(orders: int, x: Floats) -> Floats:
    """J_0(x), J_1(x), ..., with axes (order, *x.shape), for x >= 0."""
    from scipy.special import j0, j1, jv

    table = np.empty((orders, *x.shape))
    for order in range(orders):
        if order < 2:
            table[order] = (j0, j1)[order](x)
            continue
        # The recurrence is far quicker than `jv`, but loses its digits below the order.
        is_low = x < 0.75 * order
        table[order] = 2 * (order - 1) / np.maximum(x, 0.5) * table[order - 1] - table[order - 2]
        table[order][is_low] = jv(order, x[is_low])
    return table.astype(np.float32)
