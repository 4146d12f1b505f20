"""The publish stage: writing the volume, its picture and its record, and then naming them."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refocal.arrays.threads import counting_threads
from refocal.io import Layout, atomic_writes, output_stem, write_image
from refocal.io.atomic import KeptAsideError
from refocal.io.picture import Panel, Projections, Slices, draw_panels
from refocal.outputs.batch import Target
from refocal.outputs.layout import layout_of
from refocal.outputs.names import RESTORED
from refocal.outputs.ownership import check_outputs
from refocal.outputs.record import complete_recipe, record_section
from refocal.outputs.resume import parts_folder
from refocal.outputs.scale import Scales
from refocal.outputs.truth import errors, true_specimen
from refocal.outputs.wavefront import given, wavefront_panel
from refocal.pipeline.execute import Totals
from refocal.pipeline.fit import joined, pictured
from refocal.pipeline.parts import Parts
from refocal.pipeline.plan import Plan
from refocal.pipeline.reporter import Output
from refocal.pipeline.setup import ChannelSetup
from refocal.recipe.dump import dump_recipe, plain

PICTURED_CHANNELS = 6
RESIDUAL_LEVELS = (-5, 5)


def publish(
    target: Target,
    plan: Plan,
    parts: Parts,
    totals: Totals,
    scales: Scales,
    notes: list[str],
    started: float,
) -> Output:
    """Writes a finished run's three files, and deletes its parts. The run began at `started`."""
    truth = true_specimen(plan)
    score = {} if truth is None else {"errors": errors(plan, parts, truth)}
    setup, outputs, writing = plan.setup, target.outputs, time.perf_counter()
    scale, remarks = scales.chosen(target, (plane for *_, plane in parts.planes(plan)))
    layout = layout_of(plan, f"{RESTORED} {target.fingerprint}", scale)
    after = {each.index: _After(plan, each) for each in setup.channels[:PICTURED_CHANNELS]}

    def planes() -> Iterator[NDArray[Any]]:
        for time_point, channel, plane in parts.planes(plan):
            if time_point == setup.times.start and channel in after:
                after[channel].add(plane)
            yield plane

    # Among the parts, where a later run clears them, and without the stem a second time.
    name = "v" + outputs.volume.name.removeprefix(output_stem(outputs.volume))
    paths = {"record": outputs.record, "picture": outputs.picture, name: outputs.volume}
    check = partial(check_outputs, target, by_content=False)
    try:
        with atomic_writes(paths, outputs.parts, check) as drafts:
            write_image(drafts / name, layout, planes())
            # Each thread holds a whole plane, for which a tiled run may have no room.
            with counting_threads(plan.threads if len(plan.tiles) == 1 else 1):
                picture = draw_panels(list(_rows(plan, totals, after)))
            picture.save(drafts / "picture", "PNG", compress_level=1)
            # The record is made last, to time the rest.
            done = record_section(target, plan, totals, notes + remarks, started, writing)
            section = plain(_as_written(layout) | done | score)
            recipe = complete_recipe(setup, totals.solvers)
            recipe = recipe.but(device=plan.device, memory_gb=plan.memory_gb, record=section)
            (drafts / "record").write_text(dump_recipe(recipe, outputs.record.parent), "utf-8")
    except KeptAsideError as error:
        record, _, volume = error.paths
        record.write_text(dump_recipe(recipe.but(output=volume), record.parent), "utf-8")
        raise
    shutil.rmtree(parts_folder(target), ignore_errors=True)
    return Output(outputs.volume, outputs.record, outputs.picture, section)


def _as_written(layout: Layout) -> dict[str, Any]:
    """The record's keys that only the written file gives."""
    keys = {"counts_per_unit": layout.counts_per_unit, "stage_um": layout.stage and layout.stage_um}
    return {key: value for key, value in keys.items() if value}


class _After:
    """A result's projections and slices, accumulated plane by plane.

    The slices lie where those of the data do. Of a light field or a turned result, the inner plane
    with the most power is kept, as the outer two gather the light from beyond.
    """

    def __init__(self, plan: Plan, channel: ChannelSetup) -> None:
        (planes, rows, columns), recorded = plan.shape[2:], plan.setup.prepared.shape
        z, y = pictured(channel)
        is_turned = plan.setup.grid.depths_um != plan.setup.solved_grid.depths_um
        self._z = z * planes // recorded[0] if recorded[0] > 1 and not is_turned else None
        self._count, self._power = 0, -1.0
        self.projections = Projections((rows, columns))
        xz = np.zeros((planes, columns), np.float32)
        self.slices = Slices(xz, xz, 0, int((y + 0.5) * rows / recorded[1]))

    def add(self, plane: NDArray[Any]) -> None:
        z, slices = self._count, self.slices
        self.projections.add(plane)
        slices.xz[z] = plane[slices.y]
        power = float(z == self._z)
        if self._z is None and 0 < z < len(slices.xz) - 1:
            power = float(np.square(plane, dtype=float).sum())
        if power > self._power:
            slices.xy, slices.z, self._power = plane, z, power
        self._count += 1


def _rows(plan: Plan, totals: Totals, after: dict[int, _After]) -> Iterator[list[Panel]]:
    setup, grid = plan.setup, plan.setup.grid
    # Drawn over the same extent, the two line up: planes at true depth, a frame on its volume.
    solved = setup.solved_grid
    spread = (np.divide(solved.crop_shape, setup.prepared.shape) * solved.voxel_um).tolist()
    if setup.channels[0].psf.needs_pixel_size:  # A frame may hold several views of the volume.
        spread[1:] = (setup.prepared.voxel_um[axis] or spread[axis] for axis in (1, 2))
    for number, channel in enumerate(setup.channels[: len(after)]):
        assert channel.first_frame
        name = setup.recording.channels[channel.index].name or f"channel {channel.index}"
        suffix = f": {name}" if len(setup.written) > 1 else ""
        result, misfit = after[channel.index], totals.misfits[number].ratio
        data, residual = joined(setup, channel, totals.fits[number])
        if plan.shape[2] > 1:
            yield [
                Panel(f"Before{suffix}", channel.first_frame, spread),
                Panel(f"After{suffix}", result.projections, grid.voxel_um),
            ]
        title = f"Residual, data less prediction: misfit {misfit:.2f}"
        yield [
            Panel(f"Before, less the background{suffix}", data, spread),
            Panel(f"After{suffix}", result.slices, grid.voxel_um),
            Panel(title, residual, spread, levels=RESIDUAL_LEVELS, unit="times the noise"),
        ]
        if (found := given(channel.psf)).zernike:
            yield [wavefront_panel(found, suffix)]
