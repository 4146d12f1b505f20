"""The order in which a setup's open values are estimated."""

from collections.abc import Callable
from dataclasses import replace

from refocal.arrays.device import Device
from refocal.arrays.select import select_device, start_device
from refocal.arrays.threads import using_threads
from refocal.errors import naming_failure
from refocal.estimation.geometry.stack_sample import samples_of
from refocal.estimation.model import (
    operator_parameters,
    with_fitted_operator,
    with_fitted_psf,
    with_geometry,
)
from refocal.estimation.plane_gains import with_plane_gains
from refocal.estimation.solver import estimate_solver
from refocal.estimation.survey import calibrate, refine, with_camera
from refocal.estimation.wavefront.stage import with_wavefront
from refocal.pipeline.plan import Resources, make_plan
from refocal.pipeline.setup import FROM_DATA, Setup
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import plain


def estimate(setup: Setup, workers: Workers, accepted: Callable[[], None] = lambda: None) -> Setup:
    """A setup with no `auto` left but for stopping criteria, so that nothing later chooses.

    `accepted` is called once the model stands, after which a refusal is rare.
    """
    model = workers.call(estimate_model, setup, workers.resources)
    accepted()
    return with_origins(setup, estimate_solvers(model, workers))


def with_origins(given: Setup, found: Setup) -> Setup:
    """`found`, noting which of its operator's and solvers' keys came from the data."""
    keys = _changed("operator", plain(given.operator), plain(found.operator))
    channels = (
        new.estimated(*_changed("solver", plain(old.solver), plain(new.solver)))
        for old, new in zip(given.channels, found.channels, strict=True)
    )
    origins = {**found.origins, **dict.fromkeys(keys, FROM_DATA)}
    return replace(found, channels=tuple(channels), origins=origins)


def _changed(key: str, old: object, new: object) -> list[str]:
    """The dotted keys in which two plain values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for it in new for each in _changed(f"{key}.{it}", old.get(it), new[it])]
    return [key] * (old != new)


def estimate_model(setup: Setup, resources: Resources) -> Setup:
    """The setup with the instrument's values: preprocessing, camera, geometry and optics."""
    start_device(setup.recipe.device)
    setup, threads = calibrate(setup), resources.threads
    is_operator_open = "auto" in dict(setup.operator).values()
    if not is_operator_open:  # What cannot fit is refused before any time goes on its pixels.
        on_host = replace(setup, recipe=setup.recipe.but(device="cpu"))  # A GPU is still starting.
        threads = make_plan(on_host, resources).threads
    with using_threads(threads), naming_failure("Finding the background", "cpu"):
        setup = replace(setup, channels=tuple(with_camera(setup, each) for each in setup.channels))
        setup = refine(setup)
    device = select_device(setup.recipe.device, threads, resources.may_compile)
    with (
        using_threads(threads),
        naming_failure("Finding the geometry and the optics", device.name),
    ):
        parameters = operator_parameters(setup) if is_operator_open else []
        guesses = {each.key: each.first_guess for each in parameters}
        setup = replace(setup, operator=setup.operator.but(**guesses))
        given = setup.acquisition
        setup = with_optics(setup, device)
        corrects = _corrects_light_loss(replace(setup, acquisition=given))
        setup = replace(setup, acquisition=replace(setup.acquisition, correct_light_loss=corrects))
        setup = refine(with_fitted_operator(setup, parameters, device))
        for step in with_fitted_psf, with_plane_gains:
            channels = tuple(step(setup, each, device) for each in setup.channels)
            setup = replace(setup, channels=channels)
    return setup


def with_optics(setup: Setup, device: Device) -> Setup:
    """The setup with its geometry and its real optics, from one reading of the data."""
    samples = samples_of(setup, device)
    return with_wavefront(with_geometry(setup, samples), samples)


def _corrects_light_loss(setup: Setup) -> bool:
    """By default only a depth that was given may rescale a result."""
    acquisition = setup.acquisition
    unknowns = (setup.operator.unknowns(each.psf, acquisition) for each in setup.channels)
    is_estimated = any("first_focus_um" in keys for keys in unknowns)
    is_open = setup.recipe.input.correct_light_loss == "auto"
    return acquisition.correct_light_loss and not (is_open and is_estimated)


def estimate_solvers(setup: Setup, workers: Workers) -> Setup:
    """Each channel's automatic weights and stopping criterion, side by side on a cluster."""
    numbers = reversed(range(len(setup.channels)))  # So the first job finds its operator built.
    futures = [workers.submit(estimate_solver, setup, n, workers.resources) for n in numbers]
    return replace(setup, channels=tuple(map(workers.result, reversed(futures))))
