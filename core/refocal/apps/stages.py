"""One position of one file, through the five stages."""

import time
from collections.abc import Container
from functools import partial
from typing import Any

from refocal.estimation.stage import estimate, estimate_model
from refocal.outputs.batch import Target
from refocal.outputs.names import read_record, section
from refocal.outputs.ownership import check_outputs, check_repeat, is_volume_of, plan_as_recorded
from refocal.outputs.provenance import Hashes
from refocal.outputs.publish import publish
from refocal.outputs.resume import claiming, delete_parts, open_parts, resumed_setup
from refocal.outputs.score import errors, true_specimen
from refocal.pipeline.execute import execute
from refocal.pipeline.plan import Plan
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.resolve import resolve
from refocal.pipeline.workers import Workers, local_resources


def run_stages(
    target: Target, hashes: Hashes, workers: Workers, reporter: Reporter, unfinished: Container[str]
) -> Output:
    """Resolve, estimate, plan, execute, publish."""
    with claiming(target.outputs):
        started = time.perf_counter()
        setup = resumed_setup(target, hashes) or resolve(target.recipe, target.source)
        _refuse_early(target, hashes, unfinished)

        setup = estimate(setup, workers)

        plan = plan_as_recorded(target, setup, workers)
        entries = _refuse_late(target, hashes, unfinished, plan)
        entries |= {"input_hashes": hashes.of(target), "fingerprint": hashes.fingerprint(target)}
        parts = open_parts(target.outputs, entries["fingerprint"], plan, workers.is_remote)
        prepared = time.perf_counter()

        totals = execute(plan, parts, workers, reporter)
        if (truth := true_specimen(plan)) is not None:
            entries["errors"] = errors(plan, parts, truth)

        output = publish(target, plan, parts, totals, entries, (started, prepared))
        delete_parts(target.outputs, entries["fingerprint"])
    return output


def dry_run(target: Target, hashes: Hashes, unfinished: Container[str]) -> Plan:
    """The plan, after all that a run would refuse. The solver's keys are not estimated."""
    workers = Workers(local_resources(target.recipe))
    setup = resolve(target.recipe, target.source)
    _refuse_early(target, hashes, unfinished)
    plan = plan_as_recorded(target, workers.call(estimate_model, setup, workers.resources), workers)
    _refuse_late(target, hashes, unfinished, plan)
    return plan


def finished_output(target: Target, hashes: Hashes) -> Output | None:
    """What an interrupted batch has already written for the same recipe and inputs."""
    outputs = target.outputs
    record = read_record(outputs.record)
    entries = section(record, "record")
    if not record or entries.get("fingerprint") != hashes.fingerprint(target):
        return None
    is_whole = is_volume_of(record, outputs.volume) and outputs.picture.exists()
    return Output(outputs.volume, outputs.record, outputs.picture, entries) if is_whole else None


def _refuse_early(target: Target, hashes: Hashes, unfinished: Container[str]) -> None:
    """Outputs that are not this input's. A record waits for its plan, to name all its changes."""
    check_outputs(target, None if target.repeats else partial(hashes.of, target), unfinished)


def _refuse_late(
    target: Target, hashes: Hashes, unfinished: Container[str], plan: Plan
) -> dict[str, Any]:
    """A truth that does not fit, and a record that would not repeat. Gives the record's notes."""
    if target.recipe.truth:
        true_specimen(plan)
    of_inputs, first = (
        partial(hashes.of, target),
        None if target.overwrite else target.outputs.volume,
    )
    notes = check_repeat(target.repeats, of_inputs, plan, first)
    check_outputs(target, of_inputs, unfinished)
    return {"notes": notes}
