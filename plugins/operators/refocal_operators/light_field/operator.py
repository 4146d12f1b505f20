"""The recipe's `light-field` operator: its planes, its grid and what it costs."""

import itertools
import math
from contextlib import suppress
from functools import lru_cache

import numpy as np
import scipy
from pydantic import Field

import refocal
from refocal import (
    Acquisition,
    Auto,
    DepthList,
    DepthRange,
    Device,
    Grid,
    LightFieldPsf,
    Measurement,
    Operator,
    Parameter,
    PsfView,
    RefocalError,
    Tiling,
)
from refocal_operators.light_field.aliases import Lattice
from refocal_operators.light_field.flat_depth import flat_depth
from refocal_operators.light_field.frames import LensletKeys, Rectification
from refocal_operators.light_field.imaging import LightFieldImaging
from refocal_operators.light_field.kernel import plane_kernel, scratch_bytes
from refocal_operators.light_field.matrices import Plane, matrix_bytes
from refocal_operators.light_field.views import psf_views

MAX_SUPPORT = 64
"""The largest radius of a PSF, in lenslets. A wider one lies far outside any useful range."""
MAX_SCRATCH_BYTES = 4e9
SQUARED_ASPECT = 1.25
"""A field up to this oblong is padded to a square, whose symmetry halves the matrices."""
REDUNDANT = (0.5, 0.9)
"""Parallax, in lenslets. Below the first the views miss part of each lenslet; at the second, they
sample all of it nearly twice."""
USUAL_PIXELS = 15
"""The pixels per lenslet, for showing a PSF where there is no camera."""
FREE_BLURS = (1.0, 3.0)
"""How far the free planes lie beyond an end plane: the radius that its points gain, in lenslets."""
TRIAL_SCALES = (0.58, 0.65, 0.72, 0.79, 0.86, 0.93, 1.0)
"""The pupils that are tried where a frame shows no clean disc."""
TRIAL_SUPERSAMPLE = 8
"""A voxel diffracts less at a lenslet's edge than a bead. A wider pupil would make up for that."""
PLANES_PROBED = 16
"""The number of planes from which memory is predicted, as all planes' PSFs take too long."""


