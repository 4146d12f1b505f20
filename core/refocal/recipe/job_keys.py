"""The recipe keys that choose what part of a file is restored, and where the work runs."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from refocal.components.component import Settings
from refocal.errors import RefocalError

Index = Annotated[int, Field(ge=0)]


def _increasing(span: tuple[int, int]) -> tuple[int, int]:
    if span[0] >= span[1]:
        raise ValueError(f"{list(span)} is empty. Give [first, one past the last].")
    return span


Span = Annotated[tuple[Index, Index], AfterValidator(_increasing)]


class Crop(Settings):
    """The part of the input to restore."""

    t: Span | None = Field(None, description="Time points: [first, one past the last], from 0.")
    z: Span | None = Field(None, description="Planes, in the same form.")
    y: Span | None = Field(None, description="Rows; for a light field, of the rectified frame.")
    x: Span | None = Field(None, description="Columns, in the same form.")

    def span(self, axis: str, size: int, period: int = 1) -> slice:
        """The indices along an axis of this size, widened to whole periods."""
        start, stop = getattr(self, axis) or (0, size)
        if stop > size:
            raise RefocalError(
                f"input.crop.{axis}: [{start}, {stop}] reaches past the end of the input. "
                f"Keep it within [0, {size}]."
            )
        return slice(start - start % period, min(stop + -stop % period, size))


class Cluster(Settings):
    """Workers that share the jobs."""

    workers: int | None = Field(
        None, ge=1, le=1024, description="How many worker processes to start on this machine."
    )
    scheduler: str | None = Field(
        None, min_length=1, description="The address of a running scheduler: tcp://host:port."
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="For each worker. By default, its share of the cores."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.workers is None) == (self.scheduler is None):
            raise ValueError("give either workers, to start them here, or a scheduler's address.")
        return self
