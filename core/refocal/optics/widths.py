"""Full widths at half maximum."""

import math
from collections.abc import Sequence

import numpy as np

from refocal.model.geometry import Floats

UPSAMPLING = 16


def half_width(profile: Floats, peak: int) -> float:
    """The full width at half maximum of a peak, in samples. NaN if the profile ends first."""
    count = len(profile)
    # Band-limited interpolation, as straight lines misjudge a peak of two or three samples.
    mirrored = np.concatenate([profile, profile[::-1]])
    fine = np.fft.irfft(np.fft.rfft(mirrored), 2 * count * UPSAMPLING)
    fine = fine[: (count - 1) * UPSAMPLING + 1]
    start = max(peak - 1, 0) * UPSAMPLING
    top = start + int(fine[start : (peak + 1) * UPSAMPLING + 1].argmax())
    width, half = 0.0, fine[top] / 2
    for side in fine[top:], fine[top::-1]:
        below = int(np.argmax(side < half))
        if not below:
            return math.nan
        width += below - (half - side[below]) / (side[below - 1] - side[below])
    return float(width / UPSAMPLING)


def widths_um(volume: Floats, voxel_um: Sequence[float]) -> tuple[float, float, float]:
    """The full widths at half maximum along z, y and x, through the brightest voxel."""
    z, y, x = map(int, np.unravel_index(volume.argmax(), volume.shape))
    return (
        half_width(volume[:, y, x], z) * abs(voxel_um[0]),
        half_width(volume[z, :, x], y) * voxel_um[1],
        half_width(volume[z, y, :], x) * voxel_um[2],
    )
