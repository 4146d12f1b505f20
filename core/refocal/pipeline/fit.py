"""How well a result explains its first frame: what each job measures, and the tiles' sum."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.cpu import cpu
from refocal.arrays.device import Array
from refocal.io.picture import Slices
from refocal.model.problem import Problem
from refocal.pipeline.plan import Job, Plan
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.tiles import Tile
from refocal.solving.residual import Misfit, Residual


@dataclass(frozen=True)
class Fit:
    """The fit in the pixels that a tile owns. The arrays hold the data, and then the residual."""

    misfit: Misfit
    halfway: Misfit
    """The misfit after half of a given number of iterations. It is 0 under `auto`."""
    xy: NDArray[np.float32]
    """The pictured plane: (2, y, x)."""
    xz: NDArray[np.float32]
    """The pictured row of all planes: (2, z, x). It has no planes if another tile owns that row."""


def pictured(channel: ChannelSetup) -> tuple[int, int]:
    """The plane and the row of the first frame that have the most contrast in its projections."""
    assert channel.first_frame
    return channel.first_frame.clearest


def residual_of(plan: Plan, job: Job, problem: Problem, image: Array) -> Residual:
    z, _ = pictured(plan.setup.channels[job.channel])
    return Residual(problem, image, job.tile.owned, z)


def measure_fit(plan: Plan, job: Job, problem: Problem, estimate: Array, halfway: Misfit) -> Fit:
    residual = residual_of(plan, job, problem, problem.imaging.project(estimate[:1, ...]))
    z, y = pictured(plan.setup.channels[job.channel])
    rows, y = job.tile.owned[0], y - job.tile.window[0].start
    strips = cpu().each(partial(residual.section, slice(z, z + 1)), residual.strips)
    xy = np.concatenate(strips, axis=2)[:, 0]
    xz = xy[:, :0]
    if rows.start <= y < rows.stop:
        xz = residual.section(slice(None), slice(y, y + 1))[:, :, 0]
    return Fit(residual.misfit, halfway, xy, xz)


def joined(setup: Setup, channel: ChannelSetup, fits: dict[Tile, Fit]) -> tuple[Slices, Slices]:
    """The data less their background, and the residual in units of the noise, over all tiles."""
    planes, rows, columns = setup.prepared.shape
    xy, xz = (np.full((2, size, columns), np.nan, np.float32) for size in (rows, planes))
    for tile, fit in fits.items():
        xy[:, *tile.window][:, *tile.owned] = fit.xy
        if fit.xz.size:
            xz[..., tile.window[1]][..., tile.owned[1]] = fit.xz
    z, y = pictured(channel)
    return Slices(xy[0], xz[0], z, y), Slices(xy[1], xz[1], z, y)
