"""How near the automatic count and weight come to the best, and what an iteration of map costs."""

import functools
import itertools
import statistics

import numpy as np
from harness import DEVICE, LIGHT_FIELD, OIL, main

import refocal
from refocal_solvers import DepthVariantEm, MaximumAPosteriori

CONFOCAL = {"name": "confocal", **OIL, "excitation_nm": 488, "pinhole_au": 1}
WATER = {"na": 1.0, "immersion_index": 1.33, "sample_index": 1.33, "emission_nm": 610}
PLANES = {"z_um": {"start": 0, "stop": 48, "step": 4}, "supersample": 6, "pixels_per_lenslet": 15}
OPTICS = {
    "oil": ({"name": "widefield", **OIL}, (32, 72, 72), (0.24, 0.1, 0.1)),
    "water": ({"name": "widefield", **WATER}, (24, 72, 72), (0.45, 0.16, 0.16)),
    "confocal": (CONFOCAL, (24, 72, 72), (0.2, 0.07, 0.07)),
    "light field": (LIGHT_FIELD, (1, 195, 195), None),
}


class Nucleus(refocal.Specimen):
    """A dense, smooth specimen: an ellipsoid that fills most of the view, gently mottled."""

    name = "nucleus"

    def draw(self, canvas, view, random):
        # Roberts's sequence fills space evenly. Random points would give the truth a grain.
        points = (
            2 * (np.arange(2_000_000)[:, None] * 1.2207440846057595 ** -np.arange(1, 4) % 1) - 1
        )
        points = points[np.linalg.norm(points, axis=1) < 1]
        waves = zip(random.normal(0, 4, (12, 3)), random.uniform(0, 2 * np.pi, 12), strict=True)
        density = np.exp(0.15 * sum(np.cos(points @ wave + phase) for wave, phase in waves))
        canvas.add_points(view.low_um + view.size_um * (0.5 + 0.4 * points), density)


SPECIMENS = {
    "cell": {"name": "cell", "filaments": 10, "shells": 5, "spots": 30},
    "beads": {"name": "beads", "count": 20},
    "pollen": {"name": "pollen"},
    "shells": {"name": "cell", "filaments": 0, "shells": 12, "spots": 0},
    "nucleus": Nucleus(),
}
FLAWS = {
    "none": {},
    "NA of 1.25": {"microscope": {"na": 1.25}},
    "mountant of 1.37": {"microscope": {"sample_index": 1.37}},
    "offset": {"offset_counts": 400, "gain": 2, "read_noise_counts": 3},
}
"""How the truth departs from what a run through the oil objective is told."""
ERRORS = {"smoothed": None, "plain": (1e-6, 1e-6, 1e-6)}
"""The smoothing of each error, in um. Both are taken at the best gain."""
PRIORS = ("adaptive-roughness", "goods-roughness", "total-variation", "hessian", "sparsity")
BACKGROUND = 10
SEARCHED = 300
"""Iterations among which the best is sought."""


@functools.cache
def scene(optics, specimen):
    """The map, the image with a peak of 1, and the truth."""
    microscope, shape, voxel_um = OPTICS[optics]
    simulate = {"specimen": SPECIMENS[specimen], "shape": shape, "peak_counts": 1, "seed": 7}
    keys = {"input": {"simulate": simulate | {"noise": False}}, "microscope": microscope}
    if voxel_um:
        keys["input"]["voxel_um"] = voxel_um
    else:
        keys["operator"], keys["input"]["simulate"]["operator"] = PLANES, {"supersample": 12}
    recipe, device = refocal.load_recipe(keys), refocal.select_device(DEVICE)
    simulated, psf = refocal.simulate(recipe, device), recipe.channel(0).microscope.build()
    operator = recipe.build_operator(psf)
    prepared = operator.preprocessor(psf, simulated.acquisition).prepared
    imaging = operator.imaging(psf, prepared, simulated.grid, device)
    return imaging, simulated.image.clip(0), simulated.truth()


def problem_of(imaging, expected):
    data, one = np.random.default_rng(7).poisson(expected + BACKGROUND), np.ones((1, 1, 1, 1))
    return refocal.Problem.of(imaging, refocal.Measurement(data[None], BACKGROUND * one, one))


def errors_of(volume, truth, voxel_um):
    return [refocal.smoothed_error(volume, truth, voxel_um, sigma) for sigma in ERRORS.values()]


def errors(optics, specimen, volumes):
    imaging, _, truth = scene(optics, specimen)
    return errors_of(volumes[0], truth, imaging.grid.voxel_um)


def case(optics, specimen, peak):
    imaging, image, _ = scene(optics, specimen)
    return problem_of(imaging, peak * image)


