"""Broxton et al.'s resolution target through depth: their Figs. 1, 5 and 6."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from refocal import (
    Canvas,
    Comparison,
    Figure,
    Floats,
    Grid,
    LightFieldPsf,
    Page,
    Position,
    RadialPsf,
    Recipe,
    RefocalError,
    Restored,
    Simulated,
    restore,
)
from refocal_recipes.figures.common import (
    Axes,
    imaging_optics,
    literal,
    require_simulation,
    require_truth,
    show,
    simulated,
)
from refocal_recipes.specimens.solids import Usaf

CUT_OFF = 0.1
WIDEFIELD = "widefield"
WIDEFIELD_KEYS = ("na", "immersion_index", "sample_index", "emission_nm")


def contrasts(plane: Floats, y_um: Floats, x_um: Floats, target: Usaf) -> Floats:
    """Eq. 10 for each element, as the mean over its upright and its level bars.

    The greatest and least signal are read on the bars and in the gaps, where they belong.
    Otherwise a blur's own edge, or an alias, would count as contrast.
    """
    from scipy.interpolate import interpn

    across, along = np.meshgrid(0.25 + np.arange(5) / 2, np.linspace(0.5, 2, 7), indexing="ij")
    offsets = np.array([np.stack([along, across], -1), np.stack([across, 3.5 + along], -1)])
    points = np.array([(top, left) + period * offsets for period, top, left in target.patches()])
    lines = interpn((y_um, x_um), plane, points, bounds_error=False, fill_value=0).mean(axis=-1)
    bars, gaps = lines[..., ::2].mean(axis=-1), lines[..., 1::2].mean(axis=-1)
    contrast = np.divide(bars - gaps, bars + gaps, out=np.zeros_like(bars), where=bars > gaps)
    return np.asarray(contrast.mean(axis=-1))


def cut_off(frequencies: Floats, contrast: Floats) -> float:
    """Where the contrast first falls below 10%; 0 if even the coarsest bars have less."""
    lost = np.flatnonzero(contrast < CUT_OFF)
    if not lost.size or lost[0] == 0:
        return 0.0 if lost.size else float(frequencies[-1])
    pair = [lost[0], lost[0] - 1]
    return float(np.interp(CUT_OFF, contrast[pair], frequencies[pair]))


@dataclass(frozen=True)
class _TargetImage:
    """The target as one method shows it, with positions from the middle of the field."""

    values: Floats
    y_um: Floats
    x_um: Floats


class UsafThroughDepth(Figure):
    """A USAF target through depth.

    Broxton et al., Figs. 1, 5 and 6. Each entry restores the one plane that holds the target. Below
    are each method's contrast (Eq. 10), and its 10% cut-off against the band limit of Eq. 11.
    """

    name = "usaf-through-depth"
    z_um: tuple[Position, ...] = Field(min_length=1, description="The depths that are measured.")
    shown_um: tuple[Position, ...] = Field(
        min_length=1, description="The depths that are pictured."
    )

    def check(self, recipe: Recipe) -> None:
        require_truth(self, recipe)
        require_simulation(self, recipe, Usaf)
        if not isinstance(recipe.microscope.build(), LightFieldPsf):
            raise RefocalError(f"figures: {self.name} needs a light-field microscope.")

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        psf, settings = imaging_optics(comparison.recipe), comparison.recipe.input.simulate
        assert isinstance(psf, LightFieldPsf) and settings and isinstance(settings.specimen, Usaf)
        target, depths = settings.specimen, sorted({*self.z_um, *self.shown_um})
        trials = {z: _trial(comparison, target, z) for z in depths}
        methods = list(trials[depths[0]])
        page.set_size_inches(12, 2.6 * len(methods) + 6.5)
        pictures, maps, limits = page.subfigures(3, height_ratios=(2.6 * len(methods), 2.7, 3.8))
        cells = pictures.subplots(len(methods), len(self.shown_um), squeeze=False)
        for (row, column), axes in np.ndenumerate(cells):
            z, method = self.shown_um[column], methods[row]
            plane = trials[z][method]
            show(axes, plane.values, plane.y_um, plane.x_um, f"{method}, {z:g} um", vmin=0)
            axes.set_axis_off()

        frequencies = np.array([1000 / period for period, *_ in target.patches()])
        curves, measures = limits.subplots(), dict[str, float]()
        for axes, method in zip(maps.subplots(1, len(methods), sharey=True), methods, strict=True):
            planes = (trial[method] for trial in trials.values())
            found = [contrasts(it.values, it.y_um, it.x_um, target) for it in planes]
            cut_offs = [cut_off(frequencies, contrast) for contrast in found]
            summary = _measures(psf, dict(zip(depths, cut_offs, strict=True)), self.shown_um)
            measures |= {f"{method}: {label}": value for label, value in summary}
            mesh = axes.pcolormesh(depths, frequencies, np.transpose(found), vmin=0, vmax=1)
            axes.set(title=literal(method), xlabel="z (um)", ylabel="line pairs / mm")
            axes.label_outer()
            curves.plot(depths, cut_offs, ".-", label=literal(method))
        maps.colorbar(mesh, label="contrast")
        _draw_limits(curves, psf, max(map(abs, depths)), frequencies)
        return measures


def _trial(comparison: Comparison, target: Usaf, z_um: float) -> dict[str, _TargetImage]:
    """Each method's image of the target at one depth."""
    recipe, psf = comparison.recipe, imaging_optics(comparison.recipe)
    assert recipe.input.simulate
    forming = recipe.but(operator=recipe.input.simulate.operator.over(recipe.operator))
    source = forming.build_operator(psf).but(z_um=z_um)
    moved = recipe.but(operator=recipe.build_operator(psf).but(z_um=z_um))
    image = simulated(moved, operator=source, specimen=target.but(depth_um=z_um))

    def placed(values: Floats, voxels: Grid | Restored) -> _TargetImage:
        _, y, x = Canvas.regular(voxels.origin_um, voxels.voxel_um, (1, *values.shape)).axes
        return _TargetImage(
            values, y.centres - image.view.axis_um[1], x.centres - image.view.axis_um[2]
        )

    planes = {WIDEFIELD: placed(_defocused(recipe, image, z_um), image.grid)}
    for outcome in comparison.outcomes:
        own = outcome.recipe
        restored = restore(
            image.image,
            microscope=own.microscope.build(),
            operator=outcome.operator.but(z_um=z_um),
            solver=outcome.solver,
            background=own.input.background,
            camera=own.camera,
        )
        planes[outcome.label] = placed(restored.volume.squeeze(), restored)
    return planes


