"""How real optics depart from the stated ones."""

import math
from typing import Annotated

from pydantic import Field, field_validator

from refocal.components.component import Settings
from refocal.errors import RefocalError
from refocal.optics.objective import RefractiveIndex
from refocal.optics.zernike import LAST_INDEX

LARGEST_WAVES = 1.0
"""The largest RMS of all terms together. From about a quarter of it there is no focus left."""


class Aberrations(Settings):
    """A wavefront, and the pupil and the mountant that the blur shows."""

    zernike: dict[Annotated[int, Field(ge=0, le=LAST_INDEX)], float] = Field(
        default_factory=dict,
        description="The wavefront in waves RMS by ANSI index, as in {5: 0.07, 12: -0.03}.",
    )
    pupil_scale: float = Field(1.0, ge=0.5, le=1, description="The effective NA over the stated.")
    rim_transmission: float = Field(
        1.0, ge=0.01, le=1, description="The pupil's intensity at its rim over that at its centre."
    )
    effective_sample_index: RefractiveIndex | None = Field(
        None,
        description="The index by which the blur grows with depth. It leaves the z step as it is. "
        "Default: sample_index.",
    )

    @field_validator("zernike")
    @classmethod
    def _is_in_waves(cls, terms: dict[int, float]) -> dict[int, float]:
        if (rms := math.hypot(*terms.values())) > LARGEST_WAVES:
            raise RefocalError(
                f"the terms add up to {rms:.3g} waves RMS, which leaves no focus. Are "
                f"they in radians or nanometres? Give waves, at most {LARGEST_WAVES:g} in all."
            )
        return dict(sorted(terms.items()))

    def __hash__(self) -> int:
        return hash(repr(self))
