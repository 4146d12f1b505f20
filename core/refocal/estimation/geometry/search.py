"""The search for a stack's first focus and z direction. The default is the coverslip."""

from dataclasses import replace
from typing import Any

import numpy as np

from refocal.estimation.geometry.search_range import SearchRange
from refocal.estimation.geometry.stack_sample import StackSample
from refocal.estimation.geometry.trials import refined
from refocal.model.geometry import Acquisition
from refocal.model.psf import RadialPsf, SampledPsf

TIED, UNLIKE = 0.98, 0.85
"""A candidate with this share of the best score is a rival, if it is less alike than this."""
WORTH_A_TRIAL = 0.8
"""The share of the best score at which the other direction gets a trial restoration too."""
TRIAL_CYCLES, HAZY_TRIAL_CYCLES = 12, 26
"""The width of a trial's column. The direction shows in haze, which needs the wider one."""
LEAST_SPOT_MOMENT = 3000
"""The moment below which smooth structures pass for deep ones, so that trials have to follow."""

TIE = "Quite different placements explain the stack equally well"
DEFAULTS = {"first_focus_um": "to lie at the coverslip", "z_direction": "to run into the sample"}

Keys = tuple[str, ...]
Placed = tuple[Acquisition, Keys, str]
"""An acquisition, its keys that were assumed, and what the user should know about the choice."""


def find_geometry(sample: StackSample, acquisition: Acquisition) -> Placed:
    """Fills in the operator's unknowns."""
    operator, psf = sample.operator, sample.psf
    keys = operator.unknowns(psf, acquisition)
    if not keys:
        return acquisition, (), ""
    if not isinstance(psf, RadialPsf | SampledPsf):
        return _assumed(acquisition, keys, f"The microscope {psf.name} gives no PSF to search with")
    search_range = SearchRange(psf, acquisition)
    if search_range.is_irrelevant():
        # The search sees only the mean over the azimuth, and the direction turns astigmatism.
        if "z_direction" in keys and isinstance(psf, RadialPsf) and not psf.is_round:
            return _assumed(acquisition, keys, "These optics do not show how the stack lies")
        note = f"With these optics, the result hardly changes with {_names(keys)}."
        return _at_coverslip(acquisition, keys), keys, note
    if not search_range.has_enough_planes():
        return _assumed(acquisition, keys, "There are too few planes to show where the image lies")

    patches = search_range.patches(sample.picker)
    if not np.ptp(patches, axis=(2, 3)).any():
        note = f"The stack is featureless, so nothing depends on {_names(keys)}."
        return _at_coverslip(acquisition, keys), keys, note
    if not search_range.are_wide_enough(patches):
        return _assumed(acquisition, keys, "The stack is too narrow to show where it lies")
    peaks = search_range.peaks(patches)
    if not peaks.show_structure:
        cause = "The stack has too little fine structure above its noise to show where it lies"
        return _assumed(acquisition, keys, cause)

    ranking = search_range.rank(peaks)
    tied = ranking.shares > TIED
    rivals = tied & (ranking.correlations < UNLIKE)
    own = search_range.signs.index(ranking.z_sign)
    undecided = {"first_focus_um": rivals.any(), "z_direction": np.delete(rivals, own, 0).any()}
    open_keys = tuple(key for key in keys if undecided[key])
    is_even = "first_focus_um" in keys and search_range.blurs_evenly()
    is_smooth = "first_focus_um" in keys and ranking.moment < LEAST_SPOT_MOMENT and not is_even
    found = _filled(acquisition, keys, round(ranking.first_focus_um, 2), ranking.z_sign)
    if open_keys and not is_smooth:
        return _assumed(found, open_keys, TIE)
    if is_even or is_smooth:
        may_turn = bool(np.delete(ranking.shares, own, 0).max(initial=0) > WORTH_A_TRIAL)
        cycles = TRIAL_CYCLES if is_even else HAZY_TRIAL_CYCLES
        column, binning = sample.picker.column(search_range.size(cycles))
        (step, dy, dx), (_, planes, rows, columns) = found.spacing_um, column.data.shape
        voxel_um = step, binning * dy, binning * dx
        seen = replace(found, shape=(planes, rows, columns), voxel_um=voxel_um)
        best, is_tied = refined(
            operator, psf, seen, ranking.lit_um, column, may_turn, sample.device
        )
        if is_tied and "z_direction" in open_keys:
            return _assumed(found, open_keys, TIE)
        return replace(best, shape=found.shape, voxel_um=found.voxel_um), (), ""
    if np.delete(tied, own, 0).any():
        return found, (), "Either z direction fits, and gives much the same result."
    return found, (), ""


def _filled(acquisition: Acquisition, keys: Keys, first: float, sign: int) -> Acquisition:
    values: dict[str, Any] = {
        "first_focus_um": first,
        "z_direction": "into-sample" if sign > 0 else "toward-coverslip",
    }
    return replace(acquisition, **{key: values[key] for key in keys})


def _at_coverslip(acquisition: Acquisition, keys: Keys) -> Acquisition:
    """With these keys set so that the planes run into the sample, and the shallowest is at 0."""
    directed = _filled(acquisition, keys, 0.0, 1)
    return _filled(directed, keys, round(abs(float(directed.focus_um.min())), 6), 1)


def _assumed(acquisition: Acquisition, keys: Keys, cause: str) -> Placed:
    taken = " and ".join(DEFAULTS[key] for key in keys)
    note = f"{cause}, so it is taken {taken}. If it does not, give {_names(keys)}."
    return _at_coverslip(acquisition, keys), keys, note


def _names(keys: Keys) -> str:
    return " and ".join(f"input.{key}" for key in keys)
