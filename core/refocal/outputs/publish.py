"""The publish stage: writing the volume, its picture and its record, and then naming them."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.io import Layout, atomic_writes, output_stem, write_image
from refocal.io.atomic import KeptAsideError
from refocal.io.picture import Panel, Projections, draw_panels
from refocal.outputs.batch import Target
from refocal.outputs.names import RESTORED
from refocal.outputs.ownership import check_outputs
from refocal.outputs.record import complete_recipe, record_section
from refocal.pipeline.execute import Totals
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan
from refocal.pipeline.reporter import Output
from refocal.recipe.dump import dump_recipe, plain

PICTURED_CHANNELS = 6


def publish(
    target: Target,
    plan: Plan,
    parts: Parts,
    totals: Totals,
    entries: dict[str, Any],
    times: tuple[float, float],
) -> Output:
    """`entries` go into the record. `times` are when the run and its jobs began."""
    setup, outputs, writing = plan.setup, target.outputs, time.perf_counter()
    after = {each.index: Projections(plan.shape[3:]) for each in setup.channels[:PICTURED_CHANNELS]}

    def planes() -> Iterator[NDArray[Any]]:
        for time_point, channel, plane in parts.planes(plan):
            if time_point == setup.times.start and channel in after:
                after[channel].add(plane)
            yield plane

    # Among the parts, where a later run clears them, and without the stem a second time.
    name = "v" + outputs.volume.name.removeprefix(output_stem(outputs.volume))
    paths = {"record": outputs.record, "picture": outputs.picture, name: outputs.volume}
    try:
        with atomic_writes(paths, outputs.parts, lambda: check_outputs(target)) as drafts:
            write_image(
                drafts / name, _layout(plan, f"{RESTORED} {entries['fingerprint']}"), planes()
            )
            draw_panels(list(_rows(plan, after))).save(drafts / "picture", "PNG", compress_level=1)
            now = time.perf_counter()  # The record is made last, to time the rest.
            seconds = {
                "resolve": times[1] - times[0],
                "write": now - writing,
                "total": now - times[0],
            }
            section = record_section(plan, totals, seconds)
            section = plain(section | entries | {"notes": section["notes"] + entries["notes"]})
            recipe = complete_recipe(setup, totals.solvers)
            recipe = recipe.but(device=plan.device, memory_gb=plan.memory_gb, record=section)
            (drafts / "record").write_text(dump_recipe(recipe, outputs.record.parent), "utf-8")
    except KeptAsideError as error:
        record, _, volume = error.paths
        record.write_text(dump_recipe(recipe.but(output=volume), record.parent), "utf-8")
        raise
    return Output(outputs.volume, outputs.record, outputs.picture, section)


def _layout(plan: Plan, mark: str) -> Layout:
    recording = plan.setup.recording
    step = recording.metadata.get("input.time_step_s")
    names = [recording.channels[index].name for index in plan.setup.written]
    return Layout(plan.shape, plan.setup.grid.voxel_um, step.value if step else None, names, mark)


def _rows(plan: Plan, after: dict[int, Projections]) -> Iterator[list[Panel]]:
    setup, grid = plan.setup, plan.setup.grid
    # Drawn over the same extent, the two line up: planes at true depth, a frame on its volume.
    spread = np.divide(grid.crop_shape, setup.prepared.shape) * grid.voxel_um
    for channel in setup.channels[: len(after)]:
        assert channel.first_frame
        name = setup.recording.channels[channel.index].name or f"channel {channel.index}"
        suffix = f": {name}" if len(setup.written) > 1 else ""
        yield [
            Panel(f"Before{suffix}", channel.first_frame, spread.tolist()),
            Panel(f"After{suffix}", after[channel.index], grid.voxel_um),
        ]
