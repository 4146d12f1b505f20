"""The names of what a run writes, none of which may be an input."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refocal.components.locations import Location
from refocal.errors import RefocalError
from refocal.io import check_output, output_stem, read_mark
from refocal.recipe.dump import leaves
from refocal.recipe.load import MAX_BYTES
from refocal.recipe.sections import Recipe
from refocal.recipe.yaml_text import parse_yaml

NAME = "{name}"
"""The placeholder in `output` for the input's name."""
DEFAULT_OUTPUT = Path("restored", f"{NAME}.ome.tif")
RESTORED, PSF, TRUTH = "restored", "psf", "truth"
"""The prefixes of the marks in images that refocal computed, and that are not recordings."""
SIMULATED_IMAGE = ".image.ome.tif"
_RECORD, _PICTURE, _PARTS = ".run.yaml", ".before-after.png", ".parts"


@dataclass(frozen=True)
class Outputs:
    """The paths of a volume, and of its record, picture and parts."""

    volume: Path
    shares_stem: bool = False
    """Whether a result in another format has its stem, so that its record needs the full name."""

    @classmethod
    def of(cls, volume: Path) -> Outputs:
        short, long = cls(volume), cls(volume, shares_stem=True)
        if _is_record_of(read_record(long.record), volume):
            return long
        record = read_record(short.record)
        return long if record and not _is_record_of(record, volume) else short

    @property
    def record(self) -> Path:
        return self._beside(_RECORD)

    @property
    def picture(self) -> Path:
        return self._beside(_PICTURE)

    @property
    def parts(self) -> Path:
        return self._beside(_PARTS)

    def _beside(self, ending: str) -> Path:
        stem = self.volume.name if self.shares_stem else output_stem(self.volume)
        return self.volume.with_name(stem + ending)

    def check(self, inputs: Sequence[Inputs], recipe_file: Path | None, overwrite: bool) -> None:
        """Refuses names that cannot be written, or that lead to an input by any link."""
        if recipe_file and not (
            is_same_file(recipe_file, self.record) and read_record(recipe_file)
        ):
            inputs = [*inputs, Inputs([recipe_file])]
        for each in inputs:
            each.protect((self.volume, self.record, self.picture, self.parts), "run")
        for output in (self.record, self.picture):
            if output.is_dir():
                raise RefocalError(f"output: {output} is a folder. Choose another name.")
        check_output(self.volume, overwrite)
        check_writable(self.parts)


def check_writable(folder: Path) -> None:
    """Refuses a folder that cannot be written in, or made."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise RefocalError(
            f"output: cannot write in {nearest}, as it is not a folder that you may write to. "
            "Choose another place."
        )


class Inputs:
    """Files and folders, known by what they are on disk and not by their names."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = {found: path for path in paths if (found := _identity(path))}
        self._ancestors = {
            folder: path for path in self._paths.values() for folder in path.resolve().parents
        }

    def changed_by(self, output: Path) -> Path | None:
        """The input that an output is, contains, or would become a part of, if any."""
        location = Path(os.path.realpath(output))
        stores = [folder for folder in location.parents if folder.suffix.lower() == ".zarr"]
        for path in (location, location.parent, *stores):
            if (identity := _identity(path)) in self._paths:
                return self._paths[identity]
        return self._ancestors.get(location)

    def protect(
        self, outputs: Iterable[Path], task: str, remedy: str = "Choose another name or folder."
    ) -> None:
        """Refuses an output that would change one of these inputs."""
        for output in outputs:
            if source := self.changed_by(output):
                raise RefocalError(
                    f"output: writing {output} would change {source}, which is an input of this "
                    f"{task}. {remedy}"
                )


def _identity(path: Path) -> tuple[int, int] | str | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # Some network and cloud drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths lead to one existing file, by any link."""
    return _identity(one) == _identity(other) is not None


def named_inputs(recipe: Recipe) -> list[Path]:
    return list(dict.fromkeys(leaves(recipe.but(output=None, record=None), Path)))


def output_pattern(recipe: Recipe, folder: Path, is_batch: bool) -> Path:
    """The recipe's `output`. For a batch it always has a placeholder for the input's name."""
    output = recipe.output or folder / DEFAULT_OUTPUT
    output = output.with_name(output.name.replace("*", NAME)) if "*" in output.name else output
    if not output.name:
        raise RefocalError(f"output: {output} names no file. End it with a name in .ome.tif.")
    if not is_batch or NAME in str(output):
        return output
    if (output.suffix and not output.is_dir()) or output.suffix.lower() == ".zarr":
        return extended(output, NAME)
    return output / DEFAULT_OUTPUT.name


def extended(output: Path, label: str) -> Path:
    """The name with a label added: cell-label.ome.tif for cell.ome.tif."""
    stem = output_stem(output)
    return output.with_name(f"{stem}-{label}{output.name.removeprefix(stem)}")


def read_keys(path: Path) -> dict[str, Any]:
    """The keys of a YAML file, unchecked. Any other file has none."""
    with suppress(OSError, RefocalError), path.open("rb") as file:
        return section(parse_yaml(file.read(MAX_BYTES), Location(str(path), line=1)))
    return {}


def section(keys: object, *names: str) -> dict[str, Any]:
    """The mapping under those names, or an empty one: a record may have been edited."""
    for name in names:
        keys = keys.get(name) if isinstance(keys, dict) else None
    return keys if isinstance(keys, dict) else {}


def read_record(path: Path) -> dict[str, Any] | None:
    """The keys of a run record, if the file is one."""
    keys = read_keys(path)
    return keys if section(keys, "record") else None


def _is_record_of(record: dict[str, Any] | None, volume: Path) -> bool:
    name = Path(str(section(record).get("output"))).name
    return record is not None and name.casefold() == volume.name.casefold()


def recorded_input(record: Mapping[str, Any], folder: Path) -> Path | None:
    """The image that a record in that folder names."""
    path = section(record, "input").get("path")
    return Path(os.path.normpath(folder.resolve() / str(path))) if path else None


def predates_marks(record: Mapping[str, Any]) -> bool:
    """Whether a record is from a version that left no mark in its volumes."""
    return section(record, "record", "versions").get("refocal") == "0.1.0"


def is_result(path: Path) -> bool:
    """Whether refocal made this of a recording or a recipe, so that it is nothing to restore."""
    if path.name.endswith((_RECORD, _PICTURE, _PARTS)):
        return True
    if (mark := read_mark(path)) != "":
        return (mark or "").startswith((RESTORED, PSF, TRUTH))
    # Version 0.1.0 kept one record for all formats of a stem.
    record = read_record(Outputs(path).record) or {}
    source = recorded_input(record, path.parent)
    return predates_marks(record) and not (source and is_same_file(source, path))
