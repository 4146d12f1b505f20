"""A few small columns of a stack, small enough for many trial restorations."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from refocal.arrays.device import Array, Device
from refocal.estimation.geometry.filters import taper
from refocal.estimation.geometry.picker import PatchPicker, binned
from refocal.estimation.geometry.sampling import coarsening
from refocal.estimation.samples import trial_problem, trial_solver
from refocal.model.geometry import Acquisition, Floats, Grid
from refocal.model.measurement import Measurement
from refocal.model.operator import Operator
from refocal.model.problem import Problem
from refocal.model.psf import RadialPsf, StackPsf
from refocal.solving.fitter import held_out_pixels

SIDE, MARGIN = 48, 8
"""A patch's width and its free margin, in binned pixels."""
REACH = 4.5
"""The radius of a patch's PSF, in margins."""
MOST_PATCHES, MOST_PLANES, ALL_PLANES = 4, 40, 96
"""These bound the time. The last is for all patches together."""
LIT_SHARES = 0.03, 0.5, 0.97
"""The shares of the detail that lie before the specimen's start, middle and end."""
FEWEST_ITERATIONS, MOST_ITERATIONS, BETWEEN_CHECKS = 21, 54, 3
CONVERGING = 0.004
"""The first trial goes on while it gains this share between checks, and the others take as long.
An unfinished one favours too little aberration, as less blur is undone sooner."""
HAZE_PX, HAZE_PACE, HAZE_DELAY = 8, 0.5, 8
"""The sigma of a trial's free background, the share of the residual that it takes up in each
iteration, and the iterations for which it waits: the first ones swing widely."""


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
    """A restoration of the patches. The arrays have axes (patch, z, y, x)."""

    grid: Grid
    specimen: Floats
    prediction: Floats
    background: Floats
    weights: Floats
    """0 for the pixels that were held out."""
    loss: float
    """Those pixels' loss."""
    iterations: int


