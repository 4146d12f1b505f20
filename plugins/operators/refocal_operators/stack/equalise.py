"""Evening out the singular values of K, so that EM gains detail as fast as it removes haze.

A widefield plane holds light from every depth but detail from few. EM's step is sized for the
former, and is therefore about a hundred times too short for the latter. Weighting each mode by
1 / sigma is as far as one can go: a steeper weight diverges on an isolated emitter.
"""

import numpy as np

from refocal import Floats

KNOTS = 32
"""Rings at which the filter is computed. Any filter near the ideal one will do."""
GAIN_RANGE = (4.0, 120.0)
"""Less is not worth having, and more amplifies noise."""


def equalised(
    matrices: Floats, frequency: Floats, band_limit: float, sampled: float
) -> Floats | None:
    """W K for each ring, with W a capped (K K')^(-1/2); or None if K is even enough as it is.

    `sampled` is the share of the band that the pixels can hold.
    """
    spread = frequency.max() * np.linspace(0, 1, KNOTS) ** 2
    knots = np.unique(np.abs(frequency - spread[:, None]).argmin(axis=1))
    power, modes = np.linalg.eigh(matrices[knots] @ matrices[knots].mT)
    sigma = np.sqrt(np.maximum(power / power.max(), 1e-12))

    mid_band = np.abs(frequency[knots] - band_limit / 2).argmin()
    # Aliased detail does not fit the model, so there is no hurry to fit it.
    gain = min(min(sampled, 1) ** 2 / sigma[mid_band].max(), GAIN_RANGE[1])
    if gain < GAIN_RANGE[0]:
        return None
    filters = (modes * (gain / (1 + (gain - 1) * sigma))[:, None, :]) @ modes.mT

    by_frequency = np.argsort(frequency[knots])
    place = np.interp(frequency, frequency[knots][by_frequency], np.arange(len(knots)))
    result = np.empty_like(matrices)
    for index, knot in enumerate(by_frequency):
        lower, upper = filters[knot], filters[by_frequency[min(index + 1, len(knots) - 1)]]
        rings = np.flatnonzero(place.astype(int) == index)
        share = (place[rings, None, None] - index).astype(np.float32)
        result[rings] = (lower + share * (upper - lower)) @ matrices[rings]
    return result
