"""A file's metadata, by recipe key. Placeholder values are filtered out here."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

StatedVoxel = tuple[float | None, float | None, float | None]


@dataclass(frozen=True)
class MetadataValue:
    value: Any
    """None if the file is ambiguous or unsupported here, so that the recipe has to give it."""
    origin: str
    """Where the value was found, in words. For None, a sentence that says why."""


Metadata = dict[str, MetadataValue]


@dataclass(frozen=True)
class ChannelMetadata:
    name: str = ""
    metadata: Mapping[str, MetadataValue] = field(default_factory=dict)
    transmitted: bool = False
    """Bright field, DIC or phase contrast, to which no fluorescence model applies."""


DECONVOLVED = "The file says that it is already deconvolved. Restore the raw recording instead."

_PLAUSIBLE = {
    "microscope.na": (0.01, 1.8),
    "microscope.immersion_index": (1.0, 1.9),
    "microscope.magnification": (0.5, 300.0),
    "microscope.emission_nm": (300.0, 1100.0),
    "microscope.excitation_nm": (250.0, 1800.0),
    "microscope.pinhole_au": (0.05, 50.0),
    "microscope.physical_pinhole_um": (1.0, 5000.0),  # No model takes it; `init` mentions it.
    "input.time_step_s": (1e-6, 1e7),
    "camera.offset": (1.0, 65535.0),
}
_KEYS = {key.partition(".")[2]: key for key in _PLAUSIBLE}
_PIXEL_UM = (1e-3, 80.0)  # Print resolutions start just above: 300 dpi is 85 um.
_STEP_UM = (1e-3, 1e3)
_USUAL_STEP_UM = (0.02, 20.0)  # Positions in millimetres or nanometres fall outside.
_EVEN_WITHIN = 0.02  # of a step

_MICROMETRES = {
    **dict.fromkeys(("um", "µm", "μm", r"\u00b5m", "micron", "micrometer", "micrometre"), 1.0),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1e3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 1e4),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
    **dict.fromkeys(("å", "angstrom"), 1e-4),
}
_SECONDS = {
    **dict.fromkeys(("s", "sec", "second"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
    **dict.fromkeys(("us", "µs", "microsecond"), 1e-6),
    **dict.fromkeys(("min", "minute"), 60.0),
    **dict.fromkeys(("h", "hr", "hour"), 3600.0),
}
_SILICONE, _OIL = 1.406, 1.518
_IMMERSIONS = {
    r"(?<![a-wyz])sil(icone?)?(?![a-z])|apo ?\d+xs\d?\b": _SILICONE,  # Olympus: UPLSAPO60XS2
    r"\bglyc": 1.456,
    r"\boil\b": _OIL,
    r"\b(water|w|wi)\b": 1.333,
    r"\b(air|dry)\b": 1.0,
}
_SAME_MEDIUM = 0.05  # in refractive index
# The first match wins: vendors list "widefield" beside "confocal", and that beside the others.
_MODALITIES = {
    "two-photon": r"(multi|two|2).?photon",
    "spinning-disk": r"spinning.?dis[ck]",
    "confocal": r"confocal",
    "widefield": r"wide.?field|camera",
}
# These are listed beside one of the above, whose PSF they do not have.
_UNMODELLED = {
    "STED": r"\bSTED\b",
    "SoRa": r"\bsora\b",
    "Live-SR (liveSR)": r"\blive.?SR\b",
    "a lattice light sheet": r"lattice.?light",
    "a light sheet": r"light.?sheet|\b(di)?SPIM\b",
    "instant SIM (iSIM)": r"\biSIM\b",
    "structured illumination (SIM)": r"structured.?illum|apotome|\bSIM(HR|DWF)?\b|\bVCS\b",
    "TIRF": r"\bTIRF\b|total.?internal",
    "single-molecule localisation": r"single.?molecule|\b(PALM|PalHR|d?STORM)\b",
    "a slit or swept-field confocal": r"slit|swept.?field",
    "a re-scan confocal (RCM)": r"\bRCM\b",
    "aperture correlation (DSD)": r"\bdsd|aperture.?correlation",
    "second-harmonic generation": r"second.?harmonic",
    "near-field scanning": r"near.?field",
}
_TRANSMITTED = re.compile(
    r"(tl[ _-]?)?(bright(.?field)?|bf|dic|phase(.?contrast)?|trans(mitted|mission)?(.?light)?"
    r"|td|t.?pmt|esid|chd)([ _-]?t?\d+)?",
    re.IGNORECASE,
)


def is_by_refocal(software: str) -> bool:
    """Whether refocal wrote a file, with or without a mark. Its axes are then settled."""
    return software.partition(": ")[0] == "refocal"


def number(value: object) -> float | None:
    """A finite number from whatever a file holds, or None."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return None
    return result if math.isfinite(result) else None


