"""Where a run's pixels come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from refocal.errors import RefocalError
from refocal.io import MetadataValue, Recording, open_positions
from refocal.recipe.sections import Input, Recipe
from refocal.simulation import Simulated, simulate


@dataclass(frozen=True)
class Source:
    """One position of a file, or an array. Sent to another process, it opens the file again."""

    path: Path
    reading: Input = field(default_factory=Input)
    """The recipe's `input`, for the keys that say how the file is read."""
    position: int = 0
    image: NDArray[Any] | None = None
    metadata: Mapping[str, MetadataValue] = field(default_factory=dict)
    """What is known besides the file's own metadata."""
    simulated: Simulated | None = None

    @cached_property
    def recording(self) -> Recording:
        if self.image is None:
            return self.as_asked(open_positions(self.path, self.reading.axes)[self.position])
        return self.as_asked(Recording.of(self.image, str(self.path)))

    def as_asked(self, recording: Recording) -> Recording:
        if self.reading.deltavision_rows == "stored":
            recording = recording.with_stored_rows()
        return replace(recording, metadata={**recording.metadata, **self.metadata})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "recording"}


def sources(recipe: Recipe) -> tuple[list[Source], int]:
    """The positions that a recipe for one file asks for, and how many the file has."""
    given = recipe.input
    if given.path and given.simulate:
        raise RefocalError("input: has both path and simulate. Keep one of them.")
    if given.simulate:
        return [_simulated(recipe)], 1
    if given.path is None:
        raise RefocalError("input.path: missing. Name the recorded image.")
    recordings = open_positions(given.path, given.axes)
    wanted = dict.fromkeys(given.positions or range(len(recordings)))
    if max(wanted) >= len(recordings):
        raise RefocalError(
            f"input.positions: {given.path} has {len(recordings)} position(s), so there is no "
            f"position {max(wanted)}. They count from 0."
        )
    found = [Source(given.path, given, position) for position in wanted]
    for source in found:  # Spares opening it again.
        vars(source)["recording"] = source.as_asked(recordings[source.position])
    return found, len(recordings)


def _simulated(recipe: Recipe) -> Source:
    simulated = simulate(recipe)
    values = {key: getattr(simulated.acquisition, key) for key in ("first_focus_um", "z_direction")}
    metadata = {
        f"input.{k}": MetadataValue(v, "the simulation") for k, v in values.items() if v is not None
    }
    return Source(Path("simulation"), image=simulated.image, metadata=metadata, simulated=simulated)
