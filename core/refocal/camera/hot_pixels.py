"""Pixels that read high in every plane while their neighbours do not."""

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.cpu import cpu
from refocal.arrays.device import spans
from refocal.camera.noise import Raw, evenly, pixel_noise, quantum, sample_rows
from refocal.model.geometry import Acquisition, Floats
from refocal.model.psf import PsfModel, StackPsf

EDGES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
SHOULDER = 0.08
"""Light from a point lifts the adjacent pixels by more than this share of its peak."""
SPREADING_PIXEL = 2.0
"""The widest pixel for which `SHOULDER` holds, in Nyquist spacings."""
DEFOCUSING_RANGE = 8.0
"""The focal range over which a point is mostly out of focus, in Nyquist spacings."""
DEFOCUSING_PLANES = 12
"""The same in planes, for optics whose resolution is not known."""
MOST_CANDIDATES = 20_000
STRIP_PIXELS = 1 << 17


def can_tell_hot_pixels(planes: int, psf: PsfModel | None, acquisition: Acquisition | None) -> bool:
    """Whether no point source could look like a hot pixel: it has to spread or to defocus."""
    if planes < 3:
        return False
    nyquist = psf.nyquist_um() if isinstance(psf, StackPsf) else None
    if nyquist is None or acquisition is None:
        return planes >= DEFOCUSING_PLANES
    step, height, width = acquisition.spacing_um
    spreads = max(height, width) <= SPREADING_PIXEL * nyquist[1]
    return spreads or (planes - 1) * step >= DEFOCUSING_RANGE * nyquist[0]


def find_hot_pixels(frame: Raw) -> NDArray[np.intp]:
    """The (y, x) of each hot pixel of a frame (z, y, x), one to a row."""
    if min(frame.shape[1:]) < 5:
        return np.empty((0, 2), np.intp)
    rows = sample_rows(frame)
    least_noise = max(pixel_noise(rows), quantum(rows))
    with np.errstate(invalid="ignore", over="ignore"):
        pixels = _candidates(frame, least_noise)
        return pixels[_stand_out(frame, pixels, least_noise)]


def _candidates(frame: Raw, noise: float) -> NDArray[np.intp]:
    """Spikes in the median of a few planes."""
    few, (height, width) = evenly(len(frame), 7)[:, None], frame.shape[1:]
    mirrored = np.pad(np.arange(height), 2, mode="reflect")

    @np.errstate(invalid="ignore", over="ignore")
    def spikes(rows: slice) -> tuple[NDArray[np.intp], Floats]:
        typical = _lower_median(list(frame[few, mirrored[rows.start : rows.stop + 4]]))
        padded = np.pad(typical.astype(np.float32), ((0, 0), (2, 2)), mode="reflect")
        count = rows.stop - rows.start
        near, far = (
            _middle(*(padded[y : y + count, x : x + width] for y, x in 2 + distance * EDGES))
            for distance in (1, 2)
        )
        excess = padded[2:-2, 2:-2] - near
        found = np.flatnonzero((excess > 2 * noise) & (excess > near - far))
        return found + rows.start * width, excess.ravel()[found]

    strips = cpu().each(spikes, spans(height, max(STRIP_PIXELS // width, 16)))
    found, excess = map(np.concatenate, zip(*strips, strict=True))
    strongest = found[np.sort(np.argsort(-excess)[:MOST_CANDIDATES])]
    return np.column_stack(np.divmod(strongest, width))


def _lower_median(planes: list[Raw]) -> Raw:
    """By a bubble sort of whole planes, far quicker than sorting each pixel. NaN is last."""
    middle = (len(planes) - 1) // 2
    for last in range(len(planes) - 1, middle - 1, -1):
        for at in range(last):
            pair = planes[at : at + 2]
            planes[at : at + 2] = np.fmin(*pair), np.maximum(*pair)
    return planes[middle]


def _stand_out(frame: Raw, pixels: NDArray[np.intp], least_noise: float) -> NDArray[np.bool_]:
    planes = evenly(len(frame), 24)[:, None]
    last = np.array(frame.shape[1:]) - 1

    def column(offset: NDArray[np.intp]) -> Floats:
        mirrored = last - np.abs(last - np.abs(pixels + offset))
        values: Floats = frame[planes, *mirrored.T].astype(np.float64)
        return np.nan_to_num(values, posinf=0, neginf=0)

    neighbours = np.array([column(offset) for offset in EDGES])
    near, far = _middle(*neighbours), _middle(*(column(2 * offset) for offset in EDGES))
    excess = column(np.zeros(2, np.intp)) - near
    weak, usual = np.quantile(excess, [0.25, 0.5], axis=0)
    # The middle two of four noisy values lie about half a deviation apart, even if one is hot.
    gaps = np.ptp(np.sort(neighbours, axis=0)[1:3], axis=0)
    noise = np.maximum(2 * np.median(gaps, axis=0), least_noise)
    significant = usual > noise * max(3, 10 / len(planes) ** 0.5)
    alone = np.median(near - far, axis=0) < SHOULDER * usual
    hot: NDArray[np.bool_] = significant & alone & (weak > usual / 2)
    return hot


def _middle(*four: Floats) -> Floats:
    """The median of four arrays, without the cost of sorting."""
    a, b, c, d = four
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    middle: Floats = (low + high) / 2
    return middle
