"""The pupil, each pixel's gain and the camera's offset, from how lenslets differ from the model.

Frames are rectified, and `uniform` is the model's image of a uniform plane behind one lenslet.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refocal import Floats, LightFieldPsf, Measurement, RefocalError
from refocal_operators.light_field.calibration import by_lenslet
from refocal_operators.light_field.matrices import uniform_lenslet

LEAST_LIT = 0.2
"""The least gain of a fitted pixel. Darker ones, as between the discs, see mostly stray light."""
HAZE_LEVEL, HAZE_PATTERN = 0.1, 0.35
"""How much a lenslet under even haze may differ from its neighbours: in all, and pixel by pixel."""
HAZE_SHARES = (0.1, 0.25)
"""The shares of haze in a frame's light between which its gains go from no trust to full trust."""
DISCS = (0.5, 1.25)
"""The diameters, in lenslets, between which a pupil is sought. The stated one widens the range."""
PLAINLY_BETTER = 0.6
"""A pupil is taken if it leaves less than this share of the stated one's misfit."""
CLEAN_DISC = 0.4
"""The misfit, over the mean lenslet's contrast, below which it is a disc."""
FINE = 0.25
"""The frequency, in cycles per lenslet, beyond which a view shows a specimen's fine detail."""
RIM = 3
"""How many lenslets are left off each side, to see how much the frame's edge sways its mean."""
SIGNIFICANT = (2.0, 3.5)
"""The mean lenslet's misfit over what chance gives, where its gains get no trust, and full."""


def across(lenslet: Floats | NDArray[np.bool_], frames: Floats) -> Floats:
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


