"""The background of each frame of a series, so that no frame's haze or darkness spoils another.

Frames share the lowest level that any of them shows. But a frame that is the reference frame over
again, brighter or dimmer, has that level scaled as its own light is: an estimate always holds a
little haze, which would otherwise be all that a faded frame has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refocal.camera.blocks import cut_into_blocks, noise_variances, without_padding
from refocal.camera.noise import Raw, evenly

Levels = tuple[tuple[int, float], ...]
"""Time points, each with the counts per pixel that hold from it on."""

SAMPLED_FRAMES = 8
MOST_LEVELS = 2000
PATTERN_CHANGE = 0.02
"""The share of the variance between blocks by which a frame may differ in the same scene."""
TOLERANCE = 0.01
"""The least change of background that is followed, as a share of a frame's light."""


@dataclass(frozen=True)
class Series:
    times: range
    reference: int
    """The time point with the most contrast."""
    sample: Callable[[int], Raw]
    """A few planes (z, y, x) of a time point, the same ones of each."""

    def spread(self, count: int) -> list[int]:
        return [self.times[index] for index in evenly(len(self.times), count)]


@dataclass(frozen=True)
class _Likeness:
    """How a frame's blocks follow those of the reference frame."""

    dark: float
    """The mean of those blocks that are the darker half in the reference frame."""
    scale: float | None
    """Its brightness relative to the reference frame, or None if it shows another scene."""
    tolerance: float


def series_background(
    series: Series, level: float, blank: float | None, estimate: Callable[[Raw], float]
) -> float | Levels:
    """A series' background. `level` is the reference frame's; `estimate` finds a sample's."""
    reference = _block_statistics(series.sample(series.reference), blank)
    frames = {
        time: likeness
        for time in series.times
        if (likeness := _likeness(_block_statistics(series.sample(time), blank), reference))
    }
    if series.reference not in frames:
        return level
    others = sorted((t for t in frames if frames[t].scale is None), key=lambda t: frames[t].dark)
    samples = (series.sample(others[index]) for index in evenly(len(others), SAMPLED_FRAMES))
    level = min([level, *map(estimate, samples)])
    haze = frames[series.reference].dark - level
    slack = 1
    while len(levels := _steps(frames, level, haze, slack)) > MOST_LEVELS:
        slack *= 2
    return levels if len(levels) > 1 else levels[0][1]


def _steps(frames: dict[int, _Likeness], level: float, haze: float, slack: float) -> Levels:
    steps: list[tuple[int, float]] = []
    for time, frame in frames.items():
        own = level if frame.scale is None else frame.dark - frame.scale * haze
        near = [level, *(last for _, last in steps[-1:])]
        own = next((each for each in near if abs(each - own) <= slack * frame.tolerance), own)
        if not steps or own != steps[-1][1]:
            steps.append((time, own))
    return tuple(steps)


def _block_statistics(planes: Raw, blank: float | None) -> NDArray[np.float64]:
    """Each block's mean and the variance of that mean, with NaN where it is not all data."""
    blocks = cut_into_blocks(without_padding(planes, blank))
    with np.errstate(invalid="ignore"):
        return np.array([blocks.mean(axis=(1, 2)), noise_variances(blocks) / blocks[0].size])


def _likeness(frame: NDArray[np.float64], reference: NDArray[np.float64]) -> _Likeness | None:
    is_data = np.isfinite(frame + reference).all(axis=0)
    if np.count_nonzero(is_data) < 2 or not np.ptp(frame[0, is_data]):  # As a dropped frame is.
        return None
    (own, own_noise), (theirs, their_noise) = frame[:, is_data], reference[:, is_data]
    is_dark = theirs <= np.median(theirs)
    (_, covariance), (_, spread) = np.cov(own, theirs)
    scale = max(covariance / spread, 0.0) if spread > 0 else 1.0
    noise = own_noise + scale**2 * their_noise
    # Twice the noise, as interpolated pixels understate that of their mean.
    is_alike = np.var(own - scale * theirs) <= 2 * noise.mean() + PATTERN_CHANGE * own.var()
    dark = float(own[is_dark].mean())
    # Noise chose the reference frame's darker half too, which lowers its mean by under a deviation.
    chance = scale * their_noise[is_dark].mean() ** 0.5 + 4 * (noise.mean() / is_dark.sum()) ** 0.5
    tolerance = float(chance + TOLERANCE * abs(own.mean() - dark))
    return _Likeness(dark, float(scale) if is_alike else None, tolerance)