def scaled(value: object, factor: float | None) -> float | None:
    amount = number(value)
    return None if amount is None or factor is None else amount * factor


def micrometres(value: object, unit: object) -> float | None:
    return scaled(value, _factor(_MICROMETRES, unit))


def seconds(value: object, unit: object) -> float | None:
    return scaled(value, _factor(_SECONDS, unit))


def _factor(units: Mapping[str, float], unit: object) -> float | None:
    name = str(unit).strip().lower()
    return units.get(name) or (units.get(name.removesuffix("s")) if len(name) > 3 else None)


def _within(value: object, bounds: tuple[float, float]) -> float | None:
    amount = number(value)
    if amount is None or not bounds[0] <= abs(amount) <= bounds[1]:
        return None
    return float(f"{abs(amount):.7g}")  # Files hold single precision, or converted units.


def stated(origin: str, **values: object) -> Metadata:
    """Metadata from those numbers that are plausible, each named by the last part of its key."""
    checked = {_KEYS[name]: _within(v, _PLAUSIBLE[_KEYS[name]]) for name, v in values.items()}
    return {
        key: MetadataValue(value, origin) for key, value in checked.items() if value is not None
    }


def sampling(
    origin: str, voxel_um: Sequence[object], z_um: Sequence[float | None] = ()
) -> Metadata:
    """The voxel size, and the planes' true positions if they are uneven."""
    step = _within(voxel_um[0], _STEP_UM)
    height, width = (_within(size, _PIXEL_UM) for size in voxel_um[1:])
    if {height, width} <= {1.0, None}:  # What software writes when nobody has calibrated it.
        step, height, width = (None if step == 1 else step), None, None
    values: Metadata = {}
    travel, source = _travel(z_um), f"the planes' positions in {origin}"
    if travel and not is_ordered(travel):
        # A drive that stood still, while another moved the focus, only jitters.
        if np.ptp(travel) > (step / 2 if step and step != 1 else 5 * _USUAL_STEP_UM[0]):
            values["input.travel_um"] = MetadataValue(travel, source)
    elif travel:
        mean = travel[-1] / (len(travel) - 1)
        is_uneven = np.abs(travel - mean * np.arange(len(travel))).max() > _EVEN_WITHIN * mean
        # Otherwise the positions are in another unit, or belong to a drive that stood still.
        may_be_focus = _within(mean, _USUAL_STEP_UM) and (step == 1 or travel[-1] > (step or 0) / 2)
        if (
            not step
            or np.isclose([mean, *np.diff(travel)], step, 0.25).any()
            or (may_be_focus and (step == 1 or (is_uneven and mean > step)))
        ):
            if is_uneven:
                values["input.travel_um"] = MetadataValue(travel, source)
                step = None
            if not step or not math.isclose(mean, step, rel_tol=_EVEN_WITHIN):
                step = _within(mean, _STEP_UM)
        elif may_be_focus:
            why = f"The focus step is given as {step:g} um, but {source} are {mean:.3g} um apart."
            values, step = undetermined("input.step_um", why), None
    if step or height or width or values:
        values["input.voxel_um"] = MetadataValue((step, height, width), origin)
    return values