@functools.cache
def best_of_em(optics, specimen, peak):
    """The least of each error, among counts 10% apart."""
    problem, counts = case(optics, specimen, peak), np.geomspace(1, SEARCHED, 60).round()
    steps = enumerate(itertools.islice(DepthVariantEm().steps(problem), SEARCHED), 1)
    written = (problem.written(step.estimate) for count, step in steps if count in counts)
    return np.min([errors(optics, specimen, problem.device.host(each)) for each in written], axis=0)


def against_the_best(solver, peaks, optics=OPTICS, specimens=SPECIMENS):
    rows = {}
    for key in itertools.product(optics, specimens, peaks):
        seen = []
        solution = refocal.solve(case(*key), solver, seen.append)
        found = errors(*key[:2], solution.volumes)
        rows[", ".join(map(str, key))] = {
            **dict(zip(ERRORS, found, strict=True)),
            **dict(zip((f"{n}_over_best" for n in ERRORS), found / best_of_em(*key), strict=True)),
            "iterations": solution.iterations,
            "run_over_kept": len(seen) / solution.iterations,
        }
    return rows | {
        f"all, {name}": spread([row[f"{name}_over_best"] for row in rows.values()])
        for name in ERRORS
    }


def spread(ratios):
    return {
        "median": statistics.median(ratios),
        "worst": max(ratios),
        "at_most_1": sum(bool(ratio <= 1) for ratio in ratios),
        "at_most_1.15": sum(bool(ratio <= 1.15) for ratio in ratios),
        "of": len(ratios),
    }


def count(_):
    """EM with iterations: auto, against EM at its best iteration."""
    return against_the_best(DepthVariantEm(), (30, 300, 10_000))


def weight(_):
    """map with its defaults, against EM at its best iteration."""
    return against_the_best(MaximumAPosteriori(), (30, 300, 10_000))


def priors(_):
    """Each prior with its automatic weight, against EM at its best, in the dim cell."""
    return {
        prior: against_the_best(MaximumAPosteriori(prior=prior), [30], specimens=["cell"])
        for prior in PRIORS[1:]
    }


def with_flaw(flaw, specimen, peak):
    """The errors of whole runs, which find the camera and the background for themselves."""
    microscope, shape, voxel_um = OPTICS["oil"]
    simulate = {"specimen": SPECIMENS[specimen], "shape": shape, "seed": 7, **FLAWS[flaw]}
    simulate |= {"peak_counts": peak, "background_counts": BACKGROUND}
    given = {"voxel_um": voxel_um, "first_focus_um": -1, "z_direction": "into-sample"}
    keys = {"microscope": microscope, "device": DEVICE}
    simulated = refocal.simulate(
        refocal.load_recipe({"input": {"simulate": simulate, **given}, **keys})
    )
    figures = {}
    for solver in "dv-em", "map":
        restored = refocal.restore(simulated.image, solver=solver, **given, **keys)
        found = errors_of(restored.volume, simulated.truth(), restored.voxel_um)
        figures[solver] = dict(zip(ERRORS, found, strict=True)) | {"misfit": restored.misfits[0]}
    return figures


def flaws(_):
    """EM and map with their defaults, where the optics are wrong or the camera has an offset."""
    cases = itertools.product(FLAWS, ("cell", "shells", "nucleus"), (100, 3000))
    return {", ".join(map(str, key)): with_flaw(*key) for key in cases}


def cost(_):
    """An iteration of map over one of EM, at 64 x 512 x 512."""
    recipe = refocal.load_recipe({"microscope": OPTICS["oil"][0]})
    psf = recipe.channel(0).microscope.build()
    operator, device = recipe.build_operator(psf), refocal.select_device(DEVICE)
    acquisition = refocal.Acquisition((64, 512, 512), (0.24, 0.1, 0.1), -1, "into-sample")
    imaging = operator.imaging(psf, acquisition, operator.grid(psf, acquisition), device)
    imaging.preconditioned_adjoint = lambda: (
        None
    )  # The head start is the same for both, and has no prior.
    problem = problem_of(imaging, np.full(acquisition.shape, 100, np.float32))

    def seconds(solver):
        times, count = [], 100 if DEVICE == "gpu" else 12
        refocal.solve(
            problem, solver.but(iterations=count), lambda done: times.append(done.seconds)
        )
        return np.median(np.diff(times))

    def ratio(prior):
        return seconds(MaximumAPosteriori(prior=prior, weight=0.01)) / seconds(DepthVariantEm())

    return {prior: statistics.median(ratio(prior) for _ in range(3)) for prior in PRIORS}


if __name__ == "__main__":
    main(__doc__, count, weight, priors, flaws, cost)
