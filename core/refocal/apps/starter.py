"""The recipe that `refocal init` prints: what a file states, and a marked blank for the rest."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from refocal.components import registry
from refocal.components.component import Component
from refocal.io import MetadataValue, Recording, open_positions, output_stem
from refocal.io.metadata import is_ordered
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel, RadialPsf
from refocal.optics.objective import MEDIA
from refocal.recipe.sections import DEFAULT_OPERATOR, DEFAULT_SOLVER, FORMAT_VERSION

MARK = "FILL IN"
_COMMENT_COLUMN = 34
_WIDTH = 100
_LISTED_POSITIONS = 12
_VARIES = "Differs within the file, so each part takes its own."


@dataclass(frozen=True)
class _Line:
    text: str
    comment: str = ""
    blank: str = ""
    """The key that the user has to fill in here."""


def starter_recipe(
    path: Path, microscope: str | None = None, axes: str | None = None
) -> tuple[str, list[str]]:
    """The recipe's text, and the keys that are left blank in it."""
    positions = open_positions(path, axes)
    shared, own = _microscope(positions, microscope)
    model = _model(microscope) if microscope else None
    is_stack = model is None or "Z" in model.frame_axes
    question = next((one.question for one in positions if one.question), "")
    lines = [
        *_heading(positions),
        _Line(f"version: {FORMAT_VERSION}"),
        _Line("input:"),
        # Absolute, as nothing tells where this text will be saved.
        _Line(f"  path: {_quoted(path.absolute())}"),
        *([_Line(f"  axes: {axes}")] if axes else []),
        *([_Line("  axes:", question, "input.axes")] if question and is_stack else []),
        *(_geometry(positions) if is_stack else []),
        _Line("  background: auto", "Or counts per pixel, or an image."),
        _Line("microscope:"),
        *shared,
        *_channels(positions, own),
        *_operator(model),
        _Line(f"solver: {DEFAULT_SOLVER}", "For the others and their keys: refocal plugins"),
        _Line(
            f"output: {_quoted(f'restored/{output_stem(path.absolute())}.ome.tif')}",
            "Relative to this recipe.",
        ),
    ]
    blanks = list(dict.fromkeys(line.blank for line in lines if line.blank))
    return "\n".join(map(_rendered, lines)), blanks


def _heading(positions: Sequence[Recording]) -> Iterator[_Line]:
    yield _Line("", f"Save this, complete each line marked {MARK}, then: refocal run RECIPE")
    for index, position in enumerate(positions[:_LISTED_POSITIONS]):
        t, c, z, y, x = position.shape
        name = f"Position {index}, {position.name}" if len(positions) > 1 else position.path.name
        yield _Line("", f"{name}: {z} x {y} x {x} voxels, {c} channel(s), {t} time point(s)")
    if len(positions) > 1:
        yield _Line("", f"All {len(positions)} are restored, unless input.positions picks some.")
    for note in dict.fromkeys(note for position in positions for note in position.notes):
        yield _Line("", f"Note: {note}")


def _geometry(positions: Sequence[Recording]) -> Iterator[_Line]:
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
        yield _Line(text, "[focus step, y, x] in the specimen.", "input.voxel_um")
    elif len(voxels) == 1 and metadata[0]:
        yield _Line(text, f"Focus step, y, x. From {metadata[0].origin}.")
    else:
        yield _Line("  # voxel_um", _VARIES)
    travels = [entry.value for one in positions if (entry := one.metadata.get("input.travel_um"))]
    if not all(map(is_ordered, travels)):
        yield _Line(
            "  even_steps: false",
            "The planes' positions are repeated or out of order, so a run is refused. "
            "Set this to true only if it is the positions that are wrong.",
        )
    elif travels:
        yield _Line("  ", "The steps are uneven, so the planes' own positions are used.")
    yield _Line(
        "  first_focus_um: auto",
        f"{MARK} if known: the first plane's focus, in stage travel from the coverslip.",
    )
    yield _Line(
        "  z_direction: auto",
        f"{MARK} if known: into-sample or toward-coverslip. auto looks for both in the image; "
        "if a small or dim stack cannot tell, the run says what it assumes.",
    )


