"""Trial restorations, for a specimen with no spots or a PSF that widens but stays symmetric.

A filter cannot tell a wide PSF from a smooth specimen. But no specimen has negative light, so a
PSF that is too wide fails to fit the sharpest features, while one that is too narrow still does.
"""

from dataclasses import replace

from refocal.estimation.geometry.patches import Patches
from refocal.model.geometry import Acquisition
from refocal.model.psf import StackPsf

SLIGHT_GAIN, CLEAR_GAIN = 0.003, 0.01
"""The share of the loss that a shallower, and a deeper, move has to gain. A wide PSF gains a little
just by smoothing."""
SHALLOWER = 0.15, 0.3, 0.5, 0.75, 1.0
"""Moves towards the coverslip, as shares of the gap between it and the specimen."""
DEEPER = 0.2, 0.5, 1.0
"""Moves away from it, as shares of the specimen's middle focus."""
LEAST_MOVE_UM = 0.5


def refined(
    patches: Patches, psf: StackPsf, found: Acquisition, may_turn: bool
) -> tuple[Acquisition, bool]:
    """A first guess, moved to fit the patches, and whether it fits as well turned."""
    middle = patches.lit_um[1]

    def loss(placed: Acquisition) -> float:
        return patches.trial(psf, placed).loss

    def descent(start: Acquisition) -> Acquisition:
        first = float(start.focus_um[0])
        gap = first - patches.on_coverslip_um(psf, start.z_sign)
        shallower = (-share * gap for share in SHALLOWER if share * gap > LEAST_MOVE_UM)
        deeper = (share * max(first + start.z_sign * middle, 0) for share in DEEPER)
        best = start
        for moves, gain in (shallower, SLIGHT_GAIN), (deeper, CLEAR_GAIN):
            for move in (move for move in moves if abs(move) > LEAST_MOVE_UM):
                moved = replace(start, first_focus_um=round(first + move, 2))
                if not loss(moved) < (1 - gain) * loss(best):
                    break
                best = moved
            if best is not start:
                break
        return best

    best = descent(found)
    if not may_turn:
        return best, False
    # Turned about the specimen's middle, as far as the coverslip allows.
    first = float(best.focus_um[0]) + 2 * best.z_sign * middle
    turned = descent(
        replace(
            best,
            first_focus_um=round(max(first, patches.on_coverslip_um(psf, -best.z_sign)), 2),
            z_direction="toward-coverslip" if best.z_sign > 0 else "into-sample",
        )
    )
    if loss(turned) < (1 - CLEAR_GAIN) * loss(best):
        return turned, False
    return best, loss(best) > (1 - CLEAR_GAIN) * loss(turned)
