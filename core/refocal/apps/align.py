"""Measuring the map between channels from a recording of beads, and writing it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refocal.apps.psf import RECIPE_SUFFIXES
from refocal.errors import RefocalError
from refocal.estimation.alignment import Beads, MeasuredMap, find_beads, measure_map
from refocal.io import Recording, atomic_write, output_stem
from refocal.model.geometry import Acquisition
from refocal.outputs.names import Inputs, named_inputs
from refocal.outputs.ownership import check_own, text_mark
from refocal.pipeline.resolve import channel_actions
from refocal.pipeline.source import sources
from refocal.recipe.dump import plain
from refocal.recipe.load import load_recipe
from refocal.recipe.yaml_text import format_yaml


def align_channels(
    source: str,
    overrides: Sequence[str] = (),
    reference: int = 0,
    output: Path | None = None,
    overwrite: bool = False,
) -> tuple[dict[int, MeasuredMap], Acquisition, Path]:
    """Writes the file for `input.alignment`. It returns the maps, the sampling and its path."""
    file = Path(source)
    is_recipe = file.suffix.lower() in RECIPE_SUFFIXES and not file.is_dir()
    recipe = load_recipe(source if is_recipe else {"input": {"path": file}}, overrides)
    recordings = [each.recording for each in sources(recipe)[0]]
    first = recordings[0]
    used = [c for c, action in enumerate(channel_actions(recipe, first)) if action == "restore"]
    if len(used) < 2:
        raise RefocalError(
            f"{first.path}: has one fluorescent channel, so there is nothing to align. Record the "
            "beads in every colour, or name the file's axes with --set input.axes=ZCYX."
        )
    if reference not in used:
        raise RefocalError(f"--reference: give one of the channels {', '.join(map(str, used))}.")
    if first.question:
        raise RefocalError(f"{first.path}: {first.question}")
    if any(each.shape[1:] != first.shape[1:] for each in recordings):
        raise RefocalError(f"{first.path}: its positions differ in size. Set input.positions.")
    sizes = zip(recipe.input.voxel_um or (None,) * 3, first.voxel_um, strict=True)
    step, height, width = (own or stated for own, stated in sizes)
    acquisition = Acquisition(first.shape[2:], (step, height, width))
    spacing = np.array(acquisition.spacing_um)

    output = (output or Path(f"{output_stem(first.path)}-alignment.yaml")).absolute()
    inputs = [file, *first.files, *named_inputs(recipe.but(input=recipe.input.but(alignment=None)))]
    Inputs(inputs).protect([output], "command", "Choose another name with --output.")
    mark = f"refocal align, from {plain(first.path.absolute(), output.parent)!a}"
    if output.is_dir():
        raise RefocalError(f"--output: {output} is a folder. Name a file.")
    if not overwrite:
        check_own([output], lambda path: text_mark(path) == mark, "`align`, for these beads,")

    beads = {channel: [_beads(each, channel) for each in recordings] for channel in used}
    maps = {}
    for channel in (each for each in used if each != reference):
        fields = list(zip(beads[reference], beads[channel], strict=True))
        try:
            maps[channel] = measure_map(fields, acquisition.shape, spacing)
        except RefocalError as error:
            raise RefocalError(
                f"{first.path}: in channels {reference} and {channel}, {error} "
                "Record sparse beads that glow in every colour."
            ) from None
    listed = [plain(maps[c].map) if c in maps else None for c in range(len(first.channels))]
    with atomic_write(output) as draft:
        draft.write_text(f"# {mark}\n" + format_yaml({"alignment": listed}), "utf-8")
    return maps, acquisition, output


def _beads(recording: Recording, channel: int) -> Beads:
    stack = recording.read(0, channel).astype(np.float32)
    return find_beads(np.nan_to_num(stack, copy=False, posinf=0, neginf=0))