def _defocused(recipe: Recipe, image: Simulated, z_um: float) -> Floats:
    """The widefield image of the target through the same objective, without the lenslets."""
    from scipy.signal import fftconvolve

    optics = imaging_optics(recipe).model_dump(include=set(WIDEFIELD_KEYS))
    psf = recipe.but(microscope={"name": WIDEFIELD, **optics}).microscope.build()
    assert isinstance(psf, RadialPsf)
    (target,), pixel = image.truth(), image.grid.pixel_um[0]
    offsets = pixel * np.arange(-(len(target) // 2), len(target) // 2 + 1)
    radii = np.arange(0, offsets[-1], pixel / 2)
    profile = psf.intensity(np.array([-z_um]), np.zeros(1), radii)[0, 0]
    kernel = np.interp(np.hypot(offsets[:, None], offsets), radii, profile, right=0)
    return np.asarray(fftconvolve(target, kernel, "same"))


def _draw_limits(axes: Axes, psf: LightFieldPsf, extent_um: float, frequencies: Floats) -> None:
    valid = np.linspace(psf.peak_depth_um, max(extent_um, psf.peak_depth_um))
    limit = [1000 * psf.band_limit_per_um(z) for z in valid]
    axes.plot(valid, limit, "k--", label="Eq. 11")
    axes.plot(-valid, limit, "k--")
    axes.axhline(500 / psf.lenslet_um, color="gray", linestyle="dotted", label="lenslets' Nyquist")
    axes.set(
        xlabel="z (um)", ylabel="10% cut-off, line pairs / mm", ylim=(0, 1.05 * frequencies[-1])
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _measures(
    psf: LightFieldPsf, cut_offs: dict[float, float], shown_um: tuple[float, ...]
) -> Iterator[tuple[str, float]]:
    yield "best cut-off (lp/mm)", max(cut_offs.values())
    yield "z of the best (um)", max(cut_offs, key=cut_offs.__getitem__)
    yield from ((f"cut-off at {z:g} um (lp/mm)", cut_offs[z]) for z in shown_um)
    valid = [z for z in cut_offs if abs(z) >= psf.peak_depth_um]
    if any(ratios := [cut_offs[z] / (1000 * psf.band_limit_per_um(z)) for z in valid]):
        yield "cut-off / Eq. 11, least", min(ratios)
        yield "cut-off / Eq. 11, greatest", max(ratios)
