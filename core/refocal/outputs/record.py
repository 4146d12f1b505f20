"""The run record: the recipe with nothing left open, and what the run did."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from refocal.arrays.memory import GB, peak_bytes
from refocal.components.draft import component_keys
from refocal.model.solver import Solver
from refocal.outputs.batch import Target
from refocal.outputs.methods import methods
from refocal.outputs.names import section
from refocal.outputs.provenance import plugins, versions
from refocal.outputs.wavefront import wavefront_record
from refocal.pipeline.execute import Totals
from refocal.pipeline.plan import Plan
from refocal.pipeline.setup import FROM_DATA, Setup
from refocal.recipe.dump import plain
from refocal.recipe.sections import Recipe


def complete_recipe(setup: Setup, solvers: Sequence[Solver]) -> Recipe:
    """The recipe with every value that was resolved or estimated, and with these solvers.

    Channels get only the keys in which they differ, so that `--set` still reaches the others.
    """
    first, acquisition, simulated = setup.channels[0], setup.acquisition, setup.source.simulated
    by_section = {
        "microscope": _differences([component_keys(channel.psf) for channel in setup.channels]),
        "solver": _differences([component_keys(solver) for solver in solvers]),
        "camera": _differences([dict(channel.camera) for channel in setup.channels]),
    }
    backgrounds = _differences([{"background": each.background} for each in setup.channels])
    entries: list[dict[str, Any]] = [
        {"action": "copy" if index in setup.copied else "skip"}
        for index in range(setup.recording.shape[1])
    ]
    for number, channel in enumerate(setup.channels):
        own = {section: keys[number] for section, keys in by_section.items() if keys[number]}
        entries[channel.index] = {"action": "restore", **own, **backgrounds[number]}
    maps = {channel.index: channel.alignment for channel in setup.channels if channel.alignment}
    is_plain = len(entries) == 1 and not setup.recording.channels[0].transmitted
    return setup.recipe.but(
        input=setup.recipe.input.but(
            voxel_um=acquisition.voxel_um,
            skew=acquisition.skew or "none",
            first_focus_um=acquisition.first_focus_um,
            z_direction=acquisition.z_direction,
            correct_light_loss=acquisition.correct_light_loss,
            alignment=[maps.get(index) for index in range(len(entries))] if maps else None,
            background=first.background,
            simulate=simulated.settings if simulated else None,
        ),
        microscope=first.psf,
        camera=first.camera,
        channels=[] if is_plain else entries,
        operator=setup.operator,
        solver=solvers[0],
    )


def _differences(sections: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each section's keys on which the sections do not all agree."""
    missing = object()
    return [
        {
            key: value
            for key, value in keys.items()
            if any(other.get(key, missing) != value for other in sections)
        }
        for keys in sections
    ]


def record_section(
    target: Target, plan: Plan, totals: Totals, notes: list[str], started: float, writing: float
) -> dict[str, Any]:
    """What the run did. It began at the time `started`, and began to write at `writing`."""
    setup, grid, iterations = plan.setup, plan.setup.grid, totals.iterations
    now, peak = time.perf_counter(), peak_bytes()
    seconds = {"resolve": totals.started - started, "write": now - writing, "total": now - started}
    if trials := sum(channel.trial_seconds for channel in setup.channels):
        seconds |= {"trial": trials, "resolve": max(seconds["resolve"] - trials, 0)}
    if plan.resources.reserved_bytes:  # The jobs ran in other processes.
        peak += plan.resources.processes * totals.peak_bytes
    misfits = [round(misfit.ratio, 2) for misfit in totals.misfits]
    fits = list(map(wavefront_record, setup.channels))
    left_out = {
        f"channel {channel.index}": {cause: n for cause, n in asdict(pixels).items() if n}
        for channel, pixels in zip(setup.channels, totals.left_out, strict=True)
        if pixels
    }
    return {
        "origin_um": _rounded(grid.origin_um),
        "voxel_um": _rounded(setup.voxel_um),
        "shape": dict(zip("tczyx", plan.shape, strict=True)),
        "iterations": iterations[0] if len(set(iterations)) == 1 else iterations,
        "misfit": misfits[0] if len(misfits) == 1 else misfits,
        **setup.preprocessor.record(),
        **({"wavefront": fits[0] if len(fits) == 1 else fits} if any(fits) else {}),
        "estimated": estimated_values(setup, totals.solvers),
        "methods": methods(plan, totals.solvers, iterations, versions()["refocal"]),
        "notes": [*setup.notes, *notes],
        "pixels_left_out": left_out,
        "tiles": [plan.tiles.y.count, plan.tiles.x.count],
        "jobs": totals.jobs,
        "jobs_resumed": totals.resumed,
        "device": plan.device,
        "seconds": {key: round(value, 3) for key, value in {**totals.seconds, **seconds}.items()},
        "peak_memory_gb": round(peak / GB, 3),
        "predicted_memory_gb": round(plan.peak_bytes / GB, 3),
        "versions": versions(),
        "plugins": plugins(),
        "input_hashes": target.input_hashes,
        "fingerprint": target.fingerprint,
    }


def estimated_values(setup: Setup, solvers: Sequence[Solver]) -> dict[str, Any]:
    """The values that came from the data, by dotted key. A list has one for each channel."""
    by_channel = []
    for channel, solver in zip(setup.channels, solvers, strict=True):
        keys = {
            "input": vars(setup.acquisition) | {"background": channel.background},
            "microscope": channel.psf,
            "camera": channel.camera,
            "operator": setup.operator,
            "solver": solver,
        }
        by_channel.append((plain(keys), {**setup.origins, **channel.origins}))
    found = (key for _, own in by_channel for key, origin in own.items() if origin == FROM_DATA)
    estimated = {}
    for key in dict.fromkeys(found):
        *names, last = key.split(".")
        values = [_in_short(section(keys, *names).get(last)) for keys, _ in by_channel]
        if last not in ("held_out_seed", "blank") and set(values) != {None}:
            estimated[key] = values[0] if len(set(values)) == 1 else values
    return estimated


def _in_short(value: object) -> object:
    """A number or a word as it is. The record's own keys hold longer values in full."""
    if isinstance(value, list | dict):
        return f"{len(value)} value{'s' * (len(value) > 1)}" if value else None
    return value


def _rounded(lengths_um: Sequence[float]) -> list[float]:
    return [round(float(length), 7) + 0.0 for length in lengths_um]
