"""How close a run came to the specimen that it simulated."""

import numpy as np

from refocal.metrics import smoothed_error
from refocal.pipeline.job import imaging_for
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan
from refocal.simulation.microscope import Simulated


def errors(plan: Plan, parts: Parts, simulated: Simulated) -> dict[str, float]:
    """Of the result and of the raw stack; for a single frame, of its back-projection."""
    setup, grid = plan.setup, plan.setup.grid
    truth, (channel,) = simulated.truth(grid), setup.channels
    if not truth.any():
        return {}
    volumes = {"restored": np.array([plane for *_, plane in parts.planes(plan)])}
    measurement, _ = setup.measure(channel)
    light = measurement.weights * (measurement.data - measurement.background)
    if light.shape[1:] == truth.shape:
        volumes["raw"] = light[0]
    elif len(plan.tiles) == 1:
        imaging = imaging_for(plan, channel.psf)
        gathered = imaging.device.host(imaging.back_project(imaging.device.array(light)))
        volumes["refocused"] = gathered[0][grid.crop]
    return {
        name: round(smoothed_error(volume, truth, grid.voxel_um), 4)
        for name, volume in volumes.items()
    }
