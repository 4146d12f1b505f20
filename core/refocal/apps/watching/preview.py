"""Restoring a box of a recording: at once, and then as the whole run would."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from refocal.apps.diagnostics import warn_of_misfits
from refocal.apps.watching.scene import Scene, scene_of, to_prepared
from refocal.apps.watching.watcher import Watch, Watcher
from refocal.errors import RefocalError
from refocal.estimation.model import operator_parameters
from refocal.estimation.stage import estimate
from refocal.estimation.survey import calibrate, refine, with_camera
from refocal.optics.aberrations import AberratedPsf
from refocal.outputs.record import complete_recipe
from refocal.pipeline.execute import Totals, execute
from refocal.pipeline.parts import PartsInMemory
from refocal.pipeline.plan import make_plan
from refocal.pipeline.resolve import resolve
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.source import sources
from refocal.pipeline.workers import Workers, workers_for
from refocal.recipe.job_keys import Crop
from refocal.recipe.sections import EM, Recipe

Box = Mapping[str, tuple[int, int]]
QUICK_ITERATIONS = 20


def preview(recipe: Recipe, box: Box, *, watch: Watch) -> None:
    """Restores a box of a recipe's first position twice, and writes nothing.

    `box` has spans of the file's pixels along any of t, z, y and x, as `input.crop` does. The first
    pass fits nothing: it takes the stated optics and a few iterations of EM. The second has what
    a run of the recipe would estimate from the whole recording. `watch` is as for `run`, and is
    given a `Scene` as each pass begins.
    """
    setup = _calibrated(recipe.but(cluster=None))
    crop = _crop(setup, box)
    with workers_for(setup.recipe) as workers:
        _restore(_nominal(replace(setup, crop=crop)), workers, watch, is_hurried=True)
        whole = estimate(resolve(setup.recipe, setup.source), workers)
        chosen = complete_recipe(whole, [each.solver for each in whole.channels])
        part = resolve(chosen.but(input=chosen.input.but(crop=crop)), setup.source)
        part = _with_findings(estimate(part, workers), whole)
        warn_of_misfits(recipe, part, _restore(part, workers, watch))


def nominal_scene(recipe: Recipe) -> Scene:
    """The scene of a recipe's first position with nothing fitted, as for its lenslet grid."""
    return scene_of(_nominal(_calibrated(recipe)))


def _calibrated(recipe: Recipe) -> Setup:
    return calibrate(resolve(recipe, sources(recipe)[0][0]))


def _restore(setup: Setup, workers: Workers, watch: Watch, *, is_hurried: bool = False) -> Totals:
    plan = make_plan(setup, replace(workers.resources, is_hurried=is_hurried))
    return execute(plan, PartsInMemory(), workers, Watcher(watch))


def _crop(setup: Setup, box: Box) -> Crop:
    """The box in prepared pixels. A frame that is no picture of the field is taken whole."""
    asked, psf, whole = Crop.model_validate(box), setup.channels[0].psf, setup.preprocessor.prepared
    crop = setup.crop.but(**{axis: span for axis, span in asked if span and axis in "tz"})
    if "Z" not in psf.frame_axes and not setup.operator.tiling(psf, whole):
        return crop
    sizes = setup.acquisition.shape[1:]
    rows, columns = (getattr(asked, a) or (0, n) for a, n in zip("yx", sizes, strict=True))
    corners = np.array([(0, y - 0.5, x - 0.5, 1) for y in rows for x in columns])
    moved = (corners @ to_prepared(setup).T + 0.5).round(3)
    for axis, ends, size in zip("yx", moved.T[1:3], whole.shape[1:], strict=True):
        start, stop = max(math.floor(ends.min()), 0), min(math.ceil(ends.max()), size)
        if start >= stop:
            raise RefocalError("The box lies outside the image. Move it.")
        crop = crop.but(**{axis: (start, stop)})
    return crop


def _nominal(setup: Setup) -> Setup:
    """The setup with its camera, and with a first guess for all that takes trials."""
    setup = replace(setup, channels=tuple(with_camera(setup, _quick(c)) for c in setup.channels))
    setup = refine(setup)
    if "auto" in dict(setup.operator).values():
        guesses = {each.key: each.first_guess for each in operator_parameters(setup)}
        setup = refine(replace(setup, operator=setup.operator.but(**guesses)))
    given = setup.acquisition
    direction, first_focus_um = given.z_direction or "into-sample", given.first_focus_um
    placed = replace(given, z_direction=direction, first_focus_um=first_focus_um or 0.0)
    if first_focus_um is None:  # The stack is taken to begin or to end at the coverslip.
        is_stack = "Z" in setup.channels[0].psf.frame_axes
        placed = replace(placed, first_focus_um=-float(placed.focus_um.min()) if is_stack else 0.0)
        placed = replace(placed, correct_light_loss=setup.recipe.input.correct_light_loss is True)
    return replace(setup, acquisition=placed)


def _quick(channel: ChannelSetup) -> ChannelSetup:
    psf, camera = channel.psf, channel.camera
    if isinstance(psf, AberratedPsf) and psf.aberrations == "auto":
        psf = psf.but(aberrations=psf.start_aberrations or "none", start_aberrations=None)
    if camera.plane_gains == "auto":
        camera = camera.but(plane_gains=None)
    solver = Recipe(solver={"name": EM, "iterations": QUICK_ITERATIONS}).build_solver()
    return replace(channel, psf=psf, camera=camera, solver=solver)


def _with_findings(part: Setup, whole: Setup) -> Setup:
    """A part's setup, saying where the values that it was given came from."""
    channels = (
        replace(own, origins=found.origins, wavefront_fit=found.wavefront_fit)
        for own, found in zip(part.channels, whole.channels, strict=True)
    )
    return replace(part, channels=tuple(channels), origins=whole.origins, findings=whole.findings)