def _travel(z_um: Sequence[float | None]) -> tuple[float, ...]:
    """Each plane's distance from the first, positive in the direction that most steps take."""
    positions = np.array(z_um, float)
    if positions.size < 2 or np.isnan(positions).any():
        return ()
    sign = -1 if np.sign(np.diff(positions)).sum() < 0 else 1
    return tuple((sign * (positions - positions[0]) + 0.0).round(6).tolist())


def is_ordered(travel_um: Sequence[float]) -> bool:
    """Whether each plane lies beyond the one before it."""
    return bool((np.diff(travel_um) > 0).all())


def undetermined(key: str, why: str) -> Metadata:
    """Metadata that leaves a key for the recipe to give, with the reason."""
    return {key: MetadataValue(None, why)}


def objective(
    origin: str, name: object = "", immersion: object = "", index: object = None
) -> Metadata:
    """An objective's metadata, from a name such as "63x/1.40 Oil" and the stated immersion."""
    engraved = re.search(r"(?<![\d.])(\d{1,3}(?:\.\d+)?) ?x(?: ?/ ?(\d\.\d+))?", str(name), re.I)
    magnification, na = engraved.groups() if engraved else (None, None)
    values = stated(f"the objective's name in {origin}", magnification=magnification, na=na)
    if model := str(name or "").strip():
        values["microscope.objective"] = MetadataValue(model, origin)  # Only outputs take it.
    named, listed = _usual_index(name), _usual_index(immersion)
    if (named, listed) == (_SILICONE, _OIL):  # OME's list of media has no other word for it.
        listed = None
    for text, usual in ((name, named), (immersion, listed)):
        values |= stated(f'the usual index for "{text}" in {origin}', immersion_index=usual)
    values |= stated(origin, immersion_index=index)
    key = "microscope.immersion_index"
    if named and abs(values[key].value - named) > _SAME_MEDIUM:
        values |= undetermined(
            key,
            f'The objective "{str(name).strip()}" is made for an immersion index of {named:g}, '
            f"but {origin} gives {values[key].value:g}.",
        )
    return values


def _usual_index(text: object) -> float | None:
    words = str(text).replace("_", " ")
    media = {index for word, index in _IMMERSIONS.items() if re.search(word, words, re.I)}
    if media == {_SILICONE, _OIL}:
        return _SILICONE
    return media.pop() if len(media) == 1 else None  # A multi-immersion objective names several.


def modality(origin: str, description: object) -> Metadata:
    """The microscope that a vendor's words or flags name."""
    for name, pattern in _UNMODELLED.items():
        if re.search(pattern, str(description), re.IGNORECASE):
            but = "no computed PSF is made for that"
            if name.endswith("light sheet"):
                but = "the model `light-sheet` suits only a Gaussian sheet"
            why = f"The microscope is {name}, by {origin}, and {but}."
            return undetermined("microscope.name", why)
    for name, pattern in _MODALITIES.items():
        if re.search(pattern, str(description), re.IGNORECASE):
            return {"microscope.name": MetadataValue(name, origin)}
    return {}


def scanned(origin: str, lasers_nm: Sequence[float | None], band_nm: Sequence[object]) -> Metadata:
    """The metadata of a point scanner's channel, from its lasers and its detection band."""
    lasers = [line for line in lasers_nm if line]
    low, high = (number(edge) or 0.0 for edge in band_nm)
    emission = (low + high) / 2 if low and high else None
    two_photon = bool(lasers) and min(lasers) > max(690, emission or 0)
    # Of several lasers, the nearest below the band is the one that excites its dye.
    below = max((line for line in lasers if line < low + 5), default=None)
    return (
        stated(
            f"the middle of {low:.0f} to {high:.0f} nm, the band in {origin}", emission_nm=emission
        )
        | stated(origin, excitation_nm=lasers[0] if len(lasers) == 1 else below)
        | modality(origin, "two-photon" if two_photon else "confocal")
    )


def channel(
    name: object = "", values: Metadata | None = None, transmitted: bool = False
) -> ChannelMetadata:
    text = str(name or "")
    return ChannelMetadata(
        text, values or {}, transmitted or bool(_TRANSMITTED.fullmatch(text.strip()))
    )
