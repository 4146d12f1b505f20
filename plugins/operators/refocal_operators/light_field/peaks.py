"""The sharp peaks in a frame's spectrum, each as x + iy in cycles per pixel."""

import numpy as np
import scipy
from numpy.typing import NDArray

from refocal import Floats

Complexes = NDArray[np.complexfloating]

SEARCH_PIXELS = 1024
MOST_PEAKS = 200
PROMINENCE = 5.0
"""A grid's peak over the median of the spectrum around it. Noise stays below."""
PLAIN_CONTRAST = 0.03
"""The height, relative to the mean, from which a peak in a white frame needs no prominence."""
LEAST_CONTRAST = 0.001


def sharp_peaks(frame: Floats, is_white: bool) -> Complexes:
    """The peaks that may be a grid's, from the lowest frequency up."""
    top, left = (max(size - SEARCH_PIXELS, 0) // 2 for size in frame.shape)
    part = frame[top : top + SEARCH_PIXELS, left : left + SEARCH_PIXELS]
    window = np.outer(*(np.hanning(size + 2)[1:-1] for size in part.shape))
    total = np.sum(part * window)
    shape = [scipy.fft.next_fast_len(max(2 * size, 512)) for size in part.shape]
    part = ((part - total / window.sum()) * window).astype(np.float32)
    spectrum = np.abs(scipy.fft.fft2(part, shape))
    y, x = np.nonzero(spectrum > LEAST_CONTRAST * total)

    def around(dy: Floats, dx: Floats) -> Floats:
        rows, columns = (np.rint(at[:, None] + by).astype(int) for at, by in ((y, dy), (x, dx)))
        return np.asarray(spectrum[rows % shape[0], columns % shape[1]])

    is_peak = spectrum[y, x] >= around(*np.mgrid[-1:2, -1:2].reshape(2, -1)).max(axis=1)
    y, x = y[is_peak], x[is_peak]
    ring = np.outer([3, 4, 5, 6], np.exp(2j * np.pi * np.arange(16) / 16)).ravel()
    bins = np.divide(shape, part.shape)
    floor = PROMINENCE * np.median(around(bins[0] * ring.imag, bins[1] * ring.real), axis=1)
    heights = spectrum[y, x]
    peaks = np.fft.fftfreq(shape[1])[x] + 1j * np.fft.fftfreq(shape[0])[y]
    kept = heights > (np.minimum(floor, PLAIN_CONTRAST * total) if is_white else floor)
    kept &= (abs(peaks) > 2.4 / min(part.shape)) & (abs(peaks) < 0.3)
    kept &= heights > 0.15 * heights[kept].max(initial=0)
    strongest = np.flatnonzero(kept)[np.argsort(-heights[kept])[:MOST_PEAKS]]
    peaks, heights = peaks[strongest], heights[strongest]
    # A pattern with a much finer one of some strength inside it is the specimen's.
    finer = np.where(abs(peaks) > 3.2 * abs(peaks)[:, None], heights, 0).max(axis=1, initial=0)
    peaks = peaks[finer < 0.4 * heights]
    return np.asarray(peaks[np.argsort(abs(peaks))])


def with_partner(peaks: Complexes, near: complex, degrees: float) -> Floats | None:
    """Two peaks as rows of (y, x): one near a frequency, after one that is turned from it."""
    misses = np.abs(peaks / near - np.array([[np.exp(1j * np.radians(degrees))], [1]]))
    pair = peaks[misses.argmin(axis=1)]
    return np.stack([pair.imag, pair.real], axis=1) if misses.min(axis=1).max() < 0.06 else None
