"""The files, and the positions in them, that a recipe restores."""

import glob
import os
import re
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.io import output_stem
from refocal.io.image_source import ArrayImage
from refocal.outputs.failures import Failures
from refocal.outputs.names import (
    NAME,
    Inputs,
    Outputs,
    extended,
    is_result,
    named_inputs,
    output_pattern,
)
from refocal.outputs.provenance import Hashes, digest, plugins
from refocal.pipeline.source import Source, sources
from refocal.recipe.dump import leaves, plain
from refocal.recipe.sections import Recipe

FINGERPRINT_DIGITS = 24


@dataclass(frozen=True)
class Target:
    """One position of one file, with a recipe that names it alone."""

    recipe: Recipe
    source: Source
    outputs: Outputs
    overwrite: bool = False
    """Whether it may replace what no earlier run wrote for this input."""
    repeats: dict[str, Any] | None = None
    """The `record` section, if the recipe is a run record."""
    hashes: Hashes = field(default_factory=Hashes)
    batch_results: frozenset[str] = frozenset()
    """The fingerprints of what its batch had written before that failed or was interrupted."""
    is_in_batch: bool = False
    """Whether a pattern matched it, or it is one of several positions."""

    @property
    def label(self) -> str:
        positions = self.recipe.input.positions
        return (
            f"{self.source.path}, position {positions[0]}" if positions else str(self.source.path)
        )

    @property
    def inputs(self) -> list[Path]:
        return list(dict.fromkeys([*named_inputs(self.recipe), *self.source.recording.files]))

    @cached_property
    def input_hashes(self) -> dict[str, str]:
        """The hash of each input. The first use reads all of them."""
        return self.hashes.of(self.recipe, self.source)

    def start_hashing(self) -> None:
        """Reads the inputs on another thread, so that their hashes are there when needed."""

        def read() -> None:
            with suppress(OSError):  # It is raised again where they are used.
                self.hashes.of(self.recipe, self.source)

        threading.Thread(target=read, daemon=True).start()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of recipe, inputs and plugins. A run may finish one that has the same."""
        keys = plain(self.recipe, self.outputs.volume.parent)
        return digest([keys, list(self.input_hashes.values()), plugins()])[:FINGERPRINT_DIGITS]


@dataclass(frozen=True)
class Batch:
    """All files that a recipe's `input.path` matches."""

    recipes: tuple[Recipe, ...]
    """A recipe for each file."""
    is_pattern: bool
    recipe_file: Path | None
    marker: Path
    """A file that lists the finished outputs, for as long as others are unfinished."""
    overwrite: bool
    repeats: dict[str, Any] | None
    hashes: Hashes = field(default_factory=Hashes)

    @classmethod
    def of(cls, recipe: Recipe, recipe_file: Path | None = None, overwrite: bool = False) -> Batch:
        if next(leaves(recipe, ArrayImage), None):
            raise RefocalError(
                "A run record cannot hold an array. Save it as an image, or use refocal.restore."
            )
        path = recipe.input.path
        is_pattern = bool(path and not os.path.lexists(path) and re.search(r"[*?[]", str(path)))
        home = recipe_file.absolute().parent if recipe_file else Path.cwd()
        pattern = output_pattern(recipe, home, is_pattern)
        folder = next(folder for folder in pattern.parents if NAME not in str(folder))
        files = _matches(path, [*named_inputs(recipe), folder]) if path and is_pattern else [path]
        names = _names([file or Path("simulation") for file in files])
        recipes = tuple(
            recipe.but(
                input=recipe.input.but(path=file),
                output=Path(str(pattern).replace(NAME, name)),
                record=None,
            )
            for file, name in zip(files, names, strict=True)
        )
        marker = folder / f".unfinished-batch-{zlib.crc32(os.fsencode(pattern)):08x}"
        return cls(recipes, is_pattern, recipe_file, marker, overwrite, recipe.record)

    @cached_property
    def _finished(self) -> frozenset[str]:
        listed = self.marker.read_text("ascii", "replace") if self.marker.exists() else ""
        return frozenset(listed.split())

    @cached_property
    def _files(self) -> Inputs:
        return Inputs(each.input.path for each in self.recipes if each.input.path)

    def targets(self, failures: Failures) -> Iterator[Target]:
        """Opens one file at a time. Once there are several targets, their failures are isolated."""
        failures.are_isolated = self.is_pattern
        members: set[Path] = set()  # Any file of a set of files opens the whole set.
        for recipe in self.recipes:
            targets = []
            if recipe.input.path not in members:
                with failures.isolating(recipe.input.path):
                    targets = self._targets(recipe)
            failures.are_isolated |= len(targets) > 1
            members.update(file for each in targets for file in each.source.recording.files)
            yield from targets

    def _targets(self, recipe: Recipe) -> list[Target]:
        """The targets of one file. It refuses an output that is an input of the batch."""
        found, count = sources(recipe)
        assert recipe.output
        targets = []
        for source in found:
            output = recipe.output
            if len(found) > 1:
                output = extended(output, f"position-{source.position}")
            positions = (source.position,) if count > 1 else None
            own = recipe.but(input=recipe.input.but(positions=positions), output=output)
            shared = self.overwrite, self.repeats, self.hashes, self._finished
            is_in_batch = self.is_pattern or len(found) > 1
            targets.append(Target(own, source, Outputs.of(output), *shared, is_in_batch))
        inputs = [self._files, Inputs({path for each in targets for path in each.inputs})]
        for target in targets:
            target.outputs.check(inputs, self.recipe_file, self.overwrite)
        return targets


def _matches(pattern: Path, others: list[Path]) -> list[Path]:
    """The matching files, less earlier results and the `others`, such as a dark frame."""
    # The recipe's own folder may have brackets in its name, which are no pattern.
    root = next(folder for folder in pattern.parents if folder.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    named = {path.resolve() for path in others}
    files = [root / name for name in sorted(names) if (root / name).resolve() not in named]
    if raw := [file for file in files if not is_result(file)]:
        return raw
    found = "matches only the results of earlier runs" if files else "matches no file"
    raise RefocalError(f"input.path: the pattern {pattern} {found}. Check the folder and the name.")


def _names(files: list[Path]) -> list[str]:
    """Each file's stem, with as much more of its path as tells it from the others."""
    root = Path(os.path.commonpath([file.parent for file in files]))
    stems = ["-".join([*file.parent.relative_to(root).parts, output_stem(file)]) for file in files]
    uses = Counter(stem.casefold() for stem in stems)
    names = [
        stem if uses[stem.casefold()] == 1 else f"{stem}{''.join(file.suffixes).replace('.', '-')}"
        for stem, file in zip(stems, files, strict=True)
    ]
    uses = Counter(name.casefold() for name in names)
    if twins := [str(f) for f, name in zip(files, names, strict=True) if uses[name.casefold()] > 1]:
        raise RefocalError(
            f"input.path: the results of {' and '.join(twins[:2])} would have one name. "
            "Rename one of them."
        )
    return names
