"""Evening out the singular values of K, so that EM gains detail as fast as it removes haze.

A widefield plane holds light from every depth but detail from few. EM's step is sized for the
former, and is therefore about a hundred times too short for the latter. Weighting each mode by
1 / sigma is as far as one can go: a steeper weight diverges on an isolated emitter.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from refocal import Floats

KNOTS = 32
"""The number of rings at which the filter is computed. Any filter near the ideal one will do."""
GAIN_RANGE = (4.0, 120.0)
"""The range of the filter's largest gain. Less is not worth having, and more amplifies noise."""
LEAST_HAZE = 4.0
"""The least ratio of all light to that in coarse detail. Below it, only noise would gain."""


def largest_gain(strongest: Callable[[float], float], sampled: float) -> float | None:
    """The filter's cap, or None if it would not pay.

    `strongest` gives the largest singular value at a share of the band, relative to that at 0.
    `sampled` is the share of the band that the pixels can hold.
    """
    if strongest(1 / 8) * LEAST_HAZE > 1:
        return None
    # Aliased detail does not fit the model, so there is no hurry to fit it.
    gain = min(sampled, 1) ** 2 / max(strongest(1 / 2), 1 / GAIN_RANGE[1])
    return gain if gain >= GAIN_RANGE[0] else None


def equalised(
    matrices: Floats | None,
    squares: Callable[[NDArray[np.intp]], Floats],
    frequency: Floats,
    band_limit: float,
    sampled: float,
) -> Floats | None:
    """W times each ring's matrix, with W a capped (K K')^(-1/2); or None if K is even enough.

    `squares` gives K K' for some rings, and may have further axes. Without matrices, it is W.
    """
    spread = frequency.max() * np.linspace(0, 1, KNOTS) ** 2
    knots = np.unique(np.abs(frequency - spread[:, None]).argmin(axis=1))
    power, modes = np.linalg.eigh(squares(knots))
    sigma = np.sqrt(np.maximum(power / power.max(), 1e-12))

    def strongest(share: float) -> float:
        return float(sigma[np.abs(frequency[knots] - share * band_limit).argmin()].max())

    if (gain := largest_gain(strongest, sampled)) is None:
        return None
    # Detail at the scale of one pixel is mostly noise, and lifting it in full would amplify it.
    cycles_per_pixel = frequency[knots] / (2 * band_limit * sampled)
    lift = (gain / (1 + (gain - 1) * sigma.T) * np.sinc(np.minimum(cycles_per_pixel, 0.75)) ** 2).T
    filters = (modes * lift[..., None, :].astype(np.float32)) @ modes.mT

    by_frequency = np.argsort(frequency[knots])
    position = np.interp(frequency, frequency[knots][by_frequency], np.arange(len(knots)))
    shape = (filters if matrices is None else matrices).shape[1:]
    result = np.empty((len(frequency), *shape), np.float32)
    for index, knot in enumerate(by_frequency):
        lower, upper = filters[knot], filters[by_frequency[min(index + 1, len(knots) - 1)]]
        rings = np.flatnonzero(position.astype(int) == index)
        own = lower + np.multiply.outer((position[rings] - index).astype(np.float32), upper - lower)
        result[rings] = own if matrices is None else own @ matrices[rings]
    return result
