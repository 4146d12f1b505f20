"""Preza and Conchello's model of image formation: their Figs. 1 and 2, and its number of strata."""

import numpy as np
from pydantic import Field

from refocal import Comparison, Figure, Floats, Length, Page, Recipe, RefocalError, relative_error
from refocal_recipes.figures.common import (
    centred,
    depths_of,
    imaging_optics,
    literal,
    on_axis,
    require_simulation,
    require_truth,
    show,
    simulated,
    truth_of,
    xz,
)
from refocal_recipes.specimens.solids import Spheres

NOISELESS = {"noise": False, "peak_counts": None, "background_counts": 0, "offset_counts": 0}


def asymmetry(profile: Floats) -> float:
    """A profile's relative L1 distance from its mirror image about the centre of its FWHM."""
    index, half = np.arange(len(profile)), profile.max() / 2
    first, last = np.flatnonzero(profile >= half)[[0, -1]]
    rise, fall = index[max(first - 1, 0) : first + 1], index[last : last + 2][::-1]
    middle = np.mean([np.interp(half, profile[edge], edge) for edge in (rise, fall)])
    offsets = np.arange(0, min(middle, index[-1] - middle), 0.25)
    before, after = (np.interp(middle + side * offsets, index, profile) for side in (-1, 1))
    return float(np.abs(after - before).sum() / (after + before).sum())


class Superposition(Figure):
    """The strata model against one convolution for each sphere.

    Preza and Conchello, Fig. 1: xz sections, with each sphere alone blurred by the PSF of the depth
    at its top. Grey levels follow the square root of the light.
    """

    name = "superposition"

    def check(self, recipe: Recipe) -> None:
        require_simulation(self, recipe, Spheres)

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        recipe = comparison.recipe
        whole = simulated(recipe, **NOISELESS)
        spheres = whole.settings.specimen
        assert isinstance(spheres, Spheres)
        alone = {}
        for centre in spheres.centres_um:
            top = max(centre[0] - spheres.diameter_um / 2, 0)
            keys = {"specimen": spheres.but(centres_um=[centre]), **NOISELESS}
            image = simulated(recipe, operator={"name": "convolution", "depth_um": top}, **keys)
            alone[f"sphere at {centre[0]:g} um"] = image.image
        page.set_size_inches(2 * len(alone) + 4, 3.8)
        first, *rest = page.subplots(1, len(alone) + 2)
        grid, x = whole.grid, centred(whole.image.shape[2], whole.grid.pixel_um[1])
        show(first, xz(whole.truth()), depths_of(grid), x, "specimen")
        for axes, (title, volume) in zip(
            rest, {"strata": whole.image, **alone}.items(), strict=True
        ):
            show(axes, np.sqrt(xz(volume)), whole.acquisition.focus_um, x, title)
        for axes in first, *rest:
            axes.set(xlim=(-2, 2), ylim=(5.5, -2.5), xlabel="x (um)", ylabel="focus (um)")
        first.set_ylabel("depth (um)")
        apart = relative_error(np.sum([*alone.values()], axis=0), whole.image)
        return {"Relative difference of the summed convolutions from the strata": apart} | {
            f"Axial asymmetry, {title}": asymmetry(on_axis(image)) for title, image in alone.items()
        }


class AxialAsymmetry(Figure):
    """What an index mismatch does to an image along the axis.

    Preza and Conchello, Fig. 2, beside the same specimen in a medium that matches the immersion.
    """

    name = "axial-asymmetry"

    def check(self, recipe: Recipe) -> None:
        require_simulation(self, recipe)

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        recipe = comparison.recipe
        optics = imaging_optics(recipe)
        matched = optics.but(sample_index=optics.model_dump().get("immersion_index"))
        control = simulated(recipe, microscope=matched, noise=False)
        images = {"mismatched": comparison.image, "matched": control.image}
        focus = control.acquisition.focus_um
        x = centred(control.image.shape[2], control.grid.pixel_um[1])
        page.set_size_inches(11, 3.8)
        *sections, profiles = page.subplots(1, 3)
        for axes, (title, image) in zip(sections, images.items(), strict=True):
            show(axes, xz(image), focus, x, title)
            axes.set(xlabel="x (um)", ylabel="focus (um)")
            profiles.plot(focus, on_axis(image) / on_axis(image).max(), label=title)
        profiles.set(xlabel="focus (um)", ylabel="light on the axis")
        profiles.legend()
        return {f"Axial asymmetry, {key}": asymmetry(on_axis(each)) for key, each in images.items()}


class StrataCount(Figure):
    """Error against the number of strata.

    The trade-off that Preza and Conchello leave open. The model's error is that of the specimen's
    image. Level lines are the entries that have no spacing between PSFs.
    """

    name = "strata-count"
    thickness_um: Length = Field(description="The depth across which strata are counted.")

    def check(self, recipe: Recipe) -> None:
        require_simulation(self, recipe)
        require_truth(self, recipe)
        operators = (recipe.with_entry(entry).operator.as_keys() for entry in recipe.compare)
        if not any(keys.get("spacing_um") for keys in operators):
            raise RefocalError(f"figures: {self.name} needs an entry with operator.spacing_um.")

    def draw(self, page: Page, comparison: Comparison) -> dict[str, float]:
        truth_of(comparison)
        recipe, keys = comparison.recipe, {"oversample": 1, **NOISELESS}
        exact = simulated(recipe, operator="strata", **keys).image
        page.set_size_inches(10, 3.8)
        model, restored = page.subplots(1, 2)
        measures, points = {}, []
        for outcome in comparison.outcomes:
            image = simulated(recipe, operator=outcome.operator, **keys).image
            errors = relative_error(image, exact), outcome.final["relative_error"]
            measures[f"Model's error, {outcome.label}"] = errors[0]
            if spacing := getattr(outcome.operator, "spacing_um", None):
                points.append((self.thickness_um / spacing, *errors))
            else:
                restored.axhline(errors[1], color="gray", linestyle="dashed")
                restored.annotate(literal(outcome.label), (1, errors[1]), va="bottom")
        counts, *curves = np.reshape(sorted(points), (-1, 3)).T
        for axes, curve in zip((model, restored), curves, strict=True):
            axes.plot(counts, curve, "o-")
            axes.set(xscale="log", xlabel=f"strata across {self.thickness_um:g} um")
            axes.set_xticks(counts, [f"{count:.3g}" for count in counts])
            axes.minorticks_off()
        model.set(yscale="log", ylabel="relative error of the image")
        restored.set(ylabel="relative error of the restoration")
        return measures