@dataclass(frozen=True)
class Patches:
    """The same planes of some windows, as the frames of one measurement."""

    operator: Operator[Any]
    acquisition: Acquisition
    """The patches' own sampling."""
    skipped_um: float
    """The travel from the stack's first plane to theirs."""
    lit_um: tuple[float, ...]
    """The travel to where the specimen's detail begins, has its middle and ends."""
    measurement: Measurement
    device: Device
    _trials: dict[object, Trial] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def pick(
        cls,
        operator: Operator[Any],
        psf: StackPsf,
        whole: Acquisition,
        picker: PatchPicker,
        device: Device,
        finer: int = 1,
    ) -> Patches:
        """`finer` puts unrecorded planes between the others."""
        (stride, binning), (planes, *sides) = coarsening(psf, whole), picker.frame.shape
        stride = min(stride, math.ceil(planes / MOST_PLANES))
        kept = min(planes // stride, MOST_PLANES // finer)
        room = float(np.prod(np.maximum(np.divide(sides, binning * SIDE), 1)))
        count = int(min(room, MOST_PATCHES, ALL_PLANES / (finer * kept)))
        columns = picker.columns((binning * SIDE,) * 2, count, binning)
        detail = _detail(columns)
        # Their middle counts most, since a PSF shows on both sides of focus.
        first = int(np.convolve(detail, np.hanning(kept * stride) + 0.1, "valid").argmax())
        some = slice(first, first + kept * stride, stride)
        parts = columns.data, columns.background, columns.weights
        size = finer * (kept - 1) + 1
        data, background, weights = (
            np.ascontiguousarray(each[:, some].repeat(finer, axis=1)[:, :size]) for each in parts
        )
        weights[:, np.arange(size) % finer > 0] = 0
        (step, dy, dx), focus = whole.spacing_um, whole.focus_um
        travel = np.abs(focus - focus[0])
        own = np.interp(np.arange(size) / finer, np.arange(kept), travel[some])
        acquisition = replace(
            whole,
            shape=(size, data.shape[2], data.shape[3]),
            voxel_um=(stride * step / finer, binning * dy, binning * dx),
            travel_um=whole.travel_um and tuple((own - own[0]).tolist()),
            correct_light_loss=True,
        )
        lit = np.interp(LIT_SHARES, (detail.cumsum() - detail / 2) / detail.sum(), travel)
        measurement = Measurement(data, background, weights)
        return cls(operator, acquisition, float(own[0]), tuple(lit), measurement, device)

    @property
    def margin_um(self) -> float:
        return MARGIN * max(self.acquisition.spacing_um[1:])

    @property
    def radius_um(self) -> float:
        return REACH * self.margin_um

    def on_coverslip_um(self, psf: StackPsf, sign: float) -> float:
        """The stack's first focus if the specimen lies on the coverslip, in this direction."""
        near, _, far = self.lit_um
        return round(float(psf.best_focus_um(np.zeros(1))[0]) + (-near if sign > 0 else far), 2)

    def near(self, psf: RadialPsf) -> NearPsf:
        return NearPsf.model_construct(
            whole=psf, margin_um=self.margin_um, radius_um=self.radius_um
        )

    def placed(self, whole: Acquisition) -> Acquisition:
        """The patches' sampling, if the whole stack lies like this."""
        first = float(whole.focus_um[0]) + whole.z_sign * self.skipped_um
        return replace(self.acquisition, first_focus_um=first, z_direction=whole.z_direction)

    def trial(self, psf: StackPsf, whole: Acquisition) -> Trial:
        """A short restoration, if the whole stack lies like this. None is made twice."""
        key = psf, whole.first_focus_um, whole.z_sign
        if key not in self._trials:
            near = self.near(psf) if isinstance(psf, RadialPsf) else psf
            count = next((each.iterations for each in self._trials.values()), None)
            seen = self.placed(whole)
            problem = trial_problem(self.operator, near, seen, self.measurement, self.device)
            self._trials[key] = _restored(problem, count, psf.has_haze)
        return self._trials[key]


def smoothing(size: int, sigma_px: float) -> Floats:
    """The symmetric matrix of a Gaussian blur along one axis."""
    return np.asarray(gaussian_filter1d(np.eye(size, dtype=np.float32), sigma_px))


def _restored(problem: Problem, count: int | None, has_haze: bool) -> Trial:
    """A restoration of so many iterations, or of as many as pay.

    A patch gets haze from all around it, and its own takes long to converge. A narrower cone of
    light would make up for either, and so pass for the true one. So the background follows the
    smooth part of the residual, and only the detail is judged.
    """
    device, split = problem.device, held_out_pixels(problem)
    down, across = (device.array(smoothing(size, HAZE_PX)) for size in problem.data.shape[2:])
    weights, background = split.training.weights, device.xp.asarray(problem.background, copy=True)
    pace = HAZE_PACE / (down @ weights @ across + 1e-6)

    def loss(prediction: Array) -> float:
        if not has_haze:
            return split.loss(prediction)
        return split.detail_loss(prediction + background - problem.background)

    earlier, steps = math.inf, trial_solver().steps(replace(split.training, background=background))
    for iteration, step in enumerate(steps, 1):
        if iteration == count:
            break
        if (
            not count
            and iteration >= FEWEST_ITERATIONS - BETWEEN_CHECKS
            and not iteration % BETWEEN_CHECKS
        ):
            earlier, last = loss(step.prediction), earlier
            if not earlier < (1 - CONVERGING) * last or iteration >= MOST_ITERATIONS:
                break
        if has_haze and HAZE_DELAY < iteration < FEWEST_ITERATIONS:
            residual = weights * (problem.data - step.prediction - background)
            background += pace * (down @ residual @ across)
    prediction = problem.imaging.project(step.estimate)
    specimen, image, level, used = map(
        device.host, (step.estimate, prediction, background, weights)
    )
    return Trial(problem.grid, specimen, image, level, used, loss(prediction), iteration)


def _detail(columns: Measurement) -> Floats:
    """Each plane's power in fine structure. Noise cancels, as adjacent rows do not share it."""
    bends = np.diff(binned(columns.data.astype(float), 2), 2)
    power = np.sum(bends[:, :, 1:] * bends[:, :, :-1], axis=(0, 2, 3))
    return np.asarray(np.maximum(power, 0) + np.finfo(float).tiny)