def pupil_scale(psf: LightFieldPsf, frame: Floats, pixels: int) -> float | None:
    """The width of the disc in a frame's mean lenslet, over the stated one.

    None where trials have to tell: if the disc only seems narrow, or under a few beads, whose
    fringes can make it seem anything.
    """
    mean = _inner_lenslets(frame, pixels).mean(axis=(0, 1), dtype=float).ravel()
    if not mean.std() > 1e-6 * abs(mean.mean()):
        return 1.0
    light = frame - offset_level(frame, uniform_lenslet(psf, pixels))
    if not _is_extended(by_lenslet(light, pixels)):
        return None
    mean = (mean - mean.mean()) / mean.std()
    y, x = (np.indices((pixels, pixels)).reshape(2, -1) + 0.5) / pixels - 0.5

    def misfit(scale: float, droops: bool) -> float:
        """What is left beside an offset and a disc, which may be brighter on one side."""
        with suppress(RefocalError):  # A pupil that cannot be modelled is no candidate.
            disc = uniform_lenslet(psf.with_pupil(scale), pixels).ravel()
            shades = [1, y, x, droops * (y**2 + x**2)]
            terms = np.stack([*(disc * shade for shade in shades), np.ones_like(disc)], axis=1)
            amounts = np.linalg.lstsq(terms, mean)[0]
            if amounts[0] > 0:
                return float(np.std(terms @ amounts - mean))
        return 1.0

    def search(droops: bool) -> tuple[float, float]:
        low, high = np.divide(DISCS, psf.pupil_lenslets)
        steps = np.arange(np.log(min(low, DISCS[0])) // 0.08, np.log(max(high, 1)) // 0.08 + 1)
        best = min((misfit(at, droops), at) for at in np.exp(0.08 * steps).round(2).tolist())
        for step in 0.03, 0.01:
            near = (round(best[1] + way * step, 2) for way in (0, -1, 1))
            best = min((misfit(at, droops), at) for at in near)
        return best

    # A disc that dims towards its rim would pass for a narrow one, and the gains can take that.
    even, drooping = search(droops=False), search(droops=True)
    droops = drooping[0] < 0.8 * even[0]
    least, best = drooping if droops else even
    if least >= CLEAN_DISC:
        return None if best < 1 else 1.0
    return best if least < PLAINLY_BETTER * misfit(1.0, droops) else 1.0


def view_gains(measurement: Measurement, uniform: Floats) -> Floats | None:
    """The gains that all lenslets of one frame share, if it shows any. They keep its light.

    A specimen knows nothing of the lenslets, so the mean lenslet should look like a uniform plane.
    Where it does not, a solver can explain the difference only by a lattice. But fine detail
    does not quite average out, so the misfit has to stand above that of the detail. Where it does
    not, or the specimen is a few points, only the frame's even haze tells the gains. So it does
    where the mean hangs on the frame's edge, across which only some views see a blurred specimen.
    """
    light = (measurement.data - measurement.background)[0, 0].astype(float)
    weights = np.broadcast_to(measurement.weights, measurement.data.shape)[0, 0]
    gains = _haze_gains(light, weights, uniform)
    light, weights = (by_lenslet(part, len(uniform)) for part in (light, weights))
    is_extended = _is_extended(light * (weights > 0))
    # A pixel that is left out, as under dust, must not count as a dark view.
    is_seen = weights.any(axis=(0, 1))
    light, weights, disc = light[:, :, is_seen], weights[:, :, is_seen], uniform[is_seen]
    levels = np.sum(light * weights, axis=2) / np.maximum(weights @ disc, 1e-30)
    expected = np.einsum("yx,yxv->v", levels, weights)
    if is_extended and expected.min() > 0:
        mean = np.sum(light * weights, axis=(0, 1)) / expected
        detail = np.fft.rfft2((light - levels[..., None] * mean) * weights / expected, axes=(0, 1))
        k = np.hypot(np.fft.fftfreq(len(levels))[:, None], np.fft.rfftfreq(levels.shape[1]))
        chance = np.mean(np.abs(detail[k > FINE] / disc) ** 2)
        misfit = np.mean((mean / disc - 1) ** 2)
        trust = _trust(misfit, chance)
        if np.any(gains != 1):
            rim = min(RIM, min(levels.shape) // 3)
            inner = np.s_[rim:-rim, rim:-rim]
            seen = np.sum((light - levels[..., None] * mean)[inner] * weights[inner], axis=(0, 1))
            due = np.einsum("yx,yxv->v", levels[inner], weights[inner]) * disc
            by_rim = -seen / np.maximum(due, 1e-6 * expected * disc)
            beyond_haze = mean / disc - gains[is_seen]
            if by_rim @ beyond_haze > 0:
                trust *= _trust(np.mean(beyond_haze**2), np.mean(by_rim**2))
        gains[is_seen] += trust * (mean / disc - gains[is_seen])
    if np.all(gains == 1):
        return None
    gains = np.maximum(gains, 0)
    return np.asarray(np.where(is_seen, gains * disc.sum() / (gains[is_seen] @ disc), 1))


def white_gains(white: Floats, background: Floats, uniform: Floats, keeps_light: bool) -> Floats:
    """White less dark, over the discs that the model predicts anyway.

    They keep a typical lenslet's light, whatever the pupil, or else are 1 at a typical pixel.
    """
    # The frame's background is the white frame's dark level only as far as that has room for it.
    room, level = offset_level(white[0, 0], uniform), float(np.median(background))
    room = max(room, min(level, 0))
    dark = background - np.float32(max(level - room, 0))
    gains = (white - dark) / across(np.maximum(uniform, LEAST_LIT * uniform.max()), white)
    if keeps_light:
        levels = by_lenslet((white - dark)[0, 0], len(uniform)).sum(axis=(2, 3))
        levels /= uniform.sum()
    else:
        levels = by_lenslet(gains[0, 0], len(uniform))[:, :, uniform > uniform.max() / 2]
    return np.asarray(gains / np.median(levels[levels > LEAST_LIT * np.percentile(levels, 99)]))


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
    lenslets = _inner_lenslets(frame, len(uniform))
    totals = lenslets.sum(axis=(2, 3))
    if not np.isfinite(totals).any():
        return -np.inf
    mean = lenslets[totals <= np.nanpercentile(totals, 25)].mean(axis=0, dtype=float)
    between, disc = uniform <= np.percentile(uniform, 10), uniform >= np.median(uniform)
    contrast = max(uniform[disc].mean() - uniform[between].mean(), 0.1 * uniform.max())
    haze = max(mean[disc].mean() - mean[between].mean(), 0) / contrast
    return float(min(mean[between].mean(), mean.mean()) - haze * uniform[between].mean())


def _trust(misfit: float, chance: float) -> float:
    return float(np.interp(np.sqrt(misfit / max(chance, 1e-30)), SIGNIFICANT, (0, 1)))


def _is_extended(lenslets: Floats) -> bool:
    """Whether neighbouring lenslets correlate by over a half, which those under points do not."""
    if min(lenslets.shape[:2]) < 3:
        return False
    # Products of two adjacent pixels hold no noise, as squares would.
    left, right = lenslets[..., :-1].astype(float), lenslets[..., 1:]
    shared = min(np.mean(left[1:] * right[:-1]), np.mean(left[:, 1:] * right[:, :-1]))
    return bool(shared > abs(np.mean(left * right)) / 2)


def _inner_lenslets(frame: Floats, pixels: int) -> Floats:
    """All but the outermost, which may hang over the frame's edge."""
    lenslets = by_lenslet(frame, pixels)
    return lenslets[1:-1, 1:-1] if min(lenslets.shape[:2]) > 4 else lenslets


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
