"""Each pixel's gain, and the camera's offset, from how evenly lit lenslets differ from the model.

Frames are rectified, and `uniform` is the model's image of a uniform plane behind one lenslet.
"""

from dataclasses import replace

import numpy as np

from refocal import Floats, Measurement
from refocal_operators.light_field.calibration import by_lenslet

LEAST_LIT = 0.2
"""The least gain of a fitted pixel. Darker ones, as between the discs, see mostly stray light."""
HAZE_LEVEL, HAZE_PATTERN = 0.1, 0.35
"""How much a lenslet under even haze may differ from its neighbours: in all, and pixel by pixel."""
HAZE_SHARES = (0.1, 0.25)
"""The shares of haze in a frame's light between which its gains go from no trust to full trust."""


def across(lenslet: Floats, frames: Floats) -> Floats:
    """One lenslet's pixels, repeated over the frames' y and x."""
    repeats = np.floor_divide(frames.shape[-2:], lenslet.shape[-1])
    return np.tile(lenslet.astype(np.float32), repeats)


def flattened(measurement: Measurement, gains: Floats) -> Measurement:
    """The same likelihood as with the gains in the linear map, which all tiles can then share."""
    is_lit = gains > LEAST_LIT
    gains = np.where(is_lit, gains, np.float32(1))
    weights = measurement.weights * gains * is_lit
    data, background = measurement.data / gains, measurement.background / gains
    gains = gains * measurement.gains
    return replace(measurement, data=data, background=background, weights=weights, gains=gains)


def white_gains(white: Floats, background: Floats, uniform: Floats) -> Floats:
    """White less dark, over the discs that the model predicts anyway; 1 at a typical pixel."""
    # The frame's background is the white frame's dark level only as far as that has room for it.
    room, level = offset_level(white[0, 0], uniform), float(np.median(background))
    room = max(room, min(level, 0))
    dark = background - np.float32(max(level - room, 0))
    gains = (white - dark) / across(np.maximum(uniform, LEAST_LIT * uniform.max()), white)
    discs = by_lenslet(gains[0, 0], len(uniform))[:, :, uniform > uniform.max() / 2]
    return np.asarray(gains / np.median(discs[discs > LEAST_LIT * np.percentile(discs, 99)]))


def haze_gains(measurement: Measurement, uniform: Floats) -> Floats | None:
    """Gains that all lenslets of a frame share, if much of its light is even haze.

    Haze should look like a uniform plane from any depth. Where it does not, a solver can explain
    the difference only by a specimen with the lenslets' own period: a grid near the native plane.
    """
    light = measurement.data - measurement.background
    weights = np.broadcast_to(measurement.weights, light.shape)
    gains = np.array(
        [_haze_gains(*pair, uniform) for pair in zip(light[:, 0], weights[:, 0], strict=True)]
    )
    return None if np.all(gains == 1) else across(gains[:, None], light)


def without_offset(measurement: Measurement) -> Measurement:
    """Data and background, both lowered as far as the noise leaves room.

    Haze has discs, so an even background is mostly the camera's offset. Taken for photons, it
    would slow the fit of all that is dimmer than itself.
    """
    data, background, weights = measurement.data, measurement.background, measurement.weights
    some = np.s_[..., ::2, ::2]
    dips = np.where(weights[some] > 0, background[some] - data[some], 0)
    pedestal = 2 * np.maximum(np.quantile(dips, 0.999, axis=(1, 2, 3), keepdims=True), 0)
    offset = np.maximum(background - pedestal, 0, dtype=np.float32)
    return replace(measurement, data=data - offset, background=background - offset, offset=offset)


def offset_level(frame: Floats, uniform: Floats) -> float:
    """The level that is left in the darkest lenslets when a uniform plane is taken away.

    Lenslets with a NaN are passed over.
    """
    lenslets = by_lenslet(frame, len(uniform))
    if min(lenslets.shape[:2]) > 4:
        lenslets = lenslets[1:-1, 1:-1]  # The outermost may hang over the frame's edge.
    totals = lenslets.sum(axis=(2, 3))
    if not np.isfinite(totals).any():
        return -np.inf
    mean = lenslets[totals <= np.nanpercentile(totals, 25)].mean(axis=0, dtype=float)
    between, disc = uniform <= np.percentile(uniform, 10), uniform >= np.median(uniform)
    contrast = max(uniform[disc].mean() - uniform[between].mean(), 0.1 * uniform.max())
    haze = max(mean[disc].mean() - mean[between].mean(), 0) / contrast
    return float(min(mean[between].mean(), mean.mean()) - haze * uniform[between].mean())


def _haze_gains(light: Floats, weights: Floats, uniform: Floats) -> Floats:
    light = light / (float(np.abs(light).max()) or 1.0)
    light, weights = (
        np.array(by_lenslet(part, len(uniform)), order="C") for part in (light, weights)
    )

    def total(*factors: Floats) -> Floats:
        return np.asarray(np.einsum(",".join(["yxab"] * len(factors)) + "->yx", *factors))

    level = total(light, weights) / np.maximum(np.tensordot(weights, uniform), 1e-6)
    power = total(light, light, weights)
    is_haze = level > 0
    for here, there in (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]):
        change = (light[here] - light[there]) * (weights[there] > 0)
        is_alike = total(change, change, weights[here]) < HAZE_PATTERN**2 * power[here]
        is_alike &= np.abs(level[here] - level[there]) < HAZE_LEVEL * level[here]
        is_haze[here] &= is_alike
        is_haze[there] &= is_alike
    if is_haze.sum() < 9:
        return np.ones_like(uniform)
    trust = np.interp(level[is_haze].sum() / np.maximum(level, 0).sum(), HAZE_SHARES, (0, 1))
    seen = np.sum(light[is_haze] * weights[is_haze], axis=0)
    expected = np.tensordot(level[is_haze], weights[is_haze], 1) * uniform
    gains = np.divide(seen, expected, out=np.ones_like(uniform), where=expected > 0)
    return np.asarray(1 + trust * (gains - 1))
