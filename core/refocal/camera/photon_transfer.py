"""The camera's photon transfer curve: variance = gain * (mean - zero_variance).

Counts above that level are a multiple of Poisson counts in their mean and variance, whatever the
offset and the read noise. Nothing here depends on where the counts have their 0, or on their unit.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refocal.camera.blocks import Blocks, noise_variances
from refocal.camera.noise import evenly, quantum

Values = NDArray[np.float64]

FIRST_BAND = 6
"""The width of the first band, in standard deviations of a block's mean. Each further band ends
twice as far from the darkest blocks."""
FEWEST_BLOCKS = 6
TEXTURED = 7
"""A block with this many times its band's variance shows texture, and is left out."""
VARIANCE_RANGE = 6
"""The factor by which variance may grow within the fit. Bright detail would bend the line."""
MODEL_ERROR = 0.02
"""The relative error of a band's variance, besides its sampling error."""
SIGNIFICANT = 2
"""The least slope that counts as a gain, in standard errors."""
PEDESTAL_SIGMAS = 5
"""The pedestal for an unknown gain, in standard deviations of the noise."""
LOWEST_SHARE = 0.005
"""The largest share of pixels below the level of zero variance, where a fit clips them."""


@dataclass(frozen=True)
class PhotonTransfer:
    zero_variance: float
    gain: float | None = None
    """None if the variance does not measurably grow: with no light, or with no noise."""
    admits_zero: bool = False
    """Whether the level may as well be 0, as it is for photon counts."""
    error: float = 0.0
    """The standard error of a level that was found with a gain."""


def photon_transfer(blocks: Blocks, stated_gain: float | None = None) -> PhotonTransfer:
    """The curve fitted to the darker blocks. A stated gain serves if they show no slope."""
    if not len(blocks):
        return PhotonTransfer(0.0)
    means, variances, errors = _bands(blocks)
    lowest = float(np.quantile(blocks, LOWEST_SHARE, method="lower"))
    is_poisson = bool(0.5 * means[0] < variances[0] / (stated_gain or 1) < 2 * means[0])
    is_near = bool(means[0] <= 2 * pedestal(variances[0] ** 0.5, None))
    if len(means) > 1 and variances[-1] > 0:
        span, top = np.ptp(means), variances.max()
        x, sigma = (means - means[0]) / span, np.maximum(errors / top, 1e-3)
        (slope, first), covariance = np.polyfit(x, variances / top, 1, w=1 / sigma, cov="unscaled")
        if slope > SIGNIFICANT * covariance[0, 0] ** 0.5:
            reach = np.array([-first / slope, 1])
            error = span * float(reach @ covariance @ reach) ** 0.5 / slope
            level = float(means[0] + span * reach[0])
            gain = float(top * slope / span)
            # Variance may equal mean by chance, on an offset. The slope then tells.
            is_near |= (is_poisson and gain < 2 * (stated_gain or 1)) or abs(level) <= 3 * error
            return PhotonTransfer(min(level, lowest), gain, bool(is_near), float(error))
    # Interpolation leaves little noise in the finest detail, so whole blocks have a say too.
    darker = blocks[blocks.mean(axis=(1, 2)) <= np.median(blocks.mean(axis=(1, 2)))]
    noise = max(variances[0] ** 0.5, float(np.median(darker.std(axis=(1, 2)))))
    level = float(means[0] - pedestal(noise, stated_gain))
    return PhotonTransfer(min(level, lowest), None, is_near or is_poisson)


def pedestal(noise: float, gain: float | None) -> float:
    """How far the level of zero variance lies below pixels with this standard deviation."""
    return noise**2 / gain if gain else PEDESTAL_SIGMAS * noise


def _bands(blocks: Blocks) -> tuple[Values, Values, Values]:
    """The mean, the variance and its standard error in bands of level, from the darkest up."""
    means, variances = blocks.mean(axis=(1, 2)), noise_variances(blocks)
    # Noise under half a count shows only where the level falls between two counts. Counted
    # photons have more wherever the level is half a count above the lowest.
    step = quantum(blocks[evenly(len(blocks), 2000)])
    lit = variances[means > means.min() + step / 2]
    if lit.size and np.quantile(lit, 0.25) < step**2 / 4:
        variances = np.maximum(variances, step**2 / 4)
    order = np.argsort(means, kind="stable")
    means, variances = means[order], variances[order]
    darker, pixels = slice(len(means) // 2 + 1), blocks[0].size
    width = FIRST_BAND * (variances[darker].mean() / pixels) ** 0.5 or np.ptp(means) / 1000
    darkest = np.quantile(means, 0.01)
    bands: list[tuple[float, float, float]] = []
    start = 0
    while start < len(means) and (not bands or start + FEWEST_BLOCKS <= len(means)):
        stop = max(int(np.searchsorted(means, darkest + width, "right")), start + FEWEST_BLOCKS)
        band_means, band = means[start:stop], variances[start:stop]
        for _ in range(3):
            is_plain = band <= TEXTURED * band.mean()
            band_means, band = band_means[is_plain], band[is_plain]
        scatter = max(band.std(), band.mean() * (32 / pixels) ** 0.5) / len(band) ** 0.5
        bands.append((band_means.mean(), band.mean(), np.hypot(scatter, MODEL_ERROR * band.mean())))
        if len(bands) > 2 and bands[-1][1] > VARIANCE_RANGE * bands[0][1]:
            break
        start, width = stop, 2 * max(width, band_means[-1] - darkest)
    levels, powers, errors = np.array(bands).T
    return levels, powers, errors
