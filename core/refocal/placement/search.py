"""Finds what an operator does not know of a stack's place, goes on without it, or asks for it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from refocal.arrays.device import Device
from refocal.camera.noise import Raw
from refocal.camera.sensor import Sensor
from refocal.contracts.geometry import Acquisition, Shape
from refocal.contracts.operator import Operator
from refocal.contracts.psf import Floats, PsfModel, RadialPsf, SampledPsf
from refocal.errors import RefocalError
from refocal.placement.filters import Filters, likeness
from refocal.placement.patches import best_patches
from refocal.placement.peaks import Peaks
from refocal.placement.scores import Ranking, rank

PATCH_CYCLES = 18
PATCHES = 4, 16
"""The least, and the most for a large field."""
PATCH_PLANES = 1200
"""The most resolved planes in all patches together, which bounds the time."""
FEWEST_PLANES, FEWEST_CYCLES = 5, 2
DEEPEST_UM = 200.0
USUAL_DEPTH_UM = 50.0
SAME = 0.95
"""Filters this alike give the same result."""
TIED, UNLIKE = 0.98, 0.8
"""A placement with this share of the best score is a rival, if it is less alike than this."""

ADVICE = {
    "first_focus_um": "the focus of the first plane, in micrometres of stage travel from the "
    "coverslip into the sample",
    "z_direction": "into-sample or toward-coverslip",
}


@dataclass(frozen=True)
class Placement:
    acquisition: Acquisition
    note: str = ""
    """What the user should know about how it was chosen."""


def find_placement(
    operator: Operator[Any],
    psf: PsfModel,
    acquisition: Acquisition,
    frame: Raw,
    sensor: Sensor,
    device: Device,
    origin: Shape = (0, 0, 0),
) -> Placement:
    """Fills in the operator's unknowns, from a raw frame (z, y, x) or a column of one."""
    keys = operator.unknowns(psf, acquisition)
    if not keys:
        return Placement(acquisition)
    if not isinstance(psf, RadialPsf | SampledPsf):
        _ask(keys, f"the microscope {psf.name} gives no PSF to search with")
    search = _Search(psf, acquisition)
    names = " and ".join(f"input.{key}" for key in keys)
    assumed = _filled(acquisition, keys, 0.0, 1)
    if search.is_moot():
        return Placement(assumed, f"With these optics, {names} hardly change the result.")

    patches = search.patches(frame, sensor, origin)
    if not np.ptp(patches, axis=(2, 3)).any():
        return Placement(assumed, f"The stack is featureless, so {names} change nothing.")
    if not search.can_read(patches):
        _ask(keys, "the stack is too small to show where it lies")
    peaks = search.peaks(patches)
    if not peaks.show_structure:
        _ask(keys, "the stack has too little fine structure above its noise to show where it lies")

    ranking = search.rank(peaks, device)
    tied = ranking.shares > TIED
    rivals = tied & (ranking.likeness < UNLIKE)
    own = search.signs.index(ranking.z_sign)
    undecided = {"first_focus_um": rivals.any(), "z_direction": np.delete(rivals, own, 0).any()}
    if open_keys := tuple(key for key in keys if undecided[key]):
        _ask(open_keys, "quite different values explain the stack equally well")
    found = _filled(acquisition, keys, round(ranking.first_focus_um, 2), ranking.z_sign)
    if np.delete(tied, own, 0).any():
        return Placement(
            found, "Either z direction fits the stack, and gives much the same result."
        )
    return Placement(found)


