"""How real optics depart from the stated ones."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, TypeAdapter, field_validator

from refocal.components.component import Auto, RecipePath, Settings
from refocal.errors import RefocalError
from refocal.model.parameter import Parameter
from refocal.model.psf import RadialPsf
from refocal.optics.objective import Objective, RefractiveIndex, Wavelength
from refocal.optics.zernike import LAST_INDEX

LARGEST_WAVES = 1.0
"""The largest RMS of all terms together. From about a quarter of it there is no focus left."""
LENS_TERMS = "astigmatism", "coma", "trefoil", "spherical", "pupil"
SPECIMEN_TERMS, BEAD_TERMS = (*LENS_TERMS, "mountant"), (*LENS_TERMS, "rim")
"""What is fitted to a specimen, and to beads. Those lie at one depth, and so show no mountant."""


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
    wavelength_nm: Wavelength | None = Field(
        None, description="The wavelength of those waves. Default: each channel's own."
    )

    def at(self, wavelength_nm: float) -> Self:
        """The same paths, in the waves of a channel with this wavelength."""
        scale = (self.wavelength_nm or wavelength_nm) / wavelength_nm
        terms = {j: rms if scale == 1 else round(scale * rms, 4) for j, rms in self.zernike.items()}
        return self.model_copy(update={"zernike": terms, "wavelength_nm": None})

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


@dataclass(frozen=True)
class WavefrontFit:
    """How well a stack showed its optics."""

    errors: dict[str, float]
    """Standard errors by term: in waves, in refractive index, or for the focus in um."""
    patches: int
    gain: float
    """The share by which the held-out pixels' deviance fell."""


def _from_file(value: object) -> object:
    """The values in a file that `refocal psf` wrote, if that is what a recipe names."""
    if isinstance(value, Mapping) and value and all(str(key).isdecimal() for key in value):
        raise RefocalError("the terms go under `zernike`, as in {zernike: {5: 0.07, 12: -0.03}}.")
    if not isinstance(value, str | Path) or Path(value).suffix.lower() not in (".yaml", ".yml"):
        return value
    path, remedy = (
        TypeAdapter(RecipePath).validate_python(value),
        "Name one that `refocal psf` wrote.",
    )
    try:
        return Aberrations.model_validate(yaml.safe_load(path.read_bytes())["aberrations"])
    except OSError as error:
        raise RefocalError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
    except yaml.YAMLError, LookupError, TypeError, ValueError:
        raise RefocalError(f"{path} is no file of aberrations. {remedy}") from None


class AberratedPsf(Objective, RadialPsf):
    """A computed PSF that follows its key `aberrations`, so that the data can fit it."""

    sample_index: Annotated[RefractiveIndex | Auto, Parameter((1.33, 1.41, 1.52))] = Field(  # type: ignore[assignment]
        description="Refractive index of the mounting medium, or its name: water, vectashield, ... "
        "auto fits it to the stack, and the z step with it."
    )
    aberrations: Annotated[
        Literal["auto", "none"] | Aberrations,
        BeforeValidator(
            _from_file, json_schema_input_type=Literal["auto", "none"] | Aberrations | Path
        ),
    ] = Field(
        "auto",
        description="How the real optics depart from the stated ones. auto fits that to the stack. "
        "Or the values, or a file of them from `refocal psf`.",
    )
    start_aberrations: Annotated[
        Aberrations | None,
        BeforeValidator(_from_file, json_schema_input_type=Aberrations | Path | None),
    ] = Field(None, description="The values, or the file, that auto starts from.")

    @property
    def given_aberrations(self) -> Aberrations:
        """The values in this channel's waves. Until it is fitted, `auto` stands for its start."""
        given = self.start_aberrations if self.aberrations == "auto" else self.aberrations
        return given.at(self.wavefront_nm) if isinstance(given, Aberrations) else Aberrations()

    @property
    def blurring_index(self) -> float:
        """The mountant's index, as far as the blur is concerned."""
        return self.given_aberrations.effective_sample_index or float(self.sample_index)

    @property
    def lens_aberrations(self) -> Aberrations:
        """The values that hold for another slide, and at any wavelength."""
        own = self.given_aberrations
        return own.but(effective_sample_index=None, wavelength_nm=self.wavefront_nm)

    @property
    @abstractmethod
    def wavefront_nm(self) -> float:
        """The wavelength in whose waves the Zernike terms are given."""
