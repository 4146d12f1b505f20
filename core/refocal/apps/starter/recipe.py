"""The recipe that `refocal init` gives: what a file states, and a marked blank for the rest."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from refocal.apps.starter.calibration_frames import DARK, WHITE, neighbour
from refocal.apps.starter.lines import MARK, Line, quoted, written
from refocal.components import registry
from refocal.components.component import Component
from refocal.errors import RefocalError
from refocal.io import MetadataValue, Recording, output_stem
from refocal.io.metadata import Metadata, is_ordered
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel, RadialPsf
from refocal.optics.objective import MEDIA
from refocal.recipe.sections import DEFAULT_OPERATOR, DEFAULT_SOLVER, FORMAT_VERSION

_LISTED_POSITIONS = 12
_VARIES = "Differs within the file, so each part takes its own."


def starter_recipe(
    positions: Sequence[Recording], axes: str | None, given: Metadata, folder: Path | None
) -> tuple[str, list[str]]:
    """The text of a recipe that will lie in `folder`, and the keys that are left blank in it.

    What is `given` overrules the file.
    """
    image, path = positions[0], positions[0].path
    shared, own = _microscope(positions, given)
    model = _model(name.value) if (name := given.get("microscope.name")) else None
    operator = _operator(model)
    if WHITE in given and not (operator and "white" in operator.model_fields):
        raise RefocalError("--white: only a light field has one. For others, set camera.flat.")
    is_stack = model is None or "Z" in model.frame_axes
    question = next((one.question for one in positions if one.question), "")
    lines = [
        *_heading(positions, is_saved=folder is not None),
        Line(f"version: {FORMAT_VERSION}"),
        Line("input:"),
        Line(f"  path: {written(path, folder)}"),
        *([Line(f"  axes: {axes}")] if axes else []),
        *([Line("  axes:", question, "input.axes")] if question and is_stack else []),
        *(_geometry(positions) if is_stack else []),
        *([_pixel(image)] if model and model.needs_pixel_size and not is_stack else []),
        Line("  background: auto", "Or counts per pixel, or an image."),
        *(_camera(given, image, folder) if DARK in given or not is_stack else []),
        Line("microscope:"),
        *shared,
        *_channels(positions, own),
        *(_operator_lines(operator, given, image, folder) if operator else []),
        Line(f"solver: {DEFAULT_SOLVER}", "For the others and their keys: refocal plugins"),
        Line(
            f"output: {quoted(f'restored/{output_stem(path.absolute())}.ome.tif')}",
            "Relative to this recipe.",
        ),
    ]
    blanks = list(dict.fromkeys(line.blank for line in lines if line.blank))
    return "\n".join(map(str, lines)), blanks


def _heading(positions: Sequence[Recording], is_saved: bool) -> Iterator[Line]:
    start = "Complete" if is_saved else "Save this, complete"
    yield Line("", f"{start} each line marked {MARK}, then: refocal run RECIPE")
    for index, position in enumerate(positions[:_LISTED_POSITIONS]):
        t, c, z, y, x = position.shape
        name = f"Position {index}, {position.name}" if len(positions) > 1 else position.path.name
        yield Line("", f"{name}: {z} x {y} x {x} voxels, {c} channel(s), {t} time point(s)")
    if len(positions) > 1:
        yield Line("", f"All {len(positions)} are restored, unless input.positions picks some.")
    for note in dict.fromkeys(note for position in positions for note in position.notes):
        yield Line("", f"Note: {note}")


def _geometry(positions: Sequence[Recording]) -> Iterator[Line]:
    metadata = [position.metadata.get("input.voxel_um") for position in positions]
    voxels = {position.voxel_um for position in positions}
    # A single plane or row needs no size along its missing axis.
    lacking = any(
        size is None and count > 1
        for position in positions
        for size, count in zip(position.voxel_um, position.shape[2:], strict=True)
    )
    text = "  voxel_um:"
    if len(voxels) == 1 and metadata[0]:
        text += f" {json.dumps(metadata[0].value)}"
    if lacking:
        yield Line(text, "[focus step, y, x] in the specimen.", "input.voxel_um")
    elif len(voxels) == 1 and metadata[0]:
        yield Line(text, f"Focus step, y, x. From {metadata[0].origin}.")
    else:
        yield Line("  # voxel_um", _VARIES)
    travels = [entry.value for one in positions if (entry := one.metadata.get("input.travel_um"))]
    if not all(map(is_ordered, travels)):
        yield Line(
            "  even_steps: false",
            "The planes' positions are repeated or out of order, so a run is refused. "
            "Set this to true only if it is the positions that are wrong.",
        )
    elif travels:
        yield Line("  ", "The steps are uneven, so the planes' own positions are used.")
    if skew := positions[0].metadata.get("input.skew"):
        text = f"  skew: {{angle_deg: {skew.value.angle_deg:g}, along: {skew.value.along}}}"
        yield Line(text, f"The step above is the stage's. From {skew.origin}.")
        return
    yield Line(
        "  first_focus_um: auto",
        f"{MARK} if known: the first plane's focus, in stage travel from the coverslip.",
    )
    yield Line(
        "  z_direction: auto",
        f"{MARK} if known: into-sample or toward-coverslip. auto looks for both in the image; "
        "if a small or dim stack cannot tell, the run says what it assumes.",
    )


def _pixel(image: Recording) -> Line:
    if not all(pixel := image.voxel_um[1:]):
        return Line("  voxel_um:", "[null, y, x]: the pixel, in the specimen.", "input.voxel_um")
    origin = image.metadata["input.voxel_um"].origin
    return Line(f"  voxel_um: {json.dumps([None, *pixel])}", f"In the specimen. From {origin}.")


def _camera(given: Metadata, image: Recording, folder: Path | None) -> Iterator[Line]:
    yield Line("camera:")
    yield _frame(DARK, "A frame that was taken with no light.", given, image, folder)


def _model(name: str) -> type[PsfModel]:
    return registry.installed().components(PsfModel)[name]


def _required(component: type[Component]) -> dict[str, str]:
    fields = component.model_fields.items()
    return {key: field.description or "" for key, field in fields if field.is_required()}


def _microscope(
    positions: Sequence[Recording], given: Metadata
) -> tuple[list[Line], list[list[Line]]]:
    """The lines that all channels share, and those of each."""
    counts = {len(position.channels) for position in positions}
    # For each channel, its metadata wherever it is restored. Positions with unlike numbers of
    # channels cannot share a list of them, so theirs all count as one.
    metadata: list[list[dict[str, MetadataValue]]] = [
        [] for _ in range(max(counts) if len(counts) == 1 else 1)
    ]
    for position in positions:
        for c, channel in enumerate(position.channels):
            if not channel.transmitted:
                metadata[c % len(metadata)].append(position.metadata_for(c) | given)
    each = [dict(_optics(found, given)) if found else {} for found in metadata]
    restored = [lines for lines in each if lines] or [dict(_optics([given], given))]
    shared = {
        key: line
        for key, line in restored[0].items()
        if all(lines.get(key) == line for lines in restored)
        and not (len(restored) > 1 and key.endswith("_nm") and line.blank)
    }
    own = [[line for key, line in lines.items() if key not in shared] for lines in each]
    return [line.indented(2) for line in shared.values()], own


def _optics(metadata: Sequence[Metadata], given: Metadata) -> Iterator[tuple[str, Line]]:
    """A line for the name, for each key that the microscope cannot do without, and each given."""
    models = registry.installed().components(PsfModel).usable
    names = {entry.value for found in metadata if (entry := found.get("microscope.name"))}
    named = [models[name] for name in sorted(names & models.keys())]
    choices = f"One of {', '.join(models)}."
    if named:
        keys = {key: text for model in named for key, text in _required(model).items()}
    else:
        # What all the usual microscopes need, whichever this turns out to be.
        usual = [_required(model) for model in models.values() if issubclass(model, RadialPsf)]
        keys = min((keys for keys in usual if "emission_nm" in keys), key=len, default={})
        choices += " Some need more keys, which refocal init --microscope NAME lists."
    extra = [key.partition(".")[2] for key in given if key.startswith("microscope.")]
    described = {"name": choices, **keys}
    for key in dict.fromkeys([*described, *extra]):
        description = described.get(key, "")
        found = [each.get(f"microscope.{key}") for each in metadata]
        if key == "sample_index":
            description = f"The mounting medium: its refractive index, or {', '.join(MEDIA)}."
            description += " auto fits it to a stack."
        if key == "pinhole_au" and (size := metadata[0].get("microscope.physical_pinhole_um")):
            description += f" The file's {size.value:.3g} um at the pinhole itself does not fix it."
        if not all(entry and entry.value is not None for entry in found) or not found[0]:
            yield key, Line(f"{key}:", description, f"microscope.{key}")
        elif len({entry.value for entry in found if entry}) > 1:
            yield key, Line(f"# {key}", _VARIES)
        else:
            yield key, Line.stating(key, found[0])


def _channels(positions: Sequence[Recording], own: list[list[Line]]) -> Iterator[Line]:
    if len(own) == 1 and not own[0]:
        return
    yield Line("channels:", "Give one `action: copy` to pass it through, or `action: skip`.")
    for channel, lines in zip(positions[0].channels, own, strict=True):
        if lines:
            yield Line("  - microscope:", channel.name)
            yield from (line.indented(6) for line in lines)
        elif channel.transmitted:
            yield Line("  - action: copy", f"{channel.name} (transmitted light)")
        else:
            yield Line("  - {}", channel.name)


def _operator(model: type[PsfModel] | None) -> type[Operator[Any]] | None:
    """The operator for a microscope that the default one cannot use."""
    operators = registry.installed().components(Operator).usable  # type: ignore[type-abstract]
    if model is None or issubclass(model, operators[DEFAULT_OPERATOR].accepts):
        return None
    return next((each for each in operators.values() if issubclass(model, each.accepts)), None)


def _operator_lines(
    operator: type[Operator[Any]], given: Metadata, image: Recording, folder: Path | None
) -> Iterator[Line]:
    yield Line("operator:")
    yield Line(f"  name: {operator.name}", f"For its other keys: refocal plugins {operator.name}")
    for key, field in operator.model_fields.items():
        if (dotted := f"operator.{key}") == WHITE:
            yield _frame(WHITE, field.description, given, image, folder)
        elif dotted in given:
            yield Line.stating(key, given[dotted], folder).indented(2)
        elif field.is_required():
            yield Line(f"  {key}:", field.description or "", dotted)


def _frame(
    dotted: str, description: str | None, given: Metadata, image: Recording, folder: Path | None
) -> Line:
    """A white or dark frame. One that only looks right is offered, and not used unasked."""
    key = dotted.partition(".")[2]
    if dotted in given:
        return Line.stating(key, given[dotted], folder).indented(2)
    if file := neighbour(dotted, image):
        advice = "If this file beside the image is one, uncomment the line."
        return Line(f"  # {key}: {written(file, folder)}", f"{description} {advice}")
    return Line(f"  {key}:", f"{MARK} if you have one. {description}")