@dataclass(frozen=True)
class _Search:
    psf: RadialPsf | SampledPsf
    acquisition: Acquisition

    @property
    def nyquist_um(self) -> tuple[float, float]:
        step, *pixel = self.acquisition.spacing_um
        return self.psf.nyquist_um() or (step, max(pixel))

    @property
    def sample_um(self) -> float:
        return max(self.nyquist_um[0], self.acquisition.spacing_um[0])

    @cached_property
    def top_per_um(self) -> float:
        """The highest lateral frequency that is looked at."""
        filters = self._coarse_filters(0.5 / self.nyquist_um[1])
        return min(filters.passband_per_um(0.0), 0.5 / max(self.acquisition.spacing_um[1:]))

    @property
    def travel_um(self) -> Floats:
        focus = self.acquisition.focus_um
        return np.asarray(np.abs(focus - focus[0]))

    @property
    def signs(self) -> tuple[int, ...]:
        return (self.acquisition.z_sign,) if self.acquisition.z_direction else (1, -1)

    def depth_range_um(self, deepest_um: float) -> tuple[float, float]:
        """The depths whose PSFs may be in view, if the stack starts no deeper than this."""
        if not self.psf.varies_with_depth:
            return 0.0, 0.0
        if isinstance(self.psf, SampledPsf):
            return self.psf.known_depths_um[0], self.psf.known_depths_um[-1]
        first, span = self.acquisition.first_focus_um, float(self.travel_um[-1])
        if first is None:
            return 0.0, deepest_um + span
        depths = np.linspace(0, 4 * (abs(first) + span) + 1, 200)
        low, high = np.interp([first - span, first + span], self.psf.best_focus_um(depths), depths)
        return float(low), float(high)

    def is_moot(self) -> bool:
        """Whether the PSF is much the same at any usual depth, and from either side."""
        filters = self._coarse_filters(self.top_per_um)
        ends = np.array([filters.at(depth) for depth in self.depth_range_um(USUAL_DEPTH_UM)])
        if not self.acquisition.z_direction and self.acquisition.shape[0] > 1:
            ends = np.concatenate([ends, ends.conj()])
        return bool(likeness(ends, filters.lateral).min() > SAME)

    def patches(self, frame: Raw, sensor: Sensor, origin: Shape) -> Floats:
        pixel = self.acquisition.spacing_um[1:]
        height, width = (
            min(round(PATCH_CYCLES / self.top_per_um / spacing), size)
            for spacing, size in zip(pixel, frame.shape[1:], strict=True)
        )
        count = np.clip(frame[0].size // (2 * height * width), *PATCHES)
        affordable = math.ceil(PATCH_PLANES / (1 + self.travel_um[-1] / self.sample_um))
        grain = min(round(1 / (self.top_per_um * max(pixel))), height, width)
        return best_patches(frame, sensor, origin, (height, width), min(count, affordable), grain)

    def can_read(self, patches: Floats) -> bool:
        extent = np.multiply(patches.shape[2:], self.acquisition.spacing_um[1:]).max()
        resolved = 1 + self.travel_um[-1] / self.sample_um
        return bool(resolved >= FEWEST_PLANES and extent * self.top_per_um >= FEWEST_CYCLES)

    def peaks(self, patches: Floats) -> Peaks:
        _, dy, dx = self.acquisition.spacing_um
        return Peaks(patches, self.travel_um, (dy, dx), self.sample_um, self.top_per_um)

    def rank(self, peaks: Peaks, device: Device) -> Ranking:
        filters = Filters(self.psf, self.nyquist_um, peaks.axial, peaks.lateral)
        depths = self.depth_range_um(DEEPEST_UM)
        return rank(peaks, filters, depths, self._firsts_um(depths[1]), self.signs, device)

    def _coarse_filters(self, top_per_um: float) -> Filters:
        axial = np.linspace(-0.5, 0.5, 33) / self.nyquist_um[0]
        return Filters(self.psf, self.nyquist_um, axial, np.linspace(0, top_per_um, 17))

    def _firsts_um(self, deepest_um: float) -> Floats:
        """The candidates: close together where the coverslip is in view, and sparser below."""
        first, span = self.acquisition.first_focus_um, float(self.travel_um[-1])
        if first is not None or not self.psf.varies_with_depth:
            return np.array([first or 0.0])
        last = max(float(self.psf.best_focus_um(np.array([deepest_um]))[0]), 0) + span
        step = max(self.nyquist_um[0] / 4, span / 1000)
        below = span * np.exp(np.arange(0, math.log(last / span), step / span))
        return np.concatenate([np.arange(-span, span, step), below])


def _filled(
    acquisition: Acquisition, keys: tuple[str, ...], first: float, sign: int
) -> Acquisition:
    values: dict[str, Any] = {
        "first_focus_um": first,
        "z_direction": "into-sample" if sign > 0 else "toward-coverslip",
    }
    return replace(acquisition, **{key: values[key] for key in keys})


def _ask(keys: tuple[str, ...], cause: str) -> NoReturn:
    names = " and ".join(f"input.{key}" for key in keys)
    remedies = "; and ".join(f"{key} as {ADVICE[key]}" for key in keys)
    raise RefocalError(f"{names}: {cause}, and the choice changes the result. Give {remedies}.")
