"""The files of a comparison. They replace an earlier comparison's, and nothing else."""

import csv
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from refocal.comparison.charts import Plate
from refocal.comparison.planning import Contest
from refocal.comparison.report import report
from refocal.comparison.results import Comparison
from refocal.errors import RefocalError
from refocal.files import output_stem, whole, write_volume
from refocal.pipeline.outputs import Inputs, check_writable, named_inputs, read_record
from refocal.pipeline.provenance import plugins, versions
from refocal.recipe.dump import dump_recipe, plain

REPORT, METRICS, MEASURES, RECORD = "report.html", "metrics.csv", "figures.csv", "compare.run.yaml"
MAX_NAME_BYTES = 100


@dataclass(frozen=True)
class Folder:
    path: Path
    volumes: list[str]
    pictures: list[str]
    inputs: Inputs

    @classmethod
    def of(cls, contest: Contest, recipe_file: Path | None) -> "Folder":
        """Refuses, before any work is done, a folder in which something would be lost."""
        recipe, recording = contest.recipe, contest.setups[0].recording
        home = recipe_file.absolute().parent if recipe_file else Path.cwd()
        path = recipe.output or home / "comparison"
        if not path.is_dir():  # A recipe for `run` may have gained its entries later.
            path = path.with_name(output_stem(path)) if _names_image(path) else path
        inputs = [*named_inputs(recipe), *(recording.files if recipe.input.path else ())]
        if recipe_file and not read_record(recipe_file):
            inputs.append(recipe_file)
        volumes = file_names((each.label for each in contest.contenders), ".ome.tif")
        pictures = file_names((figure.name for figure in recipe.figures), ".png")
        folder = cls(path, volumes, pictures, Inputs(inputs))
        folder._check()
        return folder

    @property
    def names(self) -> list[str]:
        """In the order in which they appear. A report stands only beside all of its files."""
        tables = [METRICS] * bool(self.volumes) + [MEASURES] * bool(self.pictures)
        return [RECORD, *self.volumes, *self.pictures, *tables, REPORT]

    def write(self, comparison: Comparison, plates: Sequence[Plate]) -> None:
        self._check()
        if not self.path.exists():
            with whole(self.path) as draft:
                draft.mkdir()
                self._fill(draft, comparison, plates)
            return
        with tempfile.TemporaryDirectory(prefix=".refocal-draft-", dir=self.path) as beside:
            self._fill(Path(beside), comparison, plates)
            for name in reversed(self._earlier()):
                if not self.inputs.changed_by(self.path / name):
                    (self.path / name).unlink(missing_ok=True)
            for name in self.names:
                Path(beside, name).replace(self.path / name)

    def _earlier(self) -> list[str]:
        """The files that the record in the folder says a comparison wrote there."""
        section = (read_record(self.path / RECORD) or {}).get("record")
        listed = section.get("files") if isinstance(section, dict) else None
        present = {entry.name for entry in self.path.glob("*") if entry.is_file()}
        return [name for name in map(str, listed or ()) if name in present]

    def _check(self) -> None:
        check_writable(self.path)
        earlier = self._earlier()
        for name in self.names:
            if source := self.inputs.changed_by(self.path / name):
                raise RefocalError(
                    f"output: writing {self.path / name} would change {source}, which is an input "
                    "of this comparison. Choose another folder."
                )
            if os.path.lexists(self.path / name) and name not in earlier:
                raise RefocalError(
                    f"output: {self.path / name} exists, and no earlier comparison lists it as its "
                    "own. Choose another folder, or move it away."
                )

    def _fill(self, draft: Path, comparison: Comparison, plates: Sequence[Plate]) -> None:
        grid, outcomes = comparison.grid, comparison.outcomes
        for name, outcome in zip(self.volumes, outcomes, strict=True):
            write_volume(draft / name, outcome.volume, grid.voxel_um)
        for name, plate in zip(self.pictures, plates, strict=True):
            (draft / name).write_bytes(plate.png)
        if outcomes:
            rows = (
                (outcome.label, *row)
                for outcome in outcomes
                for row in zip(*outcome.history.values(), strict=True)
            )
            _write_table(draft / METRICS, ["label", *outcomes[0].history], rows)
        if plates:
            found = ((each.name, *pair) for each in plates for pair in each.measures.items())
            _write_table(draft / MEASURES, ["figure", "measure", "value"], found)
        section = {
            "origin_um": grid.origin_um,
            "voxel_um": grid.voxel_um,
            "files": self.names,
            "versions": versions(),
            "plugins": plugins(),
        }
        recipe = comparison.recipe.but(output=self.path, record=plain(section))
        (draft / RECORD).write_text(dump_recipe(recipe, self.path), "utf-8")
        (draft / REPORT).write_text(report(comparison, plates, self.path.resolve().name), "utf-8")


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
        return f"{value:.8g}"
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))  # To a spreadsheet.
    return f"'{value}" if is_formula else value
