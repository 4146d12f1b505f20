"""The residual, which is the data less their prediction, measured against the data's noise.

The noise is read from the residual itself, so the camera's gain need not be known.
"""

import math
from dataclasses import astuple, dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Array
from refocal.model.geometry import Window
from refocal.model.problem import Problem

BLOCK = 8
"""The side of the squares of pixels in which the noise is measured."""
LAG = 2
"""The distance at which pixels share no noise, even after interpolation."""
MOST_PIXELS, STRIP_PIXELS = 1 << 21, 1 << 16
"""About this many pixels of a frame are measured, and this many are held at a time."""
DARKEST = 0.2
"""The share of the blocks that count as dark."""

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Misfit:
    """Sums of squares over a frame's pixels. Those of its tiles add up."""

    residual: float = 0.0
    noise: float = 0.0
    """What the residual would be if it were only noise."""
    grain: float = 0.0
    """The residual as its finest detail puts it: the noise, and the error of sampling on voxels."""
    signal: float = 0.0
    """The data, less their background."""
    pearson: float = 0.0
    """The residual with each pixel divided by its expected count, so that dark ones have a say."""
    too_bright: float = 0.0
    """The part of `pearson` that is due to predicting too much light all over dark blocks."""

    def __add__(self, other: Misfit) -> Misfit:
        return Misfit(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def ratio(self) -> float:
        """The residual's root mean square over the noise's. 0 if there is neither."""
        return math.sqrt(self.residual / self.noise) if self.noise else 0.0

    @property
    def unexplained(self) -> float:
        """The part of the residual that is neither noise nor grain."""
        return max(self.residual - max(self.noise, self.grain), 0.0)


class Residual:
    """That of a problem's first frame in a window, given an image without background."""

    def __init__(self, problem: Problem, image: Array, window: Window, plane: int) -> None:
        """Of a large frame only some planes are measured, and `plane` is among them."""
        self._problem, self._image = problem, image
        planes, *sizes = problem.data.shape[1:]
        rows, columns = (range(size)[span] for size, span in zip(sizes, window, strict=True))
        self._columns = slice(columns.start, columns.stop)
        stride = math.ceil(planes * len(rows) * len(columns) / MOST_PIXELS)
        height = max(STRIP_PIXELS // len(columns), 8 * BLOCK)
        self.strips = [slice(top, min(top + height, rows.stop)) for top in rows[::height]]

        def sums(piece: tuple[int, slice]) -> Values:
            z, strip = piece
            return _block_sums(*(part[0] for part in self._read(slice(z, z + 1), strip)))

        blocks = cpu().each(sums, product(range(plane % stride, planes, stride), self.strips))
        self.misfit, self._gain = _misfit(np.concatenate(blocks, axis=1))

    def section(self, planes: slice, rows: slice) -> NDArray[np.float32]:
        """The data less their background, and the residual in units of the noise: (2, z, y, x).

        A pixel that is not fitted has its prediction, and NaN.
        """
        net, light, expected, weights = self._read(planes, rows)
        # Where less than a photon is expected, a single one would stand out as a fault.
        variance = self._gain * np.maximum(weights * expected, self._gain)
        scaled = weights * (net - light) / np.sqrt(np.where(variance > 0, variance, np.inf))
        is_fitted = weights > 0
        both = np.where(is_fitted, net, light), np.where(is_fitted, scaled, np.nan)
        return np.array(both, np.float32)

    def _read(self, planes: slice, rows: slice) -> tuple[Values, Values, Values, Values]:
        """The data and their prediction without background, the expected counts, the weights."""
        problem = self._problem

        def cut(array: Array) -> Values:
            sizes = zip((planes, rows, self._columns), array.shape[1:], strict=True)
            spans = (span if size > 1 else slice(None) for span, size in sizes)
            return problem.device.host(array[0, *spans]).astype(np.float64)

        parts = problem.data, self._image, problem.background, problem.weights
        data, light, background, weights = np.broadcast_arrays(*map(cut, parts))
        return data - background, light, np.maximum(light + background, 0), weights


def _block_sums(net: Values, light: Values, expected: Values, weights: Values) -> Values:
    """What `_misfit` unpacks, with a column for each block of a plane."""
    residual, is_fitted = weights * (net - light), weights > 0
    fine = np.where(is_fitted, residual, np.nan)
    for _ in "yx":  # Second differences along both axes, which keep the variance of noise.
        if len(fine) > 2 * LAG:
            bends = np.full_like(fine, np.nan)
            bends[LAG:-LAG] = (fine[2 * LAG :] - 2 * fine[LAG:-LAG] + fine[: -2 * LAG]) / 6**0.5
            fine = bends
        fine = fine.T
    has_fine, signal = ~np.isnan(fine), weights * net
    terms = (
        *(is_fitted, weights * expected, signal, signal**2, residual, residual**2),
        *(has_fine, np.where(has_fine, fine, 0) ** 2),
    )
    rows, columns = (-(-size // BLOCK) for size in net.shape)
    padded = np.zeros((len(terms), rows * BLOCK, columns * BLOCK))
    for target, term in zip(padded, terms, strict=True):
        target[: net.shape[0], : net.shape[1]] = term
    sums = padded.reshape(-1, BLOCK, columns * BLOCK).sum(axis=1)
    return np.asarray(sums.reshape(len(terms), -1, BLOCK) @ np.ones(BLOCK))


def _misfit(blocks: Values) -> tuple[Misfit, float]:
    """The misfit, and the noise's variance for each expected count."""
    blocks = blocks[:, (blocks[1] > 0) & (blocks[6] > 0)]
    if not blocks.size:
        return Misfit(), 0.0
    pixels, expected, light, signal, bias, squares, fine_pixels, fine = blocks
    grain, scatter = fine * pixels / fine_pixels, squares - bias**2 / pixels
    # Denoising leaves no grain, but what noise it does leave is in every block, unlike a misfit.
    gain = max(
        _quantile(grain / expected, expected, 0.5), _quantile(scatter / expected, expected, 0.25)
    )
    gain = gain or float(grain.sum() / expected.sum())  # Most blocks have not one photon.
    counts = expected + gain * pixels  # A photon more in each pixel, for blocks that expect none.
    is_dark = light / pixels <= np.quantile(light / pixels, DARKEST)
    terms = squares, gain * expected, grain, signal, squares * pixels / counts
    too_bright = (bias**2 / counts)[is_dark & (bias < 0)]
    return Misfit(*(float(each.sum()) for each in (*terms, too_bright))), gain


def _quantile(values: Values, weights: Values, share: float) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(below, share * below[-1])]])
