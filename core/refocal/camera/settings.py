"""The recipe's `camera` section. Counts are in the units of the input file."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from refocal.components.component import Auto, Settings
from refocal.io.image_source import ImageSource

MAX_HOT_PIXELS = 100_000

PixelList = Annotated[
    tuple[tuple[NonNegativeInt, NonNegativeInt], ...], Field(max_length=MAX_HOT_PIXELS)
]


class Camera(Settings):
    """What is known about the detector. Nothing has to be."""

    offset: float | None = Field(
        None, description="Counts that a pixel records with no light. Default: from the file."
    )
    gain: float | None = Field(
        None, gt=0, description="Counts per photoelectron. Default: from the noise in the data."
    )
    read_noise: float | None = Field(
        None, ge=0, description="Standard deviation of a dark pixel, in counts."
    )
    zero_variance: float | Auto | None = Field(
        "auto",
        description="The counts at which the line of variance against mean meets 0: the offset "
        "less read_noise^2 / gain. auto finds it in the data, unless offset and read_noise are "
        "given. null is 0 in that case.",
    )
    dark: ImageSource | None = Field(
        None, description="A frame taken with no light, or several; it replaces `offset`."
    )
    flat: ImageSource | None = Field(
        None, description="A frame of an evenly lit field, or several, as the camera recorded it."
    )
    saturation: float | None = Field(
        None,
        description="Pixels with at least these counts are not fitted. "
        "Default: the level at which the data are clipped, if they are.",
    )
    deltavision_rows: Literal["upright", "stored"] = Field(
        "upright", description="As input.deltavision_rows, for dark, flat and a background image."
    )
    hot_pixels: PixelList | Auto = Field(
        "auto", description="The [y, x] of each pixel that is never to be fitted."
    )
    stray_planes: tuple[NonNegativeInt, ...] | Auto = Field(
        "auto",
        description="The planes that are not to be fitted, from 0. auto leaves out the first of a "
        "skewed scan if the stage had not yet arrived.",
    )
    blank: float | Auto | None = Field(
        "auto",
        description="The value of the padding that registration or stitching leaves. "
        "Runs of it are not fitted; null fits them.",
    )
    plane_gains: tuple[PositiveFloat, ...] | Auto | None = Field(
        None,
        description="Each plane's relative exposure. auto fits lamp flicker and bleaching, "
        "in widefield stacks only.",
    )

    @model_validator(mode="after")
    def _saturates_above_offset(self) -> Self:
        if self.saturation is not None and self.offset and self.saturation <= self.offset:
            raise ValueError("saturation has to be above offset; both are in the file's counts")
        return self