class LightField(LensletKeys, Operator[LightFieldPsf]):
    """A volume from one light-field frame, by wave optics."""

    name = "light-field"
    accepts = (LightFieldPsf,)

    z_um: DepthRange | DepthList | Auto = Field(
        description="The planes, from the native object plane; positive is farther from the "
        "objective. {start, stop, step} with the ends included, a list, or one number. "
        "auto finds the one plane of a flat specimen."
    )
    supersample: int = Field(4, ge=1, le=32, description="Voxels across one lenslet.")
    voxel_depth_um: float = Field(
        0,
        ge=0,
        le=50,
        description="How far a voxel's Hann window reaches along z, to either side. "
        "At 0 each plane is thin.",
    )
    free_planes: bool = Field(
        True,
        description="Fit two more planes beyond each end, which are not written. They take the "
        "light that would pile up in the end planes. A single plane has none.",
    )
    sample_psf: bool = Field(
        True,
        description="Builds the PSF from a sample of its rows, which is quicker. False computes "
        "them all, as records of earlier versions mean. The two differ by about 0.3%.",
    )
    tolerance: float = Field(
        0.005,
        ge=0,
        le=0.1,
        description="The relative error in a voxel's image that may be spent on leaving out its "
        "plane's highest frequencies, which saves time and memory.",
    )

    def preprocessor(self, psf: LightFieldPsf, acquisition: Acquisition) -> Rectification:
        return Rectification(acquisition, self, psf)

    def parameters(self, psf: LightFieldPsf, measurement: Measurement) -> list[Parameter]:
        found = [self._trial_pupils(psf)] if self.pupil_scale == "auto" else []
        if self.z_um == "auto":
            found.append(flat_depth(self.true_psf(psf), measurement.data[0, 0], self.pixels))
        return found

    def grid(self, psf: LightFieldPsf, acquisition: Acquisition) -> Grid:
        depths, voxels, support = self._depths_um, self.supersample, self._support(psf)
        lenslets = [size // self.pixels for size in acquisition.shape[1:]]
        # Nothing inside the frame wraps around. A wider margin moved real volumes by under 1%.
        periods = [scipy.fft.next_fast_len(n + max(support, 4), real=True) for n in lenslets]
        if max(periods) <= SQUARED_ASPECT * min(periods):
            periods = [max(periods)] * 2
        top, left = ((whole - n) // 2 * voxels for whole, n in zip(periods, lenslets, strict=True))
        voxel_um = psf.lenslet_um / voxels
        corner_um = (voxel_um - psf.lenslet_um / self.pixels) / 2
        thickness = _thickness(depths) if len(depths) > 1 else (voxel_um,)
        before, after = self._free_depths_um(psf)
        return Grid(
            depths_um=(*before, *depths, *after),
            thickness_um=thickness[:1] * len(before) + thickness + thickness[-1:] * len(after),
            pixel_um=(voxel_um, voxel_um),
            plane_shape=(periods[0] * voxels, periods[1] * voxels),
            crop_start=(len(before), top, left),
            crop_shape=(len(depths), lenslets[0] * voxels, lenslets[1] * voxels),
            corner_um=(corner_um, corner_um),
        )

    def build(
        self, psf: LightFieldPsf, acquisition: Acquisition, grid: Grid, device: Device
    ) -> LightFieldImaging:
        cpu = refocal.cpu()
        planes = cpu.each(lambda z_um: self._plane(psf, z_um), grid.depths_um)
        cpu.each(lambda plane: plane.aliases_needed(self.tolerance), planes)
        smoothers = [self._smoother(psf, z_um) for z_um in grid.depths_um]
        psf = self.true_psf(psf)
        return LightFieldImaging(
            psf, planes, self.tolerance, smoothers, grid, acquisition.shape, device
        )

    def tiling(self, psf: LightFieldPsf, acquisition: Acquisition) -> Tiling:
        overlap = self._support(psf) * self.pixels
        return Tiling((overlap, overlap), (self.pixels,) * 2, (self.supersample,) * 2)

    def memory_bytes(
        self, psf: LightFieldPsf, acquisition: Acquisition, grid: Grid, frames: int
    ) -> int:
        rows, columns = (size // self.supersample for size in grid.plane_shape)
        fine, coarse = _aliases_expected(self, psf, grid.depths_um)
        planes, pixels, voxels = len(grid.depths_um), self.pixels**2, self.supersample**2
        matrices = matrix_bytes(Lattice((rows, columns)), self.pixels, fine, coarse)
        # For each lenslet: the transforms' tables and scratch, then spectra and the smoothed copy.
        shared = 12 * (pixels + voxels)
        by_frame = 3 * pixels + max(fine + coarse + pixels, planes * voxels)
        built = matrices + 4 * rows * columns * (shared + frames * by_frame)
        return int(max(built, self._scratch_bytes(psf) * min(refocal.cpu().threads, planes)))

    def batch_frames(self) -> int:
        return 8

    def describe(self, psf: LightFieldPsf, acquisition: Acquisition, grid: Grid) -> dict[str, str]:
        rows, columns = (size // self.pixels for size in acquisition.shape[1:])
        metadata = {"lenslets": f"{rows} x {columns}, each of {self.pixels} x {self.pixels} pixels"}
        if self.lenslets:
            metadata["lenslet grid"] = str(self.lenslets)
        if self.pupil_scale != "auto":
            metadata["pupil"] = f"{self.pupil_scale:g} of the stated NA"
        if isinstance(self.view_gains, tuple):
            metadata["view gains"] = "{:.2f} to {:.2f}".format(
                *np.percentile(self.view_gains, (0, 100))
            )
        if free := sorted(itertools.chain(*self._free_depths_um(psf))):
            metadata["free planes"] = ", ".join(f"{z_um:g}" for z_um in free) + " um"
        metadata["widest PSF"] = f"{2 * self._support(psf)} lenslets"
        if (farthest := max(map(abs, self._depths_um))) >= psf.peak_depth_um:
            limit = 1000 * psf.band_limit_per_um(farthest)
            metadata["band limit of the outermost plane"] = f"{limit:.0f} cycles/mm"
        smoothed = [z for z in self._depths_um if len(self._smoother(psf, z)) > 1]
        if smoothed:
            metadata["antialiased planes"] = f"{min(smoothed):g} to {max(smoothed):g} um"
        return metadata

    def psf_views(
        self, psf: LightFieldPsf, acquisition: Acquisition | None, device: Device
    ) -> list[PsfView]:
        has_pixels = self.lenslets or self.pixels_per_lenslet
        operator = self if has_pixels else self.but(pixels_per_lenslet=USUAL_PIXELS)
        operator = operator.but(free_planes=False)
        side = (2 * self._support(psf) - 1) * operator.pixels
        field = Acquisition((1, side, side))
        return psf_views(operator.build(psf, field, operator.grid(psf, field), device))

    def _trial_pupils(self, psf: LightFieldPsf) -> Parameter:
        scales = []
        for scale in TRIAL_SCALES:
            with suppress(RefocalError):  # A pupil that cannot be modelled is no candidate.
                psf.with_pupil(scale)
                scales.append(scale)
        return Parameter(
            tuple(scales),
            len(scales) - 1,
            "pupil_scale",
            is_shared=True,
            iterations=(25, 25),
            rounded=lambda best: round(best, 2),
            trial_keys=(("supersample", max(self.supersample, TRIAL_SUPERSAMPLE)),),
        )

    @property
    def _depths_um(self) -> tuple[float, ...]:
        if self.z_um == "auto":
            raise RefocalError("operator.z_um: auto needs a recorded frame. List the planes.")
        return self.z_um.depths_um if isinstance(self.z_um, DepthRange) else self.z_um

    def _free_depths_um(self, psf: LightFieldPsf) -> tuple[list[float], list[float]]:
        """The planes before the first one, and after the last."""
        depths = self._depths_um
        if not self.free_planes or len(depths) == 1:
            return [], []
        rising, rim = sorted(depths), np.ones(1)
        far_um = 10 * psf.lenslet_um
        near, far = (self.true_psf(psf).landing(z_um, rim)[0] for z_um in (far_um, 2 * far_um))
        um_per_lenslet = float(far_um / abs(far - near))

        def beyond(end: float, neighbour: float) -> list[float]:
            step = math.copysign(max(um_per_lenslet, abs(end - neighbour)), end - neighbour)
            return [round(end + blur * step, 2) for blur in FREE_BLURS]

        below, above = beyond(*rising[:2]), beyond(*rising[:-3:-1])
        return (below[::-1], above) if depths[0] < depths[-1] else (above[::-1], below)

    def _support(self, psf: LightFieldPsf) -> int:
        ends = (
            min(self._depths_um) - self.voxel_depth_um,
            max(self._depths_um) + self.voxel_depth_um,
        )
        support, z_um = max((self.true_psf(psf).reach(z_um), z_um) for z_um in ends)
        if support > MAX_SUPPORT:
            raise RefocalError(
                f"operator.z_um: an emitter at {z_um:g} um would light {2 * support:.0f} lenslets "
                f"across, and the limit is {2 * MAX_SUPPORT}. "
                "Choose planes nearer to the native one."
            )
        if (scratch := self._scratch_bytes(psf)) > MAX_SCRATCH_BYTES:
            raise RefocalError(
                f"operator.z_um: one plane's PSF would take {scratch / 1e9:.1f} GB "
                "to compute. Choose planes nearer to the native one, or a shallower native plane."
            )
        return round(support)

    def _scratch_bytes(self, psf: LightFieldPsf) -> int:
        depths = [*self._depths_um, *itertools.chain(*self._free_depths_um(psf))]
        ends = min(depths), max(depths)
        return max(scratch_bytes(self.true_psf(psf), z_um, self.voxel_depth_um) for z_um in ends)

    def _plane(self, psf: LightFieldPsf, z_um: float) -> Plane:
        psf = self.true_psf(psf)
        weights, terms = plane_kernel(psf, z_um, self.voxel_depth_um, self.sample_psf)
        return Plane(weights, terms, psf.samples, self.pixels, self.supersample)

    def _smoother(self, psf: LightFieldPsf, z_um: float) -> list[float]:
        """Taps of a box that is one lenslet wide where the views are redundant."""
        parallax = abs(self.true_psf(psf).landing(z_um, np.array([0.2]))[0]) / 0.2
        width = max(
            self.antialias * self.supersample * float(np.interp(parallax, REDUNDANT, (1, 0))), 1
        )
        half = math.ceil((width - 1) / 2 - 1e-6)
        taps = np.clip((width + 1) / 2 - np.abs(np.arange(-half, half + 1)), 0, 1)
        return [float(tap) for tap in taps / taps.sum()]


def _thickness(depths_um: tuple[float, ...]) -> tuple[float, ...]:
    """Each plane's share of the axis, in whichever order they are listed."""
    rising = np.sort(depths_um)
    return tuple(np.gradient(rising)[np.searchsorted(rising, depths_um)].tolist())


@lru_cache(maxsize=8)
def _aliases_expected(
    operator: LightField, psf: LightFieldPsf, depths_um: tuple[float, ...]
) -> tuple[float, float]:
    """The expected numbers of fine and coarse aliases in all planes, from a few of them."""
    rising = sorted(depths_um)
    probes = np.linspace(0, len(rising) - 1, min(len(rising), PLANES_PROBED)).round().astype(int)

    def needed(index: int) -> tuple[int, int]:
        return operator._plane(psf, rising[index]).aliases_by_type(operator.tolerance)

    counts = np.transpose(refocal.cpu().each(needed, probes))
    fine, coarse = (float(np.interp(range(len(rising)), probes, each).sum()) for each in counts)
    return fine, coarse
