"""What a result's file says about it: its calibration, its optics and where it lies."""

from dataclasses import replace
from typing import Any

from refocal.io import Layout
from refocal.pipeline.plan import Plan
from refocal.pipeline.setup import Setup

_NUMBERS = ("na", "magnification", "immersion_index", "emission_nm", "excitation_nm")


def layout_of(plan: Plan, mark: str, counts_per_unit: float | None) -> Layout:
    setup = plan.setup
    step = setup.recording.metadata.get("input.time_step_s")
    return Layout(
        plan.shape,
        setup.voxel_um,
        step.value if step else None,
        [setup.recording.channels[index].name for index in setup.written],
        mark,
        stage_um=_stage_um(setup),
        optics=[_optics(setup, index) for index in setup.written],
        counts_per_unit=counts_per_unit,
    )


def _optics(setup: Setup, index: int) -> dict[str, Any]:
    """The values that a channel was restored with, and the file's for the rest."""
    stated = setup.recording.metadata_for(index)
    keys = {
        key: entry.value
        for key in ("name", "objective", *_NUMBERS)
        if (entry := stated.get(f"microscope.{key}")) and entry.value is not None
    }
    for psf in (channel.psf for channel in setup.channels if channel.index == index):
        used = {key: getattr(psf, key, None) for key in _NUMBERS}
        keys |= {key: value for key, value in used.items() if isinstance(value, int | float)}
        if psf.name != "measured":  # That names no kind of microscope.
            keys["name"] = psf.name
    return keys


def _stage_um(setup: Setup) -> list[float | None]:
    """The input's stage position, moved to the result's first voxel.

    Without one, the input's first voxel counts as 0, so that its crops still fit together.
    """
    grid, crop, planes = setup.grid, setup.crop, 0.0
    if "Z" not in setup.channels[0].psf.frame_axes:  # The stage held the focus at z = 0.
        planes = grid.origin_um[0] / grid.voxel_um[0]
    elif crop.z:
        whole = replace(setup, crop=crop.but(z=None)).grid
        planes = (grid.origin_um[0] - whole.origin_um[0]) / grid.voxel_um[0]
    offsets = (planes * abs(setup.voxel_um[0]), *grid.origin_um[1:])
    is_cut = crop.z or crop.y or crop.x
    return [
        round((at or 0) + offset, 6) if at is not None or is_cut else None
        for at, offset in zip(setup.recording.stage_um, offsets, strict=True)
    ]
