"""The files of a comparison. They replace an earlier one's of the same input, and no others."""

import csv
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from refocal.apps.compare.charts import DrawnFigure
from refocal.apps.compare.planning import EntryPlan
from refocal.apps.compare.report import report
from refocal.apps.compare.results import Comparison
from refocal.io import atomic_write, atomic_writes, output_stem, read_mark, write_volume
from refocal.outputs.batch import Target
from refocal.outputs.names import (
    RESTORED,
    Inputs,
    Outputs,
    check_writable,
    named_inputs,
    read_record,
    section,
)
from refocal.outputs.ownership import check_own, check_repeat, is_read_only, other_input, refusal
from refocal.outputs.provenance import Hashes, plugins, versions
from refocal.pipeline.source import sources
from refocal.recipe.dump import dump_recipe, plain
from refocal.recipe.sections import Recipe

REPORT, METRICS, MEASURES, RECORD = "report.html", "metrics.csv", "figures.csv", "compare.run.yaml"
MAX_NAME_BYTES = 100


@dataclass(frozen=True)
class Folder:
    path: Path
    volumes: list[str]
    pictures: list[str]
    inputs: Inputs
    input_hashes: dict[str, str]
    overwrite: bool

    @classmethod
    def of(
        cls,
        given: Recipe,
        recipe: Recipe,
        plans: Mapping[str, EntryPlan],
        recipe_file: Path | None,
        overwrite: bool,
    ) -> Folder:
        """The folder for the recipe that `given` was completed to, unless a file would be lost."""
        home = recipe_file.absolute().parent if recipe_file else Path.cwd()
        path = recipe.output or home / "comparison"
        if not path.is_dir():  # A recipe for `run` may have gained its entries later.
            path = path.with_name(output_stem(path)) if _names_image(path) else path
        setups = [each.plan.setup for each in plans.values()]
        targets = [Target(each.recipe, each.source, Outputs(path)) for each in setups]
        if recipe.input.path:  # Its hash comes first, and identifies the comparison.
            targets.insert(0, Target(recipe.but(compare=()), sources(recipe)[0][0], Outputs(path)))
        known = Hashes()
        hashes = {
            name: value
            for each in targets
            for name, value in known.of(each.recipe, each.source).items()
        }
        inputs = named_inputs(given)
        inputs += [file for each in targets if each.recipe.input.path for file in each.inputs]
        if recipe_file and not read_record(recipe_file):
            inputs.append(recipe_file)
        volumes = file_names((str(entry.label) for entry in recipe.compare), ".ome.tif")
        pictures = file_names((figure.name for figure in recipe.figures), ".png")
        folder = cls(path, volumes, pictures, Inputs(inputs), hashes, overwrite)
        folder._check()
        record = None if overwrite else read_record(path / RECORD)
        check_repeat(recipe.record, lambda: hashes, None, path / REPORT if record else None)
        if record and (other := other_input(record, path, recipe, lambda: hashes)):
            raise refusal(path, f"holds the comparison of {other}")
        return folder

    @property
    def names(self) -> list[str]:
        """The files in the order of writing. The report is last, so it implies all the others."""
        tables = [METRICS] * bool(self.volumes) + [MEASURES] * bool(self.pictures)
        return [RECORD, *self.volumes, *self.pictures, *tables, REPORT]

    def write(self, comparison: Comparison, figures: Sequence[DrawnFigure]) -> None:
        if not self.path.exists():
            with atomic_write(self.path) as draft:
                draft.mkdir()
                self._fill(draft, comparison, figures)
            return
        earlier = self._earlier()
        with atomic_writes(
            {name: self.path / name for name in self.names}, check=self._check
        ) as draft:
            self._fill(draft, comparison, figures)
        for path in (self.path / name for name in earlier if name not in self.names):
            if not (self.inputs.changed_by(path) or is_read_only(path)):
                with suppress(OSError):  # A viewer may have it open.
                    path.unlink()

    def _earlier(self) -> list[str]:
        """The files that the record in the folder says a comparison wrote there."""
        listed = section(read_record(self.path / RECORD), "record").get("files")
        present = {entry.name for entry in self.path.glob("*") if entry.is_file()}
        return [
            name
            for name in map(str, listed or ())
            if name in present
            and (not name.endswith(".tif") or read_mark(self.path / name) in ("", RESTORED))
        ]

    def _check(self) -> None:
        check_writable(self.path)
        outputs = [self.path / name for name in self.names]
        self.inputs.protect(outputs, "comparison", "Choose another folder.")
        if not self.overwrite:
            earlier = self._earlier()
            check_own(outputs, lambda path: path.name in earlier, "an earlier comparison")

    def _fill(self, draft: Path, comparison: Comparison, figures: Sequence[DrawnFigure]) -> None:
        grid, outcomes = comparison.grid, comparison.outcomes
        for name, outcome in zip(self.volumes, outcomes, strict=True):
            write_volume(draft / name, outcome.volume, outcome.grid.voxel_um, mark=RESTORED)
        for name, figure in zip(self.pictures, figures, strict=True):
            (draft / name).write_bytes(figure.png)
        if outcomes:
            rows = (
                (outcome.label, *row)
                for outcome in outcomes
                for row in zip(*outcome.history.values(), strict=True)
            )
            _write_table(draft / METRICS, ["label", *outcomes[0].history], rows)
        if figures:
            found = ((each.name, *pair) for each in figures for pair in each.measures.items())
            _write_table(draft / MEASURES, ["figure", "measure", "value"], found)
        metadata = {
            "origin_um": grid.origin_um,
            "voxel_um": grid.voxel_um,
            "tiles": {each.label: each.tiles for each in outcomes},
            "files": self.names,
            "versions": versions(),
            "plugins": plugins(),
            "input_hashes": self.input_hashes,
        }
        recipe = comparison.recipe.but(output=self.path, record=plain(metadata))
        (draft / RECORD).write_text(dump_recipe(recipe, self.path), "utf-8")
        (draft / REPORT).write_text(report(comparison, figures, self.path.resolve().name), "utf-8")


def file_names(labels: Iterable[str], ending: str) -> list[str]:
    """Names that stay inside a folder, and differ even where case is ignored."""
    names: dict[str, str] = {}
    for label in labels:
        # A cluster's locale may lack the label's letters.
        spelled = os.fsdecode(label.encode(sys.getfilesystemencoding(), "replace"))
        safe = re.sub(r"[^\w.]+", "-", spelled).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        name = stem = safe.strip("-.") or "entry"
        number = 1
        while name.casefold() in names:
            name = f"{stem}-{(number := number + 1)}"
        names[name.casefold()] = name + ending
    return list(names.values())


def _names_image(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff", ".zarr")


def _write_table(path: Path, header: list[str], rows: Iterable[Sequence[str | float]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if math.isnan(value) else f"{value:.8g}"
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))  # To a spreadsheet.
    return f"'{value}" if is_formula else value
