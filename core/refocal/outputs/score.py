"""How close a run came to the true specimen."""

from itertools import islice

import numpy as np

from refocal.model.geometry import Floats
from refocal.outputs.truth import read_truth
from refocal.pipeline.job import imaging_for
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan
from refocal.solving.metrics import smoothed_error


def true_specimen(plan: Plan) -> Floats | None:
    """The recipe's `truth`, or else what it simulates, on the result's grid."""
    setup = plan.setup
    if setup.recipe.truth:
        return read_truth(setup.recipe.truth, [setup])
    return setup.source.simulated.truth(setup.grid) if setup.source.simulated else None


def errors(plan: Plan, parts: Parts, truth: Floats) -> dict[str, float]:
    """The smoothed errors of the result and of the raw stack, or else of its back-projection.

    They are taken in the first time point and the first restored channel.
    """
    setup, grid = plan.setup, plan.setup.grid
    channel = setup.channels[0]
    if not truth.any():
        return {}
    planes = (plane for _, index, plane in parts.planes(plan) if index == channel.index)
    volumes = {"restored": np.array(list(islice(planes, len(truth))))}
    measurement, _ = setup.measure(channel)
    light = measurement.weights * (measurement.data - measurement.background)
    if light.shape[1:] == truth.shape:
        volumes["raw"] = light[0]
    elif len(plan.tiles) == 1:
        imaging = imaging_for(plan, plan.jobs(0)[0])
        gathered = imaging.device.host(imaging.back_project(imaging.device.array(light)))
        volumes["refocused"] = gathered[0][grid.crop]
    return {
        name: round(smoothed_error(volume, truth, grid.voxel_um), 4)
        for name, volume in volumes.items()
    }
