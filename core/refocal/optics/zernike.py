"""Zernike polynomials by ANSI index, each with an RMS of 1 over the unit disc."""

import math

import numpy as np

from refocal.model.geometry import Floats

LAST_INDEX = 65
"""The last term of the tenth radial order."""


def zernike_orders(index: int) -> tuple[int, int]:
    """The radial order n and the azimuthal order m, for which index = (n (n + 2) + m) / 2."""
    n = (math.isqrt(8 * index + 1) - 1) // 2
    return n, 2 * index - n * (n + 2)


def zernike(index: int, rho: Floats, azimuth: Floats) -> Floats:
    """One polynomial. It goes with cos(m azimuth), or with sin(-m azimuth) for a negative m."""
    n, m = zernike_orders(index)
    half = (n - abs(m)) // 2
    radial = sum(
        (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, half - k) * rho ** (n - 2 * k)
        for k in range(half + 1)
    )
    angular = np.cos(m * azimuth) if m >= 0 else np.sin(-m * azimuth)
    return np.asarray(math.sqrt((n + 1) * (2 if m else 1)) * radial * angular)
