"""One position of one file, from its plan to its outputs."""

import logging
import math
import shutil
import time
from functools import cache

from refocal.camera.sensor import LeftOut
from refocal.pipeline.batch import Target
from refocal.pipeline.execute import Tally, execute
from refocal.pipeline.outputs import read_record
from refocal.pipeline.parts import Parts, PartsInMemory, PartsOnDisk
from refocal.pipeline.plan import Plan, make_plan
from refocal.pipeline.provenance import Hashes
from refocal.pipeline.publish import publish
from refocal.pipeline.record import Keys, record_section, settled_recipe
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.resume import claiming, own_folder, remember_choices, with_earlier_choices
from refocal.pipeline.score import errors
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import dump_recipe, plain

WASTEFUL_TILES = 2.5
"""Voxels solved for in tiles, over those of the whole."""


def run_target(target: Target, hashes: Hashes, workers: Workers, reporter: Reporter) -> Output:
    outputs, fingerprint = target.outputs, cache(lambda: hashes.fingerprint(target))
    with claiming(outputs):
        started = time.perf_counter()
        source, allowance = with_earlier_choices(
            outputs.parts, fingerprint, target.source, workers.allowance
        )
        # The plan comes first: a mistake in it neither waits for a hash nor deletes any parts.
        plan = workers.result(workers.submit(make_plan, target.recipe, source, allowance))
        section: Keys = {"input_hashes": hashes.of(target), "fingerprint": fingerprint()}
        folder = own_folder(outputs.parts, fingerprint())
        seconds = {"resolve": time.perf_counter() - started}
        warn_before(plan)
        parts: Parts = PartsInMemory()
        if plan.job_count > 1 or workers.is_remote:
            parts = PartsOnDisk(folder)
            remember_choices(folder, plan)
        tally = execute(plan, parts, workers, reporter)
        warn_after(plan, tally)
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
        shutil.rmtree(folder, ignore_errors=True)
    return Output(outputs.volume, outputs.record, outputs.picture, section)


def earlier_output(target: Target, hashes: Hashes) -> Output | None:
    """What an interrupted batch has already written for the same recipe and inputs."""
    outputs = target.outputs
    section = (read_record(outputs.record) or {}).get("record")
    if not isinstance(section, dict) or section.get("fingerprint") != hashes.fingerprint(target):
        return None
    is_whole = outputs.volume.exists() and outputs.picture.exists()
    return Output(outputs.volume, outputs.record, outputs.picture, section) if is_whole else None


def warn_before(plan: Plan) -> None:
    log, name = logging.getLogger("refocal"), plan.setup.source.path.name
    for note in plan.setup.warnings:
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
