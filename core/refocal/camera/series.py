"""The background that the frames of a series share.

The darker parts of a frame lie above the background by their haze, which fades with the contrast
wherever the specimen has moved. So the background is where they would lie at no contrast. One
frame's estimate is off by a share of its light, which may be all that a faded frame has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from refocal.camera.blocks import Blocks, clean_blocks
from refocal.camera.noise import MAD_TO_SIGMA, Raw, evenly

Levels = tuple[tuple[int, float], ...]
"""Time points, each with the counts per pixel that hold from it on."""

SAMPLED_FRAMES = 8
FADED = 0.7
"""Of the reference frame's contrast. A smaller change may be the specimen's movement."""


@dataclass(frozen=True)
class Series:
    times: range
    reference: int
    """The time point with the most contrast."""
    sample: Callable[[int], Raw]
    """A few planes (z, y, x) of a time point, the same ones of each."""

    def spread(self, count: int) -> list[int]:
        return [self.times[index] for index in evenly(len(self.times), count)]


class _Frame(NamedTuple):
    """Statistics of the means of a frame's blocks."""

    dark: float
    contrast: float
    noise: float


def series_background(
    series: Series, level: float, blank: float | None, estimate: Callable[[Raw], float]
) -> float | Levels:
    """`level` is the reference frame's background, and `estimate` finds that of a sample."""
    reference = clean_blocks(series.sample(series.reference), blank)
    blocks = ((time, clean_blocks(series.sample(time), blank)) for time in series.times)
    frames = {time: _frame(each) for time, each in blocks if _is_varied(each)}
    if series.reference not in frames or not (full := frames[series.reference].contrast):
        return level
    light = reference.mean(axis=(1, 2)) - level
    scatter = np.random.default_rng(0).normal(size=(1 + 2**13 // len(light), len(light)))

    def extrapolated(times: set[int]) -> float:
        time = min(times, key=lambda time: frames[time].dark)
        dark, contrast, noise = frames[time]
        scale, found, sigma = contrast / full, level, noise * reference[0].size ** 0.5
        if scale < FADED:  # The reference frame, faded as far and with as much noise.
            haze = _darker_half(scale * light + noise * (1 - scale) ** 0.5 * scatter)
            found += (dark - haze - level) / (1 - scale)
        # In another scene the haze is another, so the frame's own estimate sets bounds.
        own = level if time == series.reference else estimate(series.sample(time))
        return min(max(found, min(own - sigma, level)), own + sigma)

    # Frames that show no specimen, as behind a closed shutter, say nothing about the others.
    empty = {t for t, each in frames.items() if each.contrast < each.noise} - {series.reference}
    shared = extrapolated(set(frames) - empty)
    unlit = extrapolated(empty) if empty else shared
    if abs(unlit - shared) <= frames[min(empty, default=series.reference)].noise:
        return unlit
    runs = groupby(frames, key=empty.__contains__)
    return tuple((next(times), unlit if is_empty else shared) for is_empty, times in runs)


def _is_varied(blocks: Blocks) -> bool:
    """Whether there are blocks to compare. A dropped frame is constant."""
    return len(blocks) > 1 and blocks.shape[2] > 1 and bool(np.ptp(blocks))


def _frame(blocks: Blocks) -> _Frame:
    # Even and odd columns share the light, but not the noise.
    even, odd = (blocks[..., start::2].mean(axis=(1, 2)) for start in (0, 1))
    contrast = max(np.cov(even, odd)[0, 1], 0) ** 0.5
    noise = MAD_TO_SIGMA * np.median(np.abs(even - odd)) / 2
    return _Frame(_darker_half((even + odd) / 2), float(contrast), float(noise))


def _darker_half(means: Raw) -> float:
    return float(np.quantile(means, np.linspace(0.05, 0.5, 10)).mean())
