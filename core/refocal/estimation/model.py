"""The keys of the model that need trial restorations: the geometry, and declared parameters."""

from dataclasses import replace
from typing import Any

from refocal.arrays.device import Device
from refocal.estimation.geometry.stack_sample import Samples
from refocal.estimation.samples import (
    brightness,
    sample,
    trial_problem,
    trial_solver,
)
from refocal.model.parameter import Parameter
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.pipeline.resolve import DEFAULT
from refocal.pipeline.setup import FROM_DATA, ChannelSetup, Setup
from refocal.solving.fitter import fit

ROUNDS = 2
"""How often several parameters of a PSF are fitted in turn."""


def operator_parameters(setup: Setup) -> list[Parameter]:
    """The operator's keys that are to be fitted, such as a flat specimen's depth."""
    channel = setup.channels[0]
    time = range(channel.reference_time, channel.reference_time + 1)
    return setup.operator.parameters(channel.psf, setup.measure(channel, time)[0])


def with_fitted_operator(setup: Setup, parameters: list[Parameter], device: Device) -> Setup:
    channel = setup.channels[0]
    for parameter in parameters:
        value = _fitted(sample(setup, channel), "operator", parameter, device)
        setup = replace(setup, operator=setup.operator.but(**{parameter.key: value}))
    return setup


def with_fitted_psf(setup: Setup, channel: ChannelSetup, device: Device) -> ChannelSetup:
    parameters = channel.psf_parameters
    for parameter in parameters * (ROUNDS if len(parameters) > 1 else 1):
        value = _fitted(sample(setup, channel), "microscope", parameter, device)
        psf = channel.psf.but(**{parameter.key: value})
        channel = channel.estimated(f"microscope.{parameter.key}", psf=psf, psf_parameters=())
    return channel


def _fitted(part: Setup, section: str, parameter: Parameter, device: Device) -> float:
    (channel,), solver = part.channels, trial_solver()
    measurement, _ = part.measure(channel)

    def model(value: float) -> tuple[Problem, Solver]:
        keys: dict[str, Any] = {"operator": part.operator, "microscope": channel.psf}
        keys[section] = keys[section].but(**dict(parameter.trial_keys), **{parameter.key: value})
        operator, psf = keys.values()
        return trial_problem(operator, psf, part.prepared, measurement, device), solver

    return fit(parameter, model)[0]


def with_geometry(setup: Setup, samples: Samples) -> Setup:
    """The setup with its first focus and z direction, from the channel with the most contrast."""
    acquisition, origins, notes = setup.acquisition, dict(setup.origins), setup.findings
    asking = [each for each in setup.channels if setup.operator.unknowns(each.psf, acquisition)]
    for channel in sorted(asking, key=lambda each: -brightness(each).std(dtype=float)):
        if unknowns := setup.operator.unknowns(channel.psf, acquisition):
            from refocal.estimation.geometry.search import find_geometry  # It loads much of SciPy.

            acquisition, assumed, note = find_geometry(samples[channel.index], acquisition)
            origins |= {
                f"input.{key}": DEFAULT if key in assumed else FROM_DATA for key in unknowns
            }
            notes += (note,) if note else ()
    acquisition = replace(
        acquisition,
        first_focus_um=acquisition.first_focus_um or 0.0,
        z_direction=acquisition.z_direction or "into-sample",
    )
    return replace(setup, acquisition=acquisition, origins=origins, findings=notes)
