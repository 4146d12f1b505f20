"""The keys of `input.simulate`."""

from typing import Annotated, Any

from pydantic import Field

from refocal.components.component import Auto, Settings
from refocal.components.draft import Draft
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel
from refocal.model.specimen import Specimen

Size = Annotated[int, Field(ge=1, le=16_384)]
SimulatedCounts = Annotated[float, Field(ge=0, le=1e12)]


class Simulation(Settings):
    """A known specimen, imaged in place of a file."""

    specimen: Specimen = Field("cell", validate_default=True, description="What is imaged.")
    shape: tuple[Size, Size, Size] = Field(description="The image's planes, rows and columns.")
    microscope: Draft[PsfModel] = Field(
        default_factory=dict,
        validate_default=True,
        description="The optics that form the image, as keys that replace those of the recipe's "
        "microscope, which restores it.",
    )
    operator: Draft[Operator[Any]] = Field(
        default_factory=dict,
        validate_default=True,
        description="What forms the image. With a name, it replaces the recipe's operator; "
        "without one, it changes that operator's keys.",
    )
    oversample: Annotated[int, Field(ge=1, le=8)] | Auto = Field(
        "auto",
        description="A focal stack is formed on voxels this many times finer than those that "
        "restore it, so that the test is a fair one. auto is 2.",
    )
    peak_counts: Annotated[SimulatedCounts, Field(gt=0)] | None = Field(
        1000,
        description="What the specimen adds to its brightest pixel. null takes its own values.",
    )
    background_counts: SimulatedCounts = Field(
        0, description="Even stray light, which has shot noise."
    )
    offset_counts: SimulatedCounts = Field(0, description="What the camera adds to every pixel.")
    gain: float = Field(1, ge=1e-4, le=1e4, description="Counts for each photon.")
    read_noise_counts: SimulatedCounts = Field(
        0, description="The standard deviation of the read-out."
    )
    noise: bool = Field(True, description="False gives the expected image.")
    seed: int = Field(0, ge=0, description="Decides the specimen's layout and the noise.")
