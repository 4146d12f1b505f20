"""`aberrations: auto` and `sample_index: auto` for a setup's channels."""

from dataclasses import replace

import numpy as np

from refocal.estimation.geometry.sampling import can_show, subdivision
from refocal.estimation.geometry.stack_sample import Samples, StackSample
from refocal.estimation.samples import brightness
from refocal.optics.aberrations import AberratedPsf, Aberrations, WavefrontFit
from refocal.pipeline.resolve import DEFAULT
from refocal.pipeline.setup import FROM_DATA, ChannelSetup, Setup

DIGITS = 3
SURE_INDEX = 0.02
"""A fitted index with a larger standard error gets a note."""
MATCHED = 0.01
"""A fitted index this near the immersion's leaves nothing to show the z direction."""
UNDIRECTED = (
    "The fitted index matches the immersion's, so the stack does not show its z direction. It is "
    "taken to run into the sample. If it does not, give input.z_direction."
)
TIE = (
    "The stack hardly shows its z direction: with some spherical aberration, the other one fits "
    "as well. Give input.z_direction if you know it."
)


def with_wavefront(setup: Setup, samples: Samples) -> Setup:
    """The setup with its real optics. Channels that share a lens share the clearest one's fit."""
    is_placed = False
    while asking := [each for each in setup.channels if asks_for_fit(each)]:
        lead = max(asking, key=lambda each: brightness(each).std(dtype=float))
        setup, found, fit = _fitted(setup, lead, samples[lead.index], is_placed)
        if _lacks_index(lead):
            setup = replace(setup, findings=(*setup.findings, *_unsure_index(lead, found, fit)))
        alike = {each.index for each in asking if _request(each) == _request(lead)}
        channels = (
            _with_values(each, found, fit) if each.index in alike else each
            for each in setup.channels
        )
        setup, is_placed = replace(setup, channels=tuple(channels)), True
    return setup


def asks_for_fit(channel: ChannelSetup) -> bool:
    psf = channel.psf
    return isinstance(psf, AberratedPsf) and (psf.aberrations == "auto" or _lacks_index(channel))


def lens(psf: AberratedPsf) -> tuple[object, ...]:
    """What channels agree in if their light takes the same path."""
    return psf.name, psf.pupil(500.0), psf.aberrations, psf.start_aberrations


def _request(channel: ChannelSetup) -> tuple[object, ...]:
    assert isinstance(channel.psf, AberratedPsf)
    return lens(channel.psf), _lacks_index(channel), channel.open_terms


def _lacks_index(channel: ChannelSetup) -> bool:
    return any(each.key == "sample_index" for each in channel.psf_parameters)


def _unsure_index(channel: ChannelSetup, found: Aberrations, fit: WavefrontFit | None) -> list[str]:
    assert isinstance(channel.psf, AberratedPsf)
    if not fit:
        cause = "The stack is too small to fit"
    elif not found.effective_sample_index:
        cause = "No other index explains the stack better"
    elif (error := fit.errors.get("mountant", 0)) > SURE_INDEX:
        cause = f"The stack shows the index only to +- {error:.2f}"
    else:
        return []
    index = found.effective_sample_index or channel.psf.sample_index
    return [
        f"{cause}, so microscope.sample_index is taken as {index:g}. "
        "It sets the z step, so give it if you know it."
    ]


def _fitted(
    setup: Setup, channel: ChannelSetup, sample: StackSample, is_placed: bool
) -> tuple[Setup, Aberrations, WavefrontFit | None]:
    """The setup with any better placement, the values, and the fit if the data allowed one."""
    psf, whole = channel.psf, setup.acquisition
    assert isinstance(psf, AberratedPsf)
    stated = psf.given_aberrations.but(wavelength_nm=psf.wavefront_nm)
    if not (setup.preprocessor.is_identity and can_show(setup.operator, psf, whole)):
        return setup, stated, None
    # These load much of SciPy.
    from refocal.estimation.wavefront.mirror import mirrored
    from refocal.estimation.wavefront.search import Search
    from refocal.estimation.wavefront.terms import (
        DIRECTION,
        FOCUS,
        MOUNTANT,
        TERMS,
        standard_errors,
        with_vector,
    )
    from refocal.estimation.wavefront.trials import Trials

    unknown = ["mountant"] * _lacks_index(channel)
    asked = {*channel.open_terms * (psf.aberrations == "auto"), *unknown}
    if whole.skew and not unknown:  # Most scans run along the coverslip, and so get no deeper.
        asked.discard("mountant")
    may_move = sample.whole.first_focus_um is None and not is_placed
    may_turn = sample.whole.z_direction is None and not is_placed
    # Under matched indices, a great depth in another mountant would mimic spherical aberration.
    if psf.varies_with_depth and may_move:
        asked.add("focus")
    terms = [term for term in TERMS if term in asked]
    patches = sample.patches(finer=subdivision(psf, whole))
    search = Search(Trials(patches, psf, whole), terms, unknown)
    values = search.run(may_move, may_turn)
    # The placement went by a guessed index, which these values no longer have.
    is_undirected = may_turn and unknown and abs(values[MOUNTANT] - psf.immersion_index) < MATCHED
    if is_undirected and values[DIRECTION] < 0:
        values = mirrored(search.trials, values, may_move)
    count = len(patches.measurement.data)
    fit = WavefrontFit(standard_errors(search.steps.errors), count, search.gain)
    is_moved = values != search.start
    found, placed = with_vector(psf, whole, np.where(is_moved, values.round(DIGITS), values))
    origins, notes = dict(setup.origins), setup.findings
    if is_moved.any():
        origins.setdefault("input.z_direction", DEFAULT)  # Its sign now matters.
    if is_moved[FOCUS]:
        origins["input.first_focus_um"] = FROM_DATA
    if is_moved[DIRECTION]:
        origins["input.z_direction"] = FROM_DATA
        notes = tuple(note for note in notes if "direction" not in note)
    if is_undirected:
        origins["input.z_direction"] = DEFAULT
        notes = (*(note for note in notes if "direction" not in note), UNDIRECTED)
    if search.is_tied and not any("direction" in note for note in notes):
        notes += (TIE,)
    setup = replace(setup, acquisition=placed, origins=origins, findings=notes)
    if not is_moved.any():
        return setup, stated, fit
    return setup, found.given_aberrations.but(wavelength_nm=psf.wavefront_nm), fit


def _with_values(
    channel: ChannelSetup, found: Aberrations, fit: WavefrontFit | None
) -> ChannelSetup:
    psf = channel.psf
    assert isinstance(psf, AberratedPsf)
    found, keys = found.at(psf.wavefront_nm), []
    if _lacks_index(channel):
        keys.append("sample_index")
        psf = psf.but(sample_index=found.effective_sample_index or psf.sample_index)
        found = found.but(effective_sample_index=None)
    if psf.aberrations == "auto":
        keys.append("aberrations")
        psf = psf.but(aberrations="none" if found == Aberrations() else found)
    if fit and (shared := channel.wavefront_fit):  # A batch fitted the lens on one of its files.
        fit = replace(shared, errors=shared.errors | fit.errors)
    others = tuple(each for each in channel.psf_parameters if each.key != "sample_index")
    return channel.estimated(
        *(f"microscope.{key}" for key in keys if fit),
        psf=psf.but(start_aberrations=None),
        psf_parameters=others,
        wavefront_fit=fit or channel.wavefront_fit,
    )
