"""One position of one file, from its plan to its outputs."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Container
from functools import cache, partial
from typing import Any

from refocal.camera.sensor import LeftOut
from refocal.outputs.batch import Target
from refocal.outputs.names import read_record, section
from refocal.outputs.ownership import check_outputs, check_repeat, is_volume_of, plan_as_recorded
from refocal.outputs.provenance import Hashes
from refocal.outputs.publish import publish
from refocal.outputs.record import complete_recipe, record_section
from refocal.outputs.resume import claiming, own_folder, remember_choices, with_earlier_choices
from refocal.outputs.score import errors, true_specimen
from refocal.pipeline.execute import Tally, execute
from refocal.pipeline.parts import Parts, PartsInMemory, PartsOnDisk
from refocal.pipeline.plan import Plan, Resources, make_plan
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import dump_recipe, plain

WASTEFUL_TILES = 2.5
"""Voxels solved for in tiles, over those of the whole."""


def checked_plan(
    target: Target,
    hashes: Hashes,
    resources: Resources,
    make: Callable[[Resources], Plan],
    unfinished: Container[str],
) -> tuple[Plan, list[str]]:
    """The plan and notes for the record, after all that is refused before solving.

    A result whose fingerprint an `unfinished` batch lists follows its input as that changes.
    """
    check_outputs(target)
    # The plan comes first: a mistake in it neither waits for a hash nor deletes any parts.
    plan, outputs = plan_as_recorded(target, resources, make), target.outputs
    if target.recipe.truth:
        true_specimen(plan)
    of_inputs = partial(hashes.of, target)
    first = None if target.overwrite else outputs.volume
    notes = check_repeat(target.repeats, of_inputs, plan, first)
    if str(section(read_record(outputs.record), "record").get("fingerprint")) not in unfinished:
        check_outputs(target, of_inputs)
    return plan, notes


def run_target(
    target: Target, hashes: Hashes, workers: Workers, reporter: Reporter, unfinished: Container[str]
) -> Output:
    outputs, fingerprint = target.outputs, cache(lambda: hashes.fingerprint(target))
    with claiming(outputs):
        started = time.perf_counter()
        source, resources = with_earlier_choices(
            outputs.parts, fingerprint, target.source, workers.resources
        )

        def make(resources: Resources) -> Plan:
            return workers.result(workers.submit(make_plan, target.recipe, source, resources))

        plan, notes = checked_plan(target, hashes, resources, make, unfinished)
        facts: dict[str, Any] = {"input_hashes": hashes.of(target), "fingerprint": fingerprint()}
        folder = own_folder(outputs.parts, fingerprint())
        seconds = {"resolve": time.perf_counter() - started}
        warn_before(plan)
        parts: Parts = PartsInMemory()
        if plan.job_count > 1 or workers.is_remote:
            parts = PartsOnDisk(folder)
            remember_choices(folder, plan)
        tally = execute(plan, parts, workers, reporter)
        warn_after(plan, tally)
        if (truth := true_specimen(plan)) is not None:
            facts["errors"] = errors(plan, parts, truth)
        writing = time.perf_counter()

        def record() -> str:
            nonlocal facts
            now = time.perf_counter()
            seconds.update(write=now - writing, total=now - started)
            facts = plain(record_section(plan, tally, seconds) | facts)
            facts["notes"] += notes
            recipe = complete_recipe(plan.setup, tally.solvers(plan))
            recipe = recipe.but(device=plan.device, memory_gb=plan.memory_gb, record=facts)
            return dump_recipe(recipe, outputs.record.parent)

        publish(plan, parts, target, fingerprint(), record)
        shutil.rmtree(folder, ignore_errors=True)
    return Output(outputs.volume, outputs.record, outputs.picture, facts)


def earlier_output(target: Target, hashes: Hashes) -> Output | None:
    """What an interrupted batch has already written for the same recipe and inputs."""
    outputs = target.outputs
    record = read_record(outputs.record)
    facts = section(record, "record")
    if not record or facts.get("fingerprint") != hashes.fingerprint(target):
        return None
    is_whole = is_volume_of(record, outputs.volume) and outputs.picture.exists()
    return Output(outputs.volume, outputs.record, outputs.picture, facts) if is_whole else None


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
