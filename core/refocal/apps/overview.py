"""A plan in words, for `refocal check`."""

import math
import time
from collections.abc import Iterator, Sequence

from refocal.arrays.memory import GB
from refocal.arrays.select import select_device, why_no_gpu
from refocal.camera.sensor import LeftOut
from refocal.components.draft import component_keys
from refocal.model.psf import StackPsf
from refocal.outputs.batch import Target
from refocal.outputs.methods import lengths, shown
from refocal.outputs.wavefront import advice, given, shaded, wavefront_rows
from refocal.pipeline.plan import Plan
from refocal.pipeline.resolve import DEFAULT
from refocal.pipeline.setup import ChannelSetup

TableRow = Sequence[str]
AUTO_ITERATIONS = 50
"""The count that `auto` is assumed to reach, for guessing the time."""
TRANSFORMS_PER_ITERATION = 8
"""An iteration takes about as long as this many 2-D FFTs of the grid, and one of the operator."""


def overview(plan: Plan, target: Target) -> Iterator[tuple[str, list[TableRow]]]:
    """The tables that describe a plan, each after its title."""
    setup = plan.setup
    yield f"Input: {target.label}", list(_input(plan))
    for index, about in enumerate(setup.recording.channels):
        title = f"Channel {index}" + (f" ({about.name})" if about.name else "")
        channel = next((each for each in setup.channels if each.index == index), None)
        if channel is None:
            yield title, [("copied as it is" if index in setup.copied else "skipped",)]
        else:
            yield f"{title}: values, and where they came from", list(_values(channel))
            yield f"{title}: what follows", list(_derived(plan, channel))
            yield f"{title}: the real optics", optics_rows(channel)
    yield "Plan", [*_work(plan), ("output", str(target.outputs.volume))]
    yield "Notes", [(note,) for note in setup.notes]


def _input(plan: Plan) -> Iterator[TableRow]:
    setup = plan.setup
    recording, acquisition = setup.recording, setup.acquisition
    yield "shape", f"{_sizes(recording.shape)} (t, c, z, y, x)", str(recording.dtype)
    psf, stated = setup.channels[0].psf, f"from {setup.origins['input.voxel_um']}"
    if "Z" not in psf.frame_axes:
        if psf.needs_pixel_size:
            yield "pixel_um", lengths(acquisition.voxel_um[1:]), stated
        return
    yield "voxel_um", lengths(acquisition.voxel_um), stated
    if acquisition.skew:
        yield "skew", shown(acquisition.skew).strip("()"), f"from {setup.origins['input.skew']}"
    if acquisition.travel_um:
        yield "focus steps", "uneven", f"from {recording.metadata['input.travel_um'].origin}"
    for key in ("first_focus_um", "z_direction"):
        origin = setup.origins.get(f"input.{key}")
        idle = "as for any skewed scan" if acquisition.skew else "it does not change the result"
        why = f"from {origin}" if origin else idle
        yield key, shown(getattr(acquisition, key)), why
    yield "correct_light_loss", shown(acquisition.correct_light_loss), ""


def _values(channel: ChannelSetup) -> Iterator[TableRow]:
    values = {f"microscope.{key}": value for key, value in component_keys(channel.psf).items()}
    values["input.background"], values["input.alignment"] = channel.background, channel.alignment
    values |= {f"camera.{key}": value for key, value in channel.camera if value != ()}
    for key, value in values.items():
        if value is not None:
            is_below = key == "microscope.aberrations" and not isinstance(value, str)
            text = "see the real optics" if is_below else shown(value)
            yield key, text, f"from {channel.origins.get(key, DEFAULT)}"


def optics_rows(channel: ChannelSetup) -> list[TableRow]:
    rows: list[TableRow] = list(wavefront_rows(channel).items())
    if fit := channel.wavefront_fit:
        gain = f"held-out pixels are predicted {fit.gain:.1%} better"
        start = "these values" if rows else "the stated optics"
        verdict = gain if fit.gain else f"no departure from {start} shows"
        rows.append(("fit", f"on {fit.patches} patch{'es' * (fit.patches > 1)}; {verdict}"))
    if (found := given(channel.psf)).zernike:
        rows += [("" if row else "wavefront", line) for row, line in enumerate(shaded(found))]
    return rows + [("advice", sentence) for sentence in advice(channel)]


