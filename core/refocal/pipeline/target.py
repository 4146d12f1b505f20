"""One position of one file, from its plan to its outputs."""

import logging
import math
import time

from refocal.camera.sensor import LeftOut
from refocal.pipeline.batch import Target
from refocal.pipeline.execute import Tally, execute
from refocal.pipeline.outputs import read_record
from refocal.pipeline.parts import Parts, PartsInMemory, PartsOnDisk
from refocal.pipeline.plan import Plan, make_plan
from refocal.pipeline.provenance import fingerprint
from refocal.pipeline.publish import publish
from refocal.pipeline.record import Keys, record_section, settled_recipe
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.resume import remember_choices, unfinished, with_earlier_choices
from refocal.pipeline.score import errors
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import dump_recipe, plain

WASTEFUL_TILES = 2.5
"""Voxels solved for in tiles, over those of the whole."""


def run_target(
    target: Target, hashes: dict[str, str], workers: Workers, reporter: Reporter
) -> Output:
    started, outputs, mark = time.perf_counter(), target.outputs, fingerprint(target, hashes)
    with unfinished(outputs.parts, mark) as folder:
        source, allowance = with_earlier_choices(folder, target.source, workers.allowance)
        plan = workers.result(workers.submit(make_plan, target.recipe, source, allowance))
        seconds = {"resolve": time.perf_counter() - started}
        warn_before(plan)
        parts: Parts = PartsInMemory()
        if plan.job_count > 1 or workers.is_remote:
            parts = PartsOnDisk(folder)
            remember_choices(folder, plan)
        tally = execute(plan, parts, workers, reporter)
        warn_after(plan, tally)
        section: Keys = {"input_hashes": hashes, "fingerprint": mark}
        if source.simulated:
            section["errors"] = errors(plan, parts, source.simulated)
        writing = time.perf_counter()

        def record() -> str:
            nonlocal section
            now = time.perf_counter()
            seconds.update(write=now - writing, total=now - started)
            section = plain(record_section(plan, tally, seconds) | section)
            recipe = settled_recipe(plan.setup, tally.solvers(plan))
            recipe = recipe.but(device=plan.device, memory_gb=plan.memory_gb, record=section)
            return dump_recipe(recipe, outputs.record.parent)

        publish(plan, parts, outputs, folder, record)
    return Output(outputs.volume, outputs.record, outputs.picture, section)


def earlier_output(target: Target, hashes: dict[str, str]) -> Output | None:
    """What an interrupted batch has already written for the same recipe and inputs."""
    outputs = target.outputs
    section = (read_record(outputs.record) or {}).get("record")
    if not isinstance(section, dict) or section.get("fingerprint") != fingerprint(target, hashes):
        return None
    is_whole = outputs.volume.exists() and outputs.picture.exists()
    return Output(outputs.volume, outputs.record, outputs.picture, section) if is_whole else None


def warn_before(plan: Plan) -> None:
    log, name = logging.getLogger("refocal"), plan.setup.source.path.name
    for note in plan.setup.recording.notes:
        log.warning("%s: %s", name, note)
    if (waste := plan.voxels_per_frame / math.prod(plan.setup.grid.shape)) > WASTEFUL_TILES:
        log.warning("%s: tiles this small take %.1f times the work. Raise memory_gb.", name, waste)


def warn_after(plan: Plan, tally: Tally) -> None:
    setup = plan.setup
    for number, channel in enumerate(setup.channels):
        if left_out := LeftOut(**tally.left_out[number]):
            which = f", channel {channel.index}" if len(setup.written) > 1 else ""
            logging.getLogger("refocal").warning(
                "%s%s: %s", setup.source.path.name, which, left_out
            )
