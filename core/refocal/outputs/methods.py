"""A paragraph for a paper's methods section. Plugins' components describe themselves by key."""

from collections.abc import Sequence
from pathlib import Path

from refocal.components.component import Component
from refocal.components.registry import summary
from refocal.model.solver import Solver
from refocal.outputs.wavefront import wavefront_rows
from refocal.pipeline.plan import Plan
from refocal.pipeline.resolve import DEFAULT
from refocal.pipeline.setup import FROM_DATA, ChannelSetup, Setup
from refocal.recipe.dump import plain


def methods(plan: Plan, solvers: Sequence[Solver], iterations: Sequence[int], version: str) -> str:
    setup, tiles = plan.setup, plan.tiles
    sentences = [
        f"Images were restored with refocal {version}, using the operator "
        f"{_described(setup.operator)}."
    ]
    if "Z" in setup.channels[0].psf.frame_axes:
        sentences.append(_geometry(setup))
    if not setup.acquisition.correct_light_loss:
        sentences.append("Intensities were not corrected for the light that is lost with depth.")
    for channel, solver, count in zip(setup.channels, solvers, iterations, strict=True):
        lead = f"For channel {channel.index}, the" if len(setup.written) > 1 else "The"
        chosen = ", a number chosen from the data" if "solver.iterations" in channel.origins else ""
        sentences += [
            f"{lead} point-spread function was {_described(channel.psf)}.",
            *_optics(channel),
            f"The background was {_background(channel)}.",
            f"The solver {_described(solver)} ran for {count} iterations{chosen}.",
        ]
        if channel.alignment:
            sentences.append(
                "Its model included an affine map from the reference channel, with a shift of "
                f"{shown(channel.alignment.shift_um)} um (z, y, x) at the middle of the frame."
            )
    if len(tiles) > 1:
        sentences.append(
            f"The field was restored in {tiles.y.count} x {tiles.x.count} overlapping tiles of "
            f"{tiles.shape[0]} x {tiles.shape[1]} pixels, which were blended."
        )
    sentences.append(f"The restored voxels measure {lengths(setup.grid.voxel_um)} um (z, y, x).")
    if setup.voxel_um != setup.grid.voxel_um:
        sentences.append("The file states the focus step in place of that z step.")
    return " ".join(sentences)


def _geometry(setup: Setup) -> str:
    acquisition = setup.acquisition
    found = {"input.first_focus_um": "focus", "input.z_direction": "direction"}
    estimated = [word for key, word in found.items() if setup.origins.get(key) == FROM_DATA]
    sampling = f"The stack was sampled at {lengths(acquisition.voxel_um)} um (z, y, x)"
    if acquisition.shape[0] == 1:
        sampling = f"One plane was sampled at {lengths(acquisition.voxel_um[1:])} um (y, x)"
    if skew := acquisition.skew:
        sampling += (
            f", by a scan along {skew.along} at {skew.angle_deg:g} degrees to the focal plane, "
            "which was part of the model"
        )
    if "input.first_focus_um" in setup.origins:
        sampling += f", from a focus {acquisition.first_focus_um:.3g} um past the coverslip"
    if "input.z_direction" in setup.origins and acquisition.shape[0] > 1:
        way = "into the sample" if acquisition.z_sign > 0 else "toward the coverslip"
        sampling += f", moving {way}"
    assumed = [word for key, word in found.items() if setup.origins.get(key) == DEFAULT]
    remarks = [
        f"{' and '.join(words)} {how}"
        for words, how in ((estimated, "estimated from the data"), (assumed, "assumed"))
        if words
    ]
    return sampling + (f" ({'; '.join(remarks)})." if remarks else ".")


def _optics(channel: ChannelSetup) -> list[str]:
    listed = ", ".join(f"{label} {text}" for label, text in wavefront_rows(channel).items())
    if fit := channel.wavefront_fit:
        fitted = (
            f"The pupil was fitted to {fit.patches} patch{'es' * (fit.patches > 1)} of the data"
        )
        return [f"{fitted}: {listed or 'it did not depart from the stated one'}."]
    return [f"The optics departed from the stated ones: {listed}."] if listed else []


def _background(channel: ChannelSetup) -> str:
    if isinstance(channel.background, tuple):
        levels = [level for _, level in channel.background]
        return f"{min(levels):.4g} to {max(levels):.4g} counts, by time point"
    if not isinstance(channel.background, int | float):
        return f"the image {shown(channel.background)}"
    is_estimate = channel.origins.get("input.background") == FROM_DATA
    return f"{'estimated' if is_estimate else 'taken'} as {channel.background:.4g} counts"


def _described(component: Component) -> str:
    """A component's name and summary, and the keys that are required or not at their default."""
    about = summary(type(component)).removesuffix(".")
    fields = type(component).model_fields
    keys = [
        f"{key} {shown(value)}"
        for key, value in component
        if key not in ("iterations", "aberrations")
        and value is not None
        and value != fields[key].default
    ]
    details = "; ".join(filter(None, [about, ", ".join(keys)]))
    name = getattr(component, "name", type(component).__name__)
    return f'"{name}" ({details})' if details else f'"{name}"'


def lengths(sizes_um: Sequence[float | None]) -> str:
    return " x ".join("?" if size is None else f"{abs(size):.4g}" for size in sizes_um)


def shown(value: object) -> str:
    """A key's value in a line of text."""
    if isinstance(value, Path):
        return value.name
    match keys := plain(value):
        case bool():
            return str(keys).lower()
        case float():
            return f"{keys:.6g}"
        case list():
            return f"[{', '.join(map(shown, keys))}]" if len(keys) <= 8 else f"{len(keys)} values"
        case dict():
            pairs = [f"{key} {shown(item)}" for key, item in keys.items() if item is not None]
            return f"({', '.join(pairs)})"
    return str(keys)
