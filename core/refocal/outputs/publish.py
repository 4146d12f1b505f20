"""Writing the volume, its picture and its record, and only then giving them their names."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.io import Layout, atomic_writes, output_stem, write_image
from refocal.io.picture import Panel, Projections, draw_panels
from refocal.outputs.batch import Target
from refocal.outputs.names import RESTORED
from refocal.outputs.ownership import check_outputs
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan

PICTURED_CHANNELS = 6


def publish(
    plan: Plan, parts: Parts, target: Target, fingerprint: str, record: Callable[[], str]
) -> None:
    """The record is made last, to time the rest."""
    pictured = plan.setup.channels[:PICTURED_CHANNELS]
    after = {channel.index: Projections(plan.shape[3:]) for channel in pictured}

    def planes() -> Iterator[NDArray[Any]]:
        for time, channel, plane in parts.planes(plan):
            if time == plan.setup.times.start and channel in after:
                after[channel].add(plane)
            yield plane

    outputs = target.outputs
    # Among the parts, where a later run clears them, and without the stem a second time.
    name = "v" + outputs.volume.name.removeprefix(output_stem(outputs.volume))
    paths = {"record": outputs.record, "picture": outputs.picture, name: outputs.volume}
    with atomic_writes(paths, outputs.parts, lambda: check_outputs(target)) as drafts:
        write_image(drafts / name, _layout(plan, f"{RESTORED} {fingerprint}"), planes())
        draw_panels(list(_rows(plan, after))).save(drafts / "picture", "PNG", compress_level=1)
        (drafts / "record").write_text(record(), encoding="utf-8")


def _layout(plan: Plan, mark: str) -> Layout:
    recording = plan.setup.recording
    step = recording.facts.get("input.time_step_s")
    names = [recording.channels[index].name for index in plan.setup.written]
    return Layout(plan.shape, plan.setup.grid.voxel_um, step.value if step else None, names, mark)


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
