"""The estimates that belong to an instrument and a method, and the file that they are made on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from refocal.arrays.select import select_device
from refocal.arrays.threads import using_threads
from refocal.camera.blocks import without_padding
from refocal.camera.padding import padding_value
from refocal.estimation.geometry.stack_sample import samples_of
from refocal.estimation.model import operator_parameters, with_geometry
from refocal.estimation.reference_frame import reference_time, sampled
from refocal.estimation.stage import estimate, with_origins
from refocal.estimation.survey import with_camera
from refocal.estimation.wavefront.stage import lens
from refocal.model.geometry import ZDirection
from refocal.optics.aberrations import LENS_TERMS, SPECIMEN_TERMS, AberratedPsf, WavefrontFit
from refocal.pipeline.job import run_job
from refocal.pipeline.parts import PartsInMemory
from refocal.pipeline.plan import Resources, make_plan
from refocal.pipeline.setup import FROM_DATA, ChannelSetup, Setup
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import changed_keys, plain

Shared = dict[str, Any]
"""One channel's shared keys by their section, and whether the direction was found or assumed."""

DETAIL_PX = (5, 8)
"""The lags that show a specimen but not uneven lighting. One may be the lenslets' period."""
LEAST_DETAIL = 10
"""The least variance of a specimen's detail, in standard errors of the noise's variance."""
CONTRAST_RANGE = 30
"""A file with this many times less contrast than another may hold only dust."""


def instrument(setup: Setup) -> list[object]:
    """What resolved setups of one instrument agree in: optics, sampling and camera."""
    acquisition = setup.acquisition
    return [
        [(each.index, each.psf, each.camera) for each in setup.channels],
        [size and f"{size:.3g}" for size in acquisition.voxel_um],  # A stage's steps vary a little.
        acquisition.skew,
        acquisition.shape[0] > 1 if setup.preprocessor.is_identity else acquisition.shape,
        str(setup.recording.dtype),
    ]


def contrast(setup: Setup, channel: ChannelSetup) -> float:
    """The standard deviation of a channel's detail, without the noise. 0 if it shows none."""
    recording, index = setup.recording, channel.index
    planes = sampled(recording, index, reference_time(recording, index, setup.times))
    planes = without_padding(planes, padding_value(planes)).astype(float)

    def semivariance(lag: int) -> float:
        # Diagonally, as a camera's rows and columns have patterns of their own.
        y, x = (min(lag, size // 2) for size in planes.shape[1:])
        steps = planes[:, y:, x:] - planes[:, : -y or None, : -x or None]
        steps = steps[np.isfinite(steps)]
        return float(steps @ steps) / (2 * max(steps.size, 1))

    noise = semivariance(1)
    detail = max(map(semivariance, DETAIL_PX)) - noise
    return math.sqrt(detail) if detail > LEAST_DETAIL * noise / math.sqrt(planes.size) else 0.0


def typical_first(contrasts: Sequence[float]) -> list[int]:
    """The indices of the files that show a specimen, from that of median contrast outward."""
    least = max(contrasts, default=0) / CONTRAST_RANGE
    lit = sorted((n for n, own in enumerate(contrasts) if own > least), key=contrasts.__getitem__)
    return [lit[rank] for rank in sorted(range(len(lit)), key=lambda n: abs(n - len(lit) // 2))]


def shown_direction(setup: Setup, resources: Resources) -> ZDirection | None:
    """The z direction, if a resolved setup's data show it."""
    device = select_device(setup.recipe.device, resources.threads, resources.may_compile)
    with using_threads(resources.threads):
        setup = replace(setup, channels=tuple(with_camera(setup, each) for each in setup.channels))
        setup = with_geometry(setup, samples_of(setup, device))
    is_shown = setup.origins.get("input.z_direction") == FROM_DATA
    return setup.acquisition.z_direction if is_shown else None


def estimate_shared(given: Setup, resources: Resources) -> Shared:
    """The shared keys that a setup of one channel leaves open, as its own run would find them."""
    found = estimate(given, Workers(resources))
    (before,), (channel,) = given.channels, found.channels
    solver = channel.solver
    if solver.iterations == "auto":
        plan = make_plan(found, resources)
        solver = solver.but(**run_job(plan, plan.jobs(0)[0], solver, PartsInMemory()).reached)
    operator = changed_keys(given.operator, found.operator)
    if reopened := {key: value for key, value in given.operator if value == "auto"}:
        for parameter in operator_parameters(
            replace(found, operator=found.operator.but(**reopened))
        ):
            if not parameter.is_shared:  # Such as a flat specimen's depth.
                operator.pop(parameter.key, None)
    origin = None if given.acquisition.z_direction else found.origins.get("input.z_direction")
    gain = None if before.camera.gain else channel.camera.gain
    return {
        "input": {"z_direction": found.acquisition.z_direction} if origin else {},
        "direction_origin": origin,
        "microscope": _fitted_lens(before, channel),
        "operator": operator,
        "camera": {"gain": gain} if gain else {},
        "solver": changed_keys(before.solver, solver),
    }


def _fitted_lens(before: ChannelSetup, after: ChannelSetup) -> dict[str, Any]:
    """The aberrations that were fitted, less the mountant, which is each file's own."""
    psf = after.psf
    is_open = (
        before.open_terms == SPECIMEN_TERMS and getattr(before.psf, "aberrations", 0) == "auto"
    )
    if not (is_open and after.wavefront_fit and isinstance(psf, AberratedPsf)):
        return {}
    fit = after.wavefront_fit
    errors = {term: error for term, error in fit.errors.items() if term in LENS_TERMS}
    return {"aberrations": plain(psf.lens_aberrations), "fit": asdict(replace(fit, errors=errors))}


def _with_lens(channel: ChannelSetup, lead: ChannelSetup, shared: Shared) -> ChannelSetup:
    """The channel with the aberrations that were fitted on another, if they share a lens."""
    psf, other = channel.psf, lead.psf
    if (
        isinstance(psf, AberratedPsf)
        and isinstance(other, AberratedPsf)
        and lens(psf) == lens(other)
    ):
        return channel.estimated(
            "microscope.aberrations",
            psf=psf.but(start_aberrations=shared["aberrations"]),
            open_terms=("mountant",),
            wavefront_fit=WavefrontFit(**shared["fit"]) if "fit" in shared else None,
        )
    return channel


def with_shared(given: Setup, by_channel: Mapping[int, Shared]) -> Setup:
    """A resolved setup with these values, as if it had estimated them."""
    setup, channels = given, {channel.index: channel for channel in given.channels}
    for index, keys in by_channel.items():
        setup = replace(setup, operator=setup.operator.but(**keys["operator"]))
        if keys["input"] and setup.acquisition.z_direction is None:
            direction = given.recipe.input.but(**keys["input"]).z_direction
            assert direction != "auto"
            acquisition = replace(setup.acquisition, z_direction=direction)
            origins = {**setup.origins, "input.z_direction": keys["direction_origin"]}
            setup = replace(setup, acquisition=acquisition, origins=origins)
        if (values := keys.get("microscope")) and (lead := channels.get(index)):
            for each in list(channels.values()):
                channels[each.index] = _with_lens(each, lead, values)
        if channel := channels.get(index):
            channels[index] = channel.estimated(
                *(f"camera.{key}" for key in keys["camera"]),
                camera=channel.camera.but(**keys["camera"]),
                solver=channel.solver.but(**keys["solver"]),
            )
    return with_origins(given, replace(setup, channels=tuple(channels.values())))