def _derived(plan: Plan, channel: ChannelSetup) -> Iterator[TableRow]:
    setup, psf = plan.setup, channel.psf
    yield from psf.describe().items()
    if isinstance(psf, StackPsf) and (nyquist := psf.nyquist_um()):
        step, *pixel = setup.acquisition.spacing_um
        ratios = {"z": step / nyquist[0], "xy": max(pixel) / nyquist[1]}
        if setup.acquisition.shape[0] == 1:
            del ratios["z"]
        coarse = " and ".join(axes for axes, ratio in ratios.items() if ratio > 1.005)
        verdict = f"undersampled in {coarse}" if coarse else "adequately sampled"
        listed = ", ".join(f"{axes} {ratio:.2f}" for axes, ratio in ratios.items())
        yield "Nyquist ratio", f"{listed} (spacing over the Nyquist spacing): {verdict}"
    yield from setup.operator.describe(psf, setup.prepared, setup.solved_grid).items()
    yield from _bad_pixels(plan, channel)
    yield "solver", shown(channel.solver).strip("()").removeprefix("name ")


def _bad_pixels(plan: Plan, channel: ChannelSetup) -> Iterator[TableRow]:
    """The first frame's saturated and unfitted pixels, counted tile by tile to save memory."""
    setup = plan.setup
    left_out = sum((setup.measure(channel, None, tile)[1] for tile in plan.tiles), LeftOut())
    share = left_out.saturated / math.prod(setup.prepared.shape)
    yield "saturation", f"{left_out.saturated} saturated pixels in the first frame ({share:.3%})"
    if left_out:
        yield "not fitted", str(left_out)


def _work(plan: Plan) -> Iterator[TableRow]:
    grid, tiles = plan.setup.grid, plan.tiles
    yield "operator", shown(plan.setup.operator).strip("()").removeprefix("name ")
    yield "grid", f"{_sizes(plan.setup.solved_grid.shape)} voxels, free margins included"
    yield "result", f"{_sizes(plan.shape)} (t, c, z, y, x), {4 * math.prod(plan.shape) / GB:.3g} GB"
    yield (
        "voxel",
        f"{lengths(plan.setup.voxel_um)} um, the first at a depth of {grid.origin_um[0]:.3g} um",
    )
    if len(tiles) > 1:
        yield "tiles", f"{tiles.y.count} x {tiles.x.count}, of {_sizes(tiles.shape)} pixels"
    yield "jobs", f"{plan.job_count}, of {plan.frames} frame(s) each"
    yield "device", _device(plan)
    yield "memory", f"{plan.peak_bytes / GB:.2f} GB at the peak, of {plan.memory_gb:.3g} GB allowed"
    yield "time", _time(plan)


def _device(plan: Plan) -> str:
    if plan.device != "cpu":
        return plan.device
    reason = why_no_gpu() if plan.setup.recipe.device == "auto" else None
    return f"cpu with {plan.threads} thread(s)" + (f", as {reason}" if reason else "")


def _time(plan: Plan) -> str:
    counts = [channel.solver.iterations for channel in plan.setup.channels]
    iterations = sum(AUTO_ITERATIONS if count == "auto" else count for count in counts)
    setup = plan.setup
    held = setup.operator.memory_bytes(setup.leading_psf, plan.acquisition, plan.grid, plan.frames)
    job = TRANSFORMS_PER_ITERATION * plan.frames * math.prod(plan.grid.shape) + held / 4
    work = job * len(plan.tiles) * len(plan.batches) * iterations
    seconds = work * _seconds_per_voxel(plan) / min(plan.resources.processes, plan.job_count)
    assumed = f", if auto stops at {AUTO_ITERATIONS} iterations" if "auto" in counts else ""
    return f"roughly {duration(seconds)} of solving{assumed}"


def _seconds_per_voxel(plan: Plan) -> float:
    """The time of a 2-D FFT per voxel, measured on the device now."""
    device = select_device(plan.setup.recipe.device, plan.resources.threads)
    planes = device.zeros((32, 512, 512))
    times = []
    for _ in range(2):
        started = time.perf_counter()
        device.each(
            lambda span: device.half_spectra(planes[span, ...], (512, 512), 257).shape,
            device.spans(32, 512 * 512),
        )
        device.wait()
        times.append(time.perf_counter() - started)
    return min(times) / math.prod(planes.shape)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _sizes(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
