"""A channel's real optics for its user: in figures, in advice and as a picture."""

import math
from typing import Any

import numpy as np

from refocal.io.picture import Panel, Projections
from refocal.model.geometry import Floats
from refocal.model.psf import PsfModel
from refocal.optics.aberrations import AberratedPsf, Aberrations
from refocal.optics.zernike import zernike
from refocal.pipeline.setup import FROM_DATA, ChannelSetup

NAMES = {"astigmatism": (3, 5), "coma": (7, 8), "trefoil": (6, 9), "spherical": (12,)}
CAUSES = {
    "astigmatism": "Astigmatism suggests a bent dichroic mirror, or a strained coverslip.",
    "coma": "Coma suggests a tilted coverslip, or a field far from the axis.",
    "trefoil": "Trefoil suggests a lens or a mirror that is clamped too tightly.",
}
NOTABLE_WAVES, NOTABLE_INDEX = 0.025, 0.02
"""The least departures that get advice. Such a wavefront dims a point by 2.5%."""
SHADES = " .:-=+*#%@"


def given(psf: PsfModel) -> Aberrations:
    return psf.given_aberrations if isinstance(psf, AberratedPsf) else Aberrations()


def wavefront(found: Aberrations, rows: int, columns: int) -> Floats:
    """The wavefront in waves, along the image's y and x. It is NaN outside the pupil."""
    y, x = ((2 * np.arange(count) + 1) / count - 1 for count in (rows, columns))
    rho, azimuth = np.hypot(y[:, None], x), np.arctan2(y[:, None], x)
    waves = sum(rms * zernike(j, rho, azimuth) for j, rms in found.zernike.items())
    return np.where(rho <= 1, waves, np.nan)


def strehl_ratio(found: Aberrations) -> float:
    """A point's brightness on the axis, relative to that without the Zernike terms."""
    waves = wavefront(found, 128, 128)
    return float(abs(np.exp(2j * np.pi * waves[np.isfinite(waves)]).mean()) ** 2)


def wavefront_record(channel: ChannelSetup) -> dict[str, Any] | None:
    """The figures of a fit, if there was one."""
    if not (fit := channel.wavefront_fit):
        return None
    found = given(channel.psf)
    return {
        "rms_waves": round(math.hypot(*found.zernike.values()), 3),
        "strehl_ratio": round(strehl_ratio(found), 2),
        "standard_errors": fit.errors,
        "patches": fit.patches,
        "held_out_gain": round(fit.gain, 3),
        "suggests": advice(channel),
    }


def wavefront_rows(channel: ChannelSetup) -> dict[str, str]:
    """Each departure with its standard error, and the Strehl ratio, by label."""
    psf, found, fit = channel.psf, given(channel.psf), channel.wavefront_fit
    if not isinstance(psf, AberratedPsf):
        return {}

    def error(term: str) -> str:
        return f" +- {fit.errors[term]:.3f}" if fit and term in fit.errors else ""

    rows = {}
    for term, indices in NAMES.items():
        if any(parts := [found.zernike.get(j, 0.0) for j in indices]):
            size = math.hypot(*parts) if len(parts) > 1 else parts[0]
            rows[term] = f"{size:.3f}{error(term)} waves RMS"
    named = {j for indices in NAMES.values() for j in indices}
    rows |= {
        f"Zernike term {j}": f"{rms:.3f} waves RMS"
        for j, rms in found.zernike.items()
        if j not in named
    }
    if found.pupil_scale < 1:
        rows["effective NA"] = f"{found.pupil_scale * psf.na:.3g}"
    if found.rim_transmission < 1:
        rows["transmission at the pupil's rim"] = f"{found.rim_transmission:.2g}"
    if found.effective_sample_index:
        rows["effective sample index"] = f"{found.effective_sample_index:.3f}{error('mountant')}"
    elif fit and channel.origins.get("microscope.sample_index") == FROM_DATA:
        rows["sample index"] = f"{psf.sample_index:.3f}{error('mountant')}"
    if found.zernike:
        rows["Strehl ratio"] = f"{strehl_ratio(found):.2f}"
    return rows


def advice(channel: ChannelSetup) -> list[str]:
    """What may have caused each notable departure."""
    psf, found = channel.psf, given(channel.psf)
    if not isinstance(psf, AberratedPsf):
        return []
    errors = channel.wavefront_fit.errors if channel.wavefront_fit else {}

    def is_notable(term: str, size: float, least: float = NOTABLE_WAVES) -> bool:
        return size > max(least, 2 * errors.get(term, 0))

    sizes = {term: math.hypot(*(found.zernike.get(j, 0) for j in NAMES[term])) for term in NAMES}
    sentences = [cause for term, cause in CAUSES.items() if is_notable(term, sizes[term])]
    if is_notable("spherical", sizes["spherical"]):
        # Path through a denser medium than the immersion adds to the term, and a thinner one takes.
        is_dense = found.zernike[12] > 0
        cause = f"a coverslip that is {'thicker' if is_dense else 'thinner'} than the lens or its "
        cause += "correction collar is set for"
        if abs(psf.immersion_index - psf.coverslip_index) < NOTABLE_INDEX:
            cause = f"an oil whose index is too {'high' if is_dense else 'low'} at this temperature"
            cause += ", or a correction collar that is off"
        caveat = " If input.z_direction is wrong, it is the opposite."
        sentences.append(f"The spherical aberration suggests {cause}.{caveat}")
    index = psf.blurring_index
    if is_notable("mountant", abs(index - float(psf.sample_index)), NOTABLE_INDEX):
        sentences.append(
            f"The blur grows with depth as in a mountant of index {index:.2f}, not the stated "
            f"{psf.sample_index:g}. If that is so, correct sample_index, which sets the z step. "
            "In a dim or a confocal stack, spherical aberration can look the same."
        )
    if found.pupil_scale < 1:
        sentences.append(
            f"The lens acts as one of NA {found.pupil_scale * psf.na:.2f}, which suggests a partly "
            "closed iris, a beam that does not fill the pupil, or a wrong pixel size."
        )
    return sentences


def shaded(found: Aberrations) -> list[str]:
    """The wavefront as lines of text, from the lowest in dots to the highest in @."""
    waves = wavefront(found, 9, 19)
    shares = (waves - np.nanmin(waves)) / (np.nanmax(waves) - np.nanmin(waves) or 1)
    steps = np.nan_to_num(1 + np.rint(shares * (len(SHADES) - 2))).astype(int)
    return ["".join(SHADES[step] for step in line) for line in steps]


def wavefront_panel(found: Aberrations, suffix: str = "") -> Panel:
    waves = wavefront(found, 192, 192)
    most = float(f"{np.nanmax(np.abs(waves)):.2g}")
    return Panel(
        f"Wavefront{suffix}, Strehl ratio {strehl_ratio(found):.2f}",
        Projections.of(np.nan_to_num(waves, nan=-most)[None]),
        (1, 1, 1),
        levels=(-most, most),
        unit="waves",
        has_scale=False,
    )
