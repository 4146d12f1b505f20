"""Where the specimen's planes lie, and how wide its free margins are."""

import math
from dataclasses import dataclass

import numpy as np

from refocal import Acquisition, Floats, Grid, RadialPsf, StackPsf

MARGIN_PLANES = 5
MARGIN_DEPTH = 20
"""The distance of the farthest free plane from the stack, in axial resolutions."""
SLICE_MARGIN = 2, 6.3, 20
"""The distances of a lone plane's free planes, in depths of field. Nearer ones would take light
from what is in focus."""
MARGIN_RESOLUTIONS = 24
"""Least width of the free margin on each side, in lateral resolutions."""
WIDENING = (8, 11, 22, 50), (1, 4 / 3, 4 / 3, 2)
"""Field sizes, in margins, and the factors that widen their margins so that less wraps around."""
HAZE_MARGINS = 4.5
"""Radius at which the PSF is cut, in margins."""
SECTION_REACH = 216
"""The same radius at most, in Nyquist spacings, for a PSF that is neither round nor hazy."""


@dataclass(frozen=True)
class FocusLine:
    """The straight line that best says at which focus each depth looks sharpest."""

    slope: float
    offset_um: float

    @classmethod
    def over(cls, psf: StackPsf, acquisition: Acquisition) -> FocusLine:
        focus = acquisition.focus_um
        half_step = acquisition.spacing_um[0] / 2
        focus = np.linspace(focus.min() - half_step, focus.max() + half_step, 17)
        depth = focus
        for _ in range(3):  # The curve is nearly straight, so each chord gains digits.
            slope, offset = np.polyfit(depth, psf.best_focus_um(depth), 1)
            depth = (focus - offset) / slope
        return cls(float(slope), float(offset))

    def focus_um(self, depth_um: Floats) -> Floats:
        return self.slope * depth_um + self.offset_um

    def depth_um(self, focus_um: Floats) -> Floats:
        return (focus_um - self.offset_um) / self.slope


def resolution_um(psf: StackPsf, acquisition: Acquisition) -> tuple[float, float]:
    """The finest axial and lateral spacing that both the optics and the sampling support."""
    step, *pixel = acquisition.spacing_um
    axial, lateral = psf.nyquist_um() or (step, max(pixel))
    return max(axial, step), max(lateral, min(pixel))


def margin_um(psf: StackPsf, acquisition: Acquisition) -> float:
    return min(MARGIN_RESOLUTIONS * resolution_um(psf, acquisition)[1], psf.reach_um)


def cut_radius_um(psf: RadialPsf, acquisition: Acquisition) -> float:
    radius = HAZE_MARGINS * margin_um(psf, acquisition)
    if psf.is_round or psf.has_haze:
        return radius
    # Under coarse pixels, most of the cost would go to radii that have no light.
    return min(radius, SECTION_REACH * 0.5 / psf.band_limit_per_um)


def _free_planes_um(psf: StackPsf, acquisition: Acquisition) -> Floats:
    """The stage travel from an end of the stack to each free plane beyond it."""
    axial, lateral = resolution_um(psf, acquisition)
    if acquisition.shape[0] > 1:
        return np.geomspace(acquisition.spacing_um[0], MARGIN_DEPTH * axial, MARGIN_PLANES)
    if (nyquist := psf.nyquist_um()) is None:
        return np.empty(0)
    # Defocus shows only once its blur outgrows a pixel, so coarse pixels deepen the field.
    depth_of_field = nyquist[0] * lateral / nyquist[1]
    return np.array([count * depth_of_field for count in SLICE_MARGIN])


def stack_grid(psf: StackPsf, acquisition: Acquisition, free_planes: bool) -> Grid:
    """The stack's own voxels at their true depths, with free margins."""
    planes, *sizes = acquisition.shape
    step, *pixel = acquisition.spacing_um
    focus = acquisition.focus_um
    beyond = acquisition.z_sign * _free_planes_um(psf, acquisition) if free_planes else np.empty(0)
    even = np.linspace(focus[0], focus[-1], planes)
    line = FocusLine.over(psf, acquisition)
    depths = line.depth_um(np.concatenate([even[0] - beyond[::-1], even, even[-1] + beyond]))
    thickness = np.abs(np.gradient(depths)) if len(depths) > 1 else np.array([step / line.slope])
    margin = margin_um(psf, acquisition)
    height, width = (
        with_margins(size, margin / spacing) for size, spacing in zip(sizes, pixel, strict=True)
    )
    return Grid(
        depths_um=tuple(depths.tolist()),
        thickness_um=tuple(thickness.tolist()),
        pixel_um=(pixel[0], pixel[1]),
        plane_shape=(height, width),
        crop_start=(len(beyond), (height - sizes[0]) // 2, (width - sizes[1]) // 2),
        crop_shape=acquisition.shape,
    )


def with_margins(size: int, margin: float) -> int:
    """An even size that has no prime factor above 5."""
    from scipy.fft import next_fast_len

    if size == 1:
        return 1
    widened = margin * np.interp(size / margin, *WIDENING)
    return 2 * int(next_fast_len(math.ceil(size / 2 + widened - 1e-6), real=True))
