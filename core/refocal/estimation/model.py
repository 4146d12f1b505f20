"""The keys of the model that need trial restorations: the geometry, and declared parameters."""

from dataclasses import replace
from typing import Any

from refocal.arrays.device import Device
from refocal.estimation.samples import (
    brightest_window,
    brightness,
    sample,
    trial_problem,
    trial_solver,
)
from refocal.model.geometry import Window
from refocal.model.parameter import Parameter
from refocal.model.problem import Problem
from refocal.model.solver import Solver
from refocal.pipeline.resolve import DEFAULT
from refocal.pipeline.setup import FROM_DATA, ChannelSetup, Setup
from refocal.pipeline.tiles import within
from refocal.solving.fitter import fit

GEOMETRY_SIDE = 512
"""The geometry is sought within the brightest window of this size."""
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


def with_geometry(setup: Setup, device: Device) -> Setup:
    """The setup with its first focus and z direction, from the channel with the most contrast."""
    acquisition, origins, notes = setup.acquisition, dict(setup.origins), setup.findings
    asking = [each for each in setup.channels if setup.operator.unknowns(each.psf, acquisition)]
    for channel in sorted(asking, key=lambda each: -brightness(each).std(dtype=float)):
        if unknowns := setup.operator.unknowns(channel.psf, acquisition):
            from refocal.estimation.geometry.search import find_geometry  # It loads much of SciPy.

            rows, columns = geometry_window(setup, channel)
            region = slice(None), rows, columns
            frame = setup.recording.read(channel.reference_time, channel.index, region)
            sensor, origin = channel.sensor(acquisition.shape), (0, rows.start, columns.start)
            acquisition, assumed, note = find_geometry(
                setup.operator, channel.psf, acquisition, frame, sensor, device, origin
            )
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


def geometry_window(setup: Setup, channel: ChannelSetup) -> Window:
    """The window for the geometry search. It may exceed a small crop, which shares its geometry."""
    height, width = (min(GEOMETRY_SIDE, size) for size in setup.prepared.shape[1:])
    bright = within(setup.window, brightest_window(brightness(channel), (height, width)))

    def widened(span: slice, size: int) -> slice:
        side = min(GEOMETRY_SIDE, size)
        start = min(max((span.start + span.stop - side) // 2, 0), size - side)
        return slice(start, start + side)

    rows, columns = map(widened, bright, setup.acquisition.shape[1:], strict=True)
    return rows, columns
