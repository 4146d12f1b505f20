"""Writing the volume, its picture and its record, and only then giving them their names."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.files import Layout, whole, write_image
from refocal.picture import Panel, Projections, draw_panels
from refocal.pipeline.outputs import Outputs
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan

PICTURED_CHANNELS = 6


def publish(
    plan: Plan, parts: Parts, outputs: Outputs, folder: Path, record: Callable[[], str]
) -> None:
    """Drafts in `folder`, which a later run clears. The record is made last, to time the rest."""
    pictured = plan.setup.channels[:PICTURED_CHANNELS]
    after = {channel.index: Projections(plan.shape[3:]) for channel in pictured}

    def planes() -> Iterator[NDArray[Any]]:
        for time, channel, plane in parts.planes(plan):
            if time == plan.setup.times.start and channel in after:
                after[channel].add(plane)
            yield plane

    drafts = Outputs(folder / ".drafts" / outputs.volume.name)
    try:
        write_image(drafts.volume, _layout(plan), planes())
        draw_panels(list(_rows(plan, after))).save(drafts.picture, compress_level=1)
        drafts.record.write_text(record(), encoding="utf-8")
        # A record vouches for the volume beside it, so the old one goes first and the new one last.
        with ExitStack() as naming:
            for kind in ("record", "picture", "volume"):
                getattr(drafts, kind).rename(naming.enter_context(whole(getattr(outputs, kind))))
            outputs.record.unlink(missing_ok=True)
    finally:
        shutil.rmtree(drafts.volume.parent, ignore_errors=True)


def _layout(plan: Plan) -> Layout:
    recording = plan.setup.recording
    step = recording.facts.get("input.time_step_s")
    names = [recording.channels[index].name for index in plan.setup.written]
    return Layout(plan.shape, plan.setup.grid.voxel_um, step.value if step else None, names)


def _rows(plan: Plan, after: dict[int, Projections]) -> Iterator[list[Panel]]:
    setup, grid = plan.setup, plan.setup.grid
    # Drawn over the same extent, the two line up: planes at true depth, a frame on its volume.
    spread = np.divide(grid.crop_shape, setup.prepared.shape) * grid.voxel_um
    for channel in setup.channels[: len(after)]:
        assert channel.before
        name = setup.recording.channels[channel.index].name or f"channel {channel.index}"
        suffix = f": {name}" if len(setup.written) > 1 else ""
        yield [
            Panel(f"Before{suffix}", channel.before, spread.tolist()),
            Panel(f"After{suffix}", after[channel.index], grid.voxel_um),
        ]
