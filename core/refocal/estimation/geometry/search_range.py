"""The frequencies, patches, depths and candidates of a search, from the optics and the sampling."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refocal.estimation.geometry.filters import Filters, correlations
from refocal.estimation.geometry.peaks import Peaks
from refocal.estimation.geometry.picker import PatchPicker
from refocal.estimation.geometry.scores import Ranking, rank
from refocal.model.geometry import Acquisition, Floats
from refocal.model.psf import RadialPsf, SampledPsf

PATCH_CYCLES = 18
PATCHES = 4, 16
"""The least number of patches, and the most for a large field."""
PATCH_PLANES = 1200
"""The most resolved planes in all patches together, which bounds the time."""
FEWEST_PLANES, FEWEST_CYCLES = 5, 2
DEEPEST_UM = 200.0
USUAL_DEPTH_UM = 50.0
SAME_CORRELATION = 0.95
"""The correlation above which two filters give the same result."""
SYMMETRIC = 0.75
"""The correlation with its mirror image above which a PSF shows its depth mostly by its width."""


@dataclass(frozen=True)
class SearchRange:
    """What the optics and the sampling let a search see."""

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

    def is_irrelevant(self) -> bool:
        """Whether the PSF is much the same at any usual depth, and from either side."""
        filters = self._coarse_filters(self.top_per_um)
        ends = np.array([filters.at(depth) for depth in self.depth_range_um(USUAL_DEPTH_UM)])
        if not self.acquisition.z_direction and self.acquisition.shape[0] > 1:
            ends = np.concatenate([ends, ends.conj()])
        return bool(correlations(ends, filters.lateral).min() > SAME_CORRELATION)

    def blurs_evenly(self) -> bool:
        """Whether depth widens the PSF more than it skews it, as in scanning microscopes."""
        filters = self._coarse_filters(self.top_per_um)
        shallow, deep = (filters.at(depth) for depth in self.depth_range_um(USUAL_DEPTH_UM))
        alike = correlations(np.array([deep, deep.conj(), shallow]), filters.lateral)
        _, mirrored, widened = alike[0]
        return bool(mirrored > max(SYMMETRIC, widened))

    @property
    def detail_px(self) -> int:
        """The width, in pixels, of the finest structure that is looked at."""
        return max(round(1 / (self.top_per_um * max(self.acquisition.spacing_um[1:]))), 1)

    def size(self, cycles: int) -> tuple[int, int]:
        """The rows and columns that span this many cycles of the top frequency."""
        _, dy, dx = self.acquisition.spacing_um
        return round(cycles / self.top_per_um / dy), round(cycles / self.top_per_um / dx)

    def patches(self, picker: PatchPicker) -> Floats:
        size = self.size(PATCH_CYCLES)
        count = np.clip(picker.frame[0].size // (2 * math.prod(size)), *PATCHES)
        affordable = math.ceil(PATCH_PLANES / (1 + self.travel_um[-1] / self.sample_um))
        return picker.patches(size, min(count, affordable))

    def has_enough_planes(self) -> bool:
        return bool(1 + self.travel_um[-1] / self.sample_um >= FEWEST_PLANES)

    def are_wide_enough(self, patches: Floats) -> bool:
        extent = np.multiply(patches.shape[2:], self.acquisition.spacing_um[1:]).max()
        return bool(extent * self.top_per_um >= FEWEST_CYCLES)

    def peaks(self, patches: Floats) -> Peaks:
        _, dy, dx = self.acquisition.spacing_um
        return Peaks(patches, self.travel_um, (dy, dx), self.sample_um, self.top_per_um)

    def rank(self, peaks: Peaks) -> Ranking:
        filters = Filters(self.psf, self.nyquist_um, peaks.axial, peaks.lateral)
        depths = self.depth_range_um(DEEPEST_UM)
        return rank(peaks, filters, depths, self._firsts_um(depths[1]), self.signs)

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
