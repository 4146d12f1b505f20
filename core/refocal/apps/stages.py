"""One position of one file, through the five stages."""

import time

from refocal.apps.diagnostics import warn_of_misfits
from refocal.estimation.stage import estimate, estimate_model
from refocal.outputs.batch import Target
from refocal.outputs.names import read_record, section
from refocal.outputs.ownership import check_plan, check_target, is_volume_of, plan_as_recorded
from refocal.outputs.publish import publish
from refocal.outputs.resume import claiming, open_parts, resumed_setup
from refocal.outputs.scale import Scales
from refocal.outputs.shared import SharedEstimates
from refocal.pipeline.execute import execute
from refocal.pipeline.plan import Plan
from refocal.pipeline.reporter import Output, Reporter
from refocal.pipeline.resolve import resolve
from refocal.pipeline.workers import Workers, local_resources


def run_stages(
    target: Target, shared: SharedEstimates, scales: Scales, workers: Workers, reporter: Reporter
) -> Output:
    """Resolve, estimate, plan, execute, publish."""
    with claiming(target.outputs):
        started = time.perf_counter()

        resumed = resumed_setup(target)
        setup = resumed or resolve(target.recipe, target.source)
        check_target(target)

        setup = estimate(resumed or shared.applied(target, setup), workers, target.start_hashing)

        plan = plan_as_recorded(target, setup, workers)
        notes = check_plan(target, plan)

        parts = open_parts(target, plan, workers.is_remote)
        totals = execute(plan, parts, workers, reporter)
        notes = warn_of_misfits(target.recipe, setup, totals, target.repeats) + notes

        return publish(target, plan, parts, totals, scales, notes, started)


def dry_run(target: Target, shared: SharedEstimates) -> Plan:
    """The plan, after all checks of a run. The solver's keys are not estimated."""
    workers = Workers(local_resources(target.recipe))
    setup = resolve(target.recipe, target.source)
    check_target(target)
    setup = shared.applied(target, setup)
    plan = plan_as_recorded(target, workers.call(estimate_model, setup, workers.resources), workers)
    check_plan(target, plan)
    return plan


def finished_output(target: Target) -> Output | None:
    """What an interrupted batch has already written for the same recipe and inputs."""
    outputs = target.outputs
    record = read_record(outputs.record)
    entries = section(record, "record")
    if not record or entries.get("fingerprint") != target.fingerprint:
        return None
    is_whole = is_volume_of(record, outputs.volume) and outputs.picture.exists()
    return Output(outputs.volume, outputs.record, outputs.picture, entries) if is_whole else None
