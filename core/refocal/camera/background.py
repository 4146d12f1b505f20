"""A low estimate of the background. Too low costs little; too high erases dim structure."""

import numpy as np

from refocal.camera.blocks import Blocks, clean_blocks, noise_variances
from refocal.camera.noise import MAD_TO_SIGMA, Raw, pixel_noise
from refocal.camera.photon_transfer import PhotonTransfer

PILED_UP = 0.01
"""If this share of the pixels has the lowest value, that value is taken as the floor."""
DARKEST = 0.01
CHANCE_FALL = 0.7
"""The chance scatter of the blocks' quantiles, in standard deviations of a block's mean."""
HAZE_FALLS = 5
"""How far haze is extrapolated down, in multiples of the spread of the darkest quarter."""
SIGMAS_TO_DARKEST, SIGMAS_TO_QUARTILE = 2.33, 0.67
"""How far below the mean those quantiles of a normal distribution lie."""
RESTING_SIGMAS = 3
"""How far above their lower quartile the blocks of a floor reach."""
GAP_SLACK = 0.5
"""The error of a level that is read from a quantile of whole counts, in a pixel's noise."""
CERTAIN = 5
"""How far above 0 the level of zero variance must lie to be a bound, in standard errors."""
NOISE_SCATTER = 4.5
"""The largest ratio of the quartiles of dark blocks' variances. Noise alone gives 2.7."""


def has_sparse_photons(blocks: Blocks, transfer: PhotonTransfer) -> bool:
    """Whether many pixels have no count at all, and the others show single ones."""
    if not transfer.gain or np.mean(blocks == blocks.min()) < PILED_UP:
        return False
    return bool(transfer.gain > (blocks[blocks > blocks.min()].min() - blocks.min()) / 2)


def least_background(blocks: Blocks, transfer: PhotonTransfer, is_cut: bool) -> float:
    """A lower bound on the background, since shot noise cannot have a negative variance."""
    if not len(blocks):
        return 0.0
    lowest = float(blocks.min())
    if transfer.gain and has_sparse_photons(blocks, transfer):
        # A detector whose noise is clipped at its lowest value piles up there too. Its darkest
        # blocks then vary too little for all of their counts to be photons.
        means = blocks.mean(axis=(1, 2))
        dark = blocks[means <= np.quantile(means, DARKEST)]
        return max(lowest, float(dark.mean() - dark.var() / transfer.gain))
    is_bound = is_cut or lowest < 0 or _shows_an_offset(blocks, transfer)
    return max([transfer.zero_variance] * is_bound + [0.0] * (lowest >= 0))


def _shows_an_offset(blocks: Blocks, transfer: PhotonTransfer) -> bool:
    """Whether the level of zero variance can be trusted to lie above 0.

    Under bright haze it is extrapolated a long way. And the specimen's finest detail, whose
    variance grows with the square of the light, may outweigh the noise and steepen the line.
    """
    if not transfer.gain or transfer.zero_variance < CERTAIN * transfer.error:
        return False
    means = blocks.mean(axis=(1, 2))
    low, high = np.quantile(
        noise_variances(blocks[means <= np.quantile(means, 0.25)]), [0.25, 0.75]
    )
    return bool(high <= NOISE_SCATTER * low)


def estimate_background(
    frame: Raw, blank: float | None = None, least: float = 0, *, is_floor_doubtful: bool = True
) -> float:
    """The counts per pixel under the darkest part of a frame (z, y, x).

    A true background is a floor on which many blocks of pixels rest. Where the blocks keep
    getting darker, even the darkest is haze, and the estimate follows their fall, down to `least`.
    Even a floor is read a little low, unless the microscope sections and so leaves no haze.
    """
    blocks = clean_blocks(frame, blank)
    if not len(blocks):
        return least
    means = blocks.mean(axis=(1, 2))
    darkest, quartile = np.quantile(means, [DARKEST, 0.25])
    dark = blocks[means <= quartile]
    # The first is blind to sparse photons, the second is raised by any structure.
    noise = pixel_noise(dark) or float(np.median(dark.std(axis=(1, 2))))
    block_noise = max(noise / blocks[0].size ** 0.5, _coarse_noise(dark))
    fall = quartile - darkest - (SIGMAS_TO_DARKEST - SIGMAS_TO_QUARTILE) * block_noise
    floor = darkest + SIGMAS_TO_QUARTILE * block_noise - max(fall, 0.0)
    floor -= HAZE_FALLS * max(fall - CHANCE_FALL * block_noise, 0.0)
    # Blocks average over dark gaps that are finer than they are, as between lenslets.
    gaps = np.quantile(dark, DARKEST) + SIGMAS_TO_DARKEST * noise
    level = min(floor, gaps)
    if not is_floor_doubtful and abs(fall) <= CHANCE_FALL * block_noise:
        resting = np.median(means[means <= quartile + RESTING_SIGMAS * block_noise])
        level = min(resting, gaps + GAP_SLACK * noise)
    return max(float(level), least)


def _coarse_noise(blocks: Raw) -> float:
    """The noise of a block's mean, even where interpolation has smoothed its pixels."""
    tall, wide = (np.sign(np.arange(size) - (size - 1) / 2) / size for size in blocks.shape[1:])
    return MAD_TO_SIGMA * float(np.median(np.abs(tall @ blocks @ wide)))  # Blind to slopes.