def _model(name: str) -> type[PsfModel]:
    return registry.installed().components(PsfModel)[name]


def _required(component: type[Component]) -> dict[str, str]:
    fields = component.model_fields.items()
    return {key: field.description or "" for key, field in fields if field.is_required()}


def _microscope(
    positions: Sequence[Recording], chosen: str | None
) -> tuple[list[_Line], list[list[_Line]]]:
    """The lines that all channels share, and those of each."""
    given = {"microscope.name": MetadataValue(chosen, "the command line")} if chosen else {}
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
    each = [dict(_optics(found)) if found else {} for found in metadata]
    restored = [lines for lines in each if lines] or [dict(_optics([given]))]
    shared = {
        key: line
        for key, line in restored[0].items()
        if all(lines.get(key) == line for lines in restored)
        and not (len(restored) > 1 and key.endswith("_nm") and line.blank)
    }
    own = [[line for key, line in lines.items() if key not in shared] for lines in each]
    return [_indented(line, 2) for line in shared.values()], own


def _optics(metadata: Sequence[dict[str, MetadataValue]]) -> Iterator[tuple[str, _Line]]:
    """A line for the name and for each key that the named microscope cannot do without."""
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
    for key, description in {"name": choices, **keys}.items():
        found = [each.get(f"microscope.{key}") for each in metadata]
        if key == "sample_index":
            description = f"The mounting medium: its refractive index, or {', '.join(MEDIA)}."
            description += " auto fits it to a stack."
        if key == "pinhole_au" and (size := metadata[0].get("microscope.physical_pinhole_um")):
            description += f" The file's {size.value:.3g} um at the pinhole itself does not fix it."
        if not all(entry and entry.value is not None for entry in found) or not found[0]:
            yield key, _Line(f"{key}:", description, f"microscope.{key}")
        elif len({entry.value for entry in found if entry}) > 1:
            yield key, _Line(f"# {key}", _VARIES)
        else:
            value = found[0].value
            text = f"{value:.5g}" if isinstance(value, float) else value
            yield key, _Line(f"{key}: {text}", f"From {found[0].origin}.")


def _channels(positions: Sequence[Recording], own: list[list[_Line]]) -> Iterator[_Line]:
    if len(own) == 1 and not own[0]:
        return
    yield _Line("channels:", "Give one `action: copy` to pass it through, or `action: skip`.")
    for channel, lines in zip(positions[0].channels, own, strict=True):
        if lines:
            yield _Line("  - microscope:", channel.name)
            yield from (_indented(line, 6) for line in lines)
        elif channel.transmitted:
            yield _Line("  - action: copy", f"{channel.name} (transmitted light)")
        else:
            yield _Line("  - {}", channel.name)


def _operator(model: type[PsfModel] | None) -> Iterator[_Line]:
    """The operator's lines, if the default operator cannot use this microscope."""
    operators = registry.installed().components(Operator).usable  # type: ignore[type-abstract]
    if model is None or issubclass(model, operators[DEFAULT_OPERATOR].accepts):
        return
    for name, operator in operators.items():
        if issubclass(model, operator.accepts):
            yield _Line("operator:")
            yield _Line(f"  name: {name}", f"For its other keys: refocal plugins {name}")
            for key, description in _required(operator).items():
                yield _Line(f"  {key}:", description, f"operator.{key}")
            return


def _indented(line: _Line, spaces: int) -> _Line:
    return _Line(" " * spaces + line.text, line.comment, line.blank)


def _quoted(value: object) -> str:
    text = str(value)
    if re.fullmatch(r"[\w./-]+", text, re.ASCII):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _rendered(line: _Line) -> str:
    # Names come from the file, and a line break in one would otherwise end the comment.
    comment = "".join(letter if letter.isprintable() else " " for letter in line.comment)
    if line.blank:
        comment = f"{MARK}. {comment}"
    column = _COMMENT_COLUMN if line.text else 0
    rows = textwrap.wrap(comment, _WIDTH - column - 2, break_on_hyphens=False)
    if not rows:
        return line.text
    start = f"{line.text}  " if line.text else ""
    return start.ljust(column) + f"\n{' ' * column}".join(f"# {row}" for row in rows)
