"""A few small columns of a stack, and their trial restorations."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refocal.arrays.device import Device
from refocal.estimation.geometry.filters import taper
from refocal.estimation.geometry.patches import PatchPicker
from refocal.estimation.samples import trial_problem, trial_solver
from refocal.estimation.wavefront.sampling import coarsening
from refocal.estimation.wavefront.terms import with_vector
from refocal.model.geometry import Acquisition, Floats, Grid
from refocal.model.measurement import Measurement
from refocal.model.operator import Operator
from refocal.model.psf import RadialPsf
from refocal.optics.aberrations import AberratedPsf
from refocal.solving.fitter import held_out_pixels, trial_estimate

SIDE, MARGIN = 48, 10
"""A patch's width and its free margin, in binned pixels."""
REACH, SHORT_REACH = 4.5, 2.0
"""The radius of a patch's PSF, in margins. From the second on, light wraps around to the other
side. That matters only beside a large bright body."""
MOST_PATCHES, MOST_PLANES, ALL_PLANES = 4, 56, 170
"""These bound the time. The last is for all patches together."""
ITERATIONS = 28


class NearPsf(RadialPsf):
    """A PSF without its far haze, which a patch cannot tell from that of its surroundings."""

    name = "near"

    whole: RadialPsf
    margin_um: float
    radius_um: float

    @property
    def reach_um(self) -> float:
        return self.margin_um

    @property
    def is_round(self) -> bool:
        return self.whole.is_round

    @property
    def has_haze(self) -> bool:
        return self.whole.has_haze

    @property
    def band_limit_per_um(self) -> float:
        return self.whole.band_limit_per_um

    def best_focus_um(self, depth_um: Floats) -> Floats:
        return self.whole.best_focus_um(depth_um)

    def nyquist_um(self) -> tuple[float, float] | None:
        return self.whole.nyquist_um()

    def intensity(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        return np.asarray(self.harmonics(focus_um, depth_um, radius_um)[0])

    def harmonics(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        fade = taper(2 - 2 * radius_um / self.radius_um).astype(np.float32)
        near = self.whole.harmonics(focus_um, depth_um, radius_um[is_near := fade > 0])
        light = np.zeros((*near.shape[:-1], len(fade)), np.float32)
        light[..., is_near] = near * fade[is_near]
        return light


@dataclass(frozen=True)
class Trial:
    """A restoration of the patches through one pupil. The arrays have axes (patch, z, y, x)."""

    values: Floats
    grid: Grid
    specimen: Floats
    prediction: Floats
    weights: Floats
    """0 for the pixels that were held out."""
    loss: float
    detail_loss: float
    """The loss without its smooth part."""
    is_continued: bool

    @property
    def smooth_share(self) -> float:
        return max(1 - self.detail_loss / self.loss, 0)


@dataclass(frozen=True)
class Patches:
    """The same planes of some windows, as the frames of one measurement."""

    operator: Operator[Any]
    psf: AberratedPsf
    acquisition: Acquisition
    """The patches' own sampling, but for the first focus, which is the whole stack's."""
    skipped_um: float
    """The travel from the stack's first plane to theirs."""
    measurement: Measurement
    device: Device
    reach: float = REACH

    @classmethod
    def pick(
        cls,
        operator: Operator[Any],
        psf: AberratedPsf,
        whole: Acquisition,
        picker: PatchPicker,
        device: Device,
    ) -> Patches:
        stride, binning = coarsening(psf, whole)
        planes, *field = picker.frame.shape
        kept = min(planes // stride, MOST_PLANES)
        room = float(np.prod(np.maximum(np.divide(field, binning * SIDE), 1)))
        count = int(min(room, MOST_PATCHES, ALL_PLANES / kept))
        columns = picker.columns((binning * SIDE,) * 2, count, binning)
        detail = np.sum(np.diff(columns.data, 2) ** 2, axis=(0, 2, 3), dtype=float)
        # Their middle counts most, since a PSF shows on both sides of focus.
        first = int(np.convolve(detail, np.hanning(kept * stride) + 0.1, "valid").argmax())
        some = slice(first, first + kept * stride, stride)
        parts = columns.data, columns.background, columns.weights
        data, background, weights = (np.ascontiguousarray(each[:, some]) for each in parts)
        (step, dy, dx), focus = whole.spacing_um, whole.focus_um
        travel = np.abs(focus - focus[0])[some]
        acquisition = replace(
            whole,
            shape=(kept, data.shape[2], data.shape[3]),
            voxel_um=(stride * step, binning * dy, binning * dx),
            travel_um=whole.travel_um and tuple((travel - travel[0]).tolist()),
            correct_light_loss=True,
        )
        measurement = Measurement(data, background, weights)
        return cls(operator, psf, acquisition, float(travel[0]), measurement, device)

    @property
    def margin_um(self) -> float:
        return MARGIN * max(self.acquisition.spacing_um[1:])

    def model(self, values: Floats) -> tuple[NearPsf, Acquisition]:
        psf, seen = with_vector(self.psf, self.acquisition, values)
        first = float(seen.focus_um[0]) + seen.z_sign * self.skipped_um
        near = NearPsf.model_construct(
            whole=psf, margin_um=self.margin_um, radius_um=self.reach * self.margin_um
        )
        return near, replace(seen, first_focus_um=first)

    def trial(self, values: Floats, earlier: Trial | None = None) -> Trial:
        """A short restoration, or one that goes on from an earlier one's specimen."""
        problem = trial_problem(self.operator, *self.model(values), self.measurement, self.device)
        if earlier and earlier.grid.shape == problem.grid.shape:
            problem = replace(problem, initial=self.device.array(earlier.specimen))
        split = held_out_pixels(problem)
        specimen = trial_estimate(split.training, trial_solver(), ITERATIONS)
        prediction = problem.imaging.project(specimen)
        x, image, weights = map(self.device.host, (specimen, prediction, split.training.weights))
        return Trial(
            values,
            problem.grid,
            x,
            image,
            weights,
            split.loss(prediction),
            split.detail_loss(prediction),
            bool(earlier),
        )
