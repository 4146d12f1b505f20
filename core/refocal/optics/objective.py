"""The recipe keys that describe an objective and its media, for any PSF model to mix in."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from refocal.components.component import Settings
from refocal.errors import RefocalError
from refocal.optics.pupil import Pupil

MEDIA = {
    "air": 1.0,
    "water": 1.333,
    "pbs": 1.335,
    "culture-medium": 1.337,
    "fluoromount-g": 1.40,
    "silicone": 1.406,
    "vectashield": 1.45,
    "glycerol-80": 1.45,
    "prolong-gold": 1.47,
    "prolong-diamond": 1.47,
    "glycerol": 1.473,
    "oil": 1.518,
    "prolong-glass": 1.52,
}
"""Refractive indices by name, for green light at room temperature, once cured."""
INDEX_RANGE = (1.0, 2.0)
WAVELENGTH_RANGE_NM = (200.0, 2500.0)


def _number(value: object) -> float | None:
    if isinstance(value, bool):
        raise RefocalError(f"{value} is not a number.")
    try:
        return float(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return None


def _index(value: object) -> float:
    index = _number(value)
    if index is None:
        name = re.sub(r"[\s_]+", "-", str(value).strip().lower()).removesuffix("-oil")
        if name not in MEDIA:
            raise RefocalError(
                f"{value!r} is not a known medium. "
                f"Give its refractive index, such as 1.33, or one of: {', '.join(MEDIA)}."
            )
        return MEDIA[name]
    if not INDEX_RANGE[0] <= index <= INDEX_RANGE[1]:
        raise RefocalError(
            f"{index:g} is not the refractive index of any medium. "
            "Give a value from 1 to 2: air is 1, water 1.333 and oil 1.518."
        )
    return index


def _wavelength(value: object) -> object:
    number = _number(value)
    low, high = WAVELENGTH_RANGE_NM
    if number is None or low <= number <= high:
        return value
    for unit, nanometres in ("micrometres", 1e3), ("metres", 1e9), ("angstroms", 0.1):
        if low <= number * nanometres <= high:
            raise RefocalError(
                f"{number:g} looks like a wavelength in {unit}. "
                f"Give it in nanometres: {number * nanometres:g}."
            )
    raise RefocalError(
        f"{number:g} is not a wavelength of light. Give it in nanometres, from {low:g} to {high:g}."
    )


RefractiveIndex = Annotated[float, BeforeValidator(_index, json_schema_input_type=float | str)]
"""A refractive index, or the name of a medium."""
Wavelength = Annotated[
    float, Field(ge=WAVELENGTH_RANGE_NM[0], le=WAVELENGTH_RANGE_NM[1]), BeforeValidator(_wavelength)
]
"""A wavelength in vacuum, in nanometres."""


class Objective(Settings):
    """A lens and all that lies between it and the emitter."""

    na: float = Field(ge=0.01, le=2, description="The objective's numerical aperture.")
    immersion_index: RefractiveIndex = Field(
        description="Refractive index of the immersion medium, or its name: air, water, oil, ..."
    )
    sample_index: RefractiveIndex = Field(
        description="Refractive index of the mounting medium, or its name: water, vectashield, ..."
    )
    vectorial: bool = Field(
        False, description="Model polarisation and transmission, which matter at high NA."
    )
    coverslip_um: float = Field(170.0, ge=0, le=5000, description="The coverslip's thickness.")
    coverslip_index: RefractiveIndex = Field(1.515, description="The coverslip's refractive index.")
    design_coverslip_um: float | None = Field(
        None, ge=0, le=5000, description="What the lens is corrected for. Default: coverslip_um."
    )
    design_coverslip_index: RefractiveIndex | None = Field(
        None, description="What the lens is corrected for. Default: coverslip_index."
    )
    design_immersion_index: RefractiveIndex | None = Field(
        None, description="What the lens is corrected for. Default: immersion_index."
    )
    working_distance_um: float | None = Field(
        None,
        gt=0,
        le=50_000,
        description="Needed only with another immersion than the design's, or unusually deep.",
    )

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        for key in "immersion", "design_immersion", "coverslip", "design_coverslip":
            index = getattr(self, f"{key}_index")
            if index is not None and self.na >= index:
                raise RefocalError(
                    f"na is {self.na:g}, but it has to be below {key}_index, which is {index:g}. "
                    "Correct one of them: the objective's barrel gives the NA and the immersion."
                )
        is_designed = self.design_immersion_index in (None, self.immersion_index)
        if not is_designed and self.working_distance_um is None:
            raise RefocalError(
                "design_immersion_index differs from immersion_index, and the aberration that "
                "follows grows with the working distance. Give working_distance_um."
            )
        for key in "coverslip_um", "design_coverslip_um":
            thickness = getattr(self, key)
            if thickness and thickness < 5:
                raise RefocalError(
                    f"{key} is {thickness:g}, which looks like millimetres. "
                    f"Give it in micrometres: {thickness * 1000:g}."
                )
        return self

    def pupil(self, wavelength_nm: float, *, aplanatic: bool = False) -> Pupil:
        """The pupil at one wavelength. Indices are taken to be the same at all."""
        actual = (self.coverslip_index, self.coverslip_um)
        design = (
            self.design_coverslip_index or self.coverslip_index,
            self.coverslip_um if self.design_coverslip_um is None else self.design_coverslip_um,
        )
        layers = [] if actual == design else [actual, (design[0], -design[1])]
        if self.design_immersion_index and self.working_distance_um:
            layers.append((self.design_immersion_index, -self.working_distance_um))
        return Pupil(
            wavelength_um=wavelength_nm / 1000,
            na=self.na,
            immersion_index=self.immersion_index,
            sample_index=self.sample_index,
            coverslip_index=self.coverslip_index,
            layers=tuple(layer for layer in layers if layer[0] != self.immersion_index),
            vectorial=self.vectorial,
            aplanatic=aplanatic,
        )


class Optics(Objective):
    """An objective that images the emitted light."""

    emission_nm: Wavelength = Field(description="The wavelength of the detected light.")
