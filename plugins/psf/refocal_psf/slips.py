"""Checks for implausible sampling, which is usually a slip of units and would take gigabytes."""

from collections.abc import Sequence

import numpy as np

from refocal import Acquisition, Objective, RefocalError

PIXEL_RANGE = (1 / 128, 8.0)
"""Plausible pixels, in wavelength / NA. Beads at full zoom have 1 / 50, coarse overviews 4."""
STEEP_NA, STEEP_SINE = 1.2, 0.92
STEEP_REACH_UM = 1000.0
"""The focus limit for lenses with so steep a cone, whose working distances are 100 to 600 um."""
HIGH_NA, HIGH_REACH_UM = 0.7, 12_000.0
"""The focus limit from this NA on. Lenses for cleared tissue reach up to 11 mm."""
COARSE_STEP_UM = 5.0
"""The least step for which a stack's span is checked. With finer ones, memory is the limit."""


def refuse_odd_pixels(pixels_um: Sequence[float | None], resolution_um: float) -> None:
    """Refuses an implausible pixel. `resolution_um` is wavelength / NA, about two spot widths."""
    least, most = (share * resolution_um for share in PIXEL_RANGE)
    for pixel in filter(None, pixels_um):
        if least <= pixel <= most:
            continue
        slip = (
            "Is it the camera's own pixel, not yet divided by the magnification?"
            if pixel > most
            else "Is it in millimetres, or divided by the magnification twice?"
        )
        raise RefocalError(
            f"input.voxel_um: a pixel of {pixel:g} um is implausible for optics that resolve "
            f"{resolution_um / 2:.2g} um. {slip} Give micrometres in the specimen, from "
            f"{least:.2g} to {most:.2g}, or correct the microscope's keys."
        )


def refuse_odd_focus(acquisition: Acquisition, lens: Objective) -> None:
    """Refuses a focus beyond the working distance of any such lens."""
    if lens.na >= STEEP_NA or lens.na >= STEEP_SINE * lens.immersion_index:
        reach = STEEP_REACH_UM
    else:
        reach = HIGH_REACH_UM if lens.na >= HIGH_NA else np.inf
    reach = max(reach, lens.working_distance_um or 0)
    beyond = f"beyond the reach of a lens of NA {lens.na:g} (at most {reach:g} um)."
    otherwise = "If this lens does reach so far, give microscope.working_distance_um."
    step, first = acquisition.voxel_um[0] or 0, acquisition.first_focus_um or 0
    if step >= COARSE_STEP_UM and (span := step * (acquisition.shape[0] - 1)) > reach:
        raise RefocalError(
            f"input.voxel_um: focus steps of {step:g} um add up to {span:g} um, which is {beyond} "
            f"Is the step in nanometres, or are these planes time points? {otherwise}"
        )
    # With matched indices, the depth changes nothing.
    if abs(first) > reach and lens.sample_index != lens.immersion_index:
        raise RefocalError(
            f"input.first_focus_um: {first:g} um is {beyond} Is it the stage's own position, or in "
            f"nanometres? Give micrometres from the coverslip. {otherwise}"
        )
