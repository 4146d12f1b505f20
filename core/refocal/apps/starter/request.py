"""What `refocal init` is asked for, and the file that it writes."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from refocal.apps.starter.calibration_frames import DARK, WHITE, check_frame
from refocal.apps.starter.imported_settings import USUAL_NAMES, imported_settings, is_settings
from refocal.apps.starter.recipe import starter_recipe
from refocal.errors import RefocalError
from refocal.io import MetadataValue, atomic_write, open_positions
from refocal.io.metadata import Metadata
from refocal.outputs.names import Inputs

LIGHT_FIELD = "light-field"


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    image: Path
    microscope: str | None = None
    axes: str | None = None
    white: Path | None = None
    dark: Path | None = None
    settings: Path | None = None
    output: Path | None = None
    overwrite: bool = False

    def start(self) -> tuple[str, list[str]]:
        """The recipe and its blank keys. It is written to the output, if there is one."""
        given, positions = self._given(), open_positions(self.image, self.axes)
        frames = [given[key].value for key in (WHITE, DARK) if key in given]
        for frame in frames:
            check_frame(frame, positions[0])
        folder = self.output and self.output.absolute().parent
        text, blanks = starter_recipe(positions, self.axes, given, folder)
        if self.output:
            files = [file for position in positions for file in position.files]
            self._write(self.output, text, [*files, *frames, *filter(None, [self.settings])])
        if self.microscope == LIGHT_FIELD and not self.settings:
            for file in filter(is_settings, map(self.image.absolute().with_name, USUAL_NAMES)):
                logging.getLogger("refocal").warning(
                    "%s holds a light field's optics. Give it as --settings to import them.", file
                )
        return text, blanks

    def _given(self) -> Metadata:
        if self.settings and self.microscope not in (None, LIGHT_FIELD):
            raise RefocalError(f"--settings: are those of a {LIGHT_FIELD}. Leave out --microscope.")
        name = self.microscope or (LIGHT_FIELD if self.settings or self.white else None)
        typed = {"microscope.name": name, WHITE: self.white, DARK: self.dark}
        given = imported_settings(self.settings) if self.settings else {}
        return given | {key: MetadataValue(v, "the command line") for key, v in typed.items() if v}

    def _write(self, path: Path, text: str, inputs: list[Path]) -> None:
        if path.suffix.lower() not in (".yaml", ".yml") or path.is_dir():
            raise RefocalError(f"--output: {path} is to hold the recipe. Name a file in .yaml.")
        Inputs(inputs).protect([path], "command")
        if os.path.lexists(path) and not self.overwrite:
            raise RefocalError(
                f"--output: {path} exists, and may have been edited. It is kept. "
                "Choose another name, or give --overwrite to replace it."
            )
        with atomic_write(path) as draft:
            draft.write_text(text + "\n", "utf-8")
