"""What the panel of runs says."""

from collections.abc import Sequence

import numpy as np

from refocal import Floats, Output, PsfView, Scene
from refocal_napari.display import PREVIEW

BUTTONS = (
    {
        "Draw box": "Drag out the part to preview. Without one, it is the middle of the view.",
        "Preview": "Restores the box: at once with the nominal optics, then as Run will.",
        "Run": "Restores the whole image, and writes it with a record of the run.",
    },
    {
        "Residual": "The data less what the result predicts.",
        "PSF": "The image of a point, with the optics that were used.",
        "Wavefront": "How the real optics depart from the stated ones.",
    },
    {
        "Load recipe…": "Fills the form from a recipe or a run record.",
        "Save recipe…": "Writes the form as a recipe for `refocal run`.",
        "Run on folder…": "Restores each file of this kind in a folder, with this form.",
    },
)
"""Each row's titles, with their tips."""
STARTING = "Preparing the preview."
ESTIMATING = "Finding the background, the geometry, the optics and the weight."
NOMINAL_SHOWN = "This is with the nominal optics. Now finding what the full run will choose."
PREVIEWED = "This preview has the choices that the full run will make."
OUTDATED = "The form has changed since this preview."
RESIDUAL = "The residual, from -5 (blue) to 5 (red) times the noise. A good fit leaves speckle."
MOST_WARNINGS = 5


def solving(role: str, passes: int, name: str) -> str:
    if role != PREVIEW:
        return f"Restoring {name}."
    return f"Previewing with {'the nominal optics' if passes == 1 else "the full run's choices"}."


def finished(outputs: Sequence[Output] | None, is_saved: bool) -> str:
    if outputs is None:
        return PREVIEWED
    if len(outputs) > 1:
        return f"Wrote {len(outputs)} results to {outputs[0].path.parent}."
    record = outputs[0].record
    iterations, misfit = _short(record["iterations"]), _short(record["misfit"])
    done = f"Restored in {iterations} iterations, with a misfit of {misfit}."
    if is_saved:
        return f"{done} Wrote {outputs[0].path}."
    return f"{done} It is not saved: save the layer, or give an output and run again."


def failure(message: str) -> str:
    """An error without the remedy that only the command has."""
    return message.replace("give --overwrite to replace it", "move that file away")


def notes(scene: Scene, known: Sequence[str]) -> str:
    """What was estimated, and what had to be assumed besides the `known` notes."""
    pairs = [f"{key.rpartition('.')[2]} {_short(value)}" for key, value in scene.estimated.items()]
    lines = [note for note in scene.notes if note not in known]
    return "\n".join([*lines, *[f"Estimated: {', '.join(pairs)}."] * bool(pairs)])


def psf(view: PsfView) -> str:
    if not view.widths_um:
        return f"{view.title}."
    return "{}: {:.3g} x {:.3g} x {:.3g} um at half maximum (z, y, x).".format(
        view.title, *view.widths_um
    )


def wavefront(waves: Floats | None, departures: Sequence[str]) -> str:
    if waves is None:
        return "\n".join(["The wavefront is flat: no aberration was given or found.", *departures])
    most = f"{np.nanmax(np.abs(waves)):.2g}"
    return "\n".join([f"The wavefront, from -{most} (blue) to {most} (red) waves.", *departures])


def _short(value: object) -> str:
    if isinstance(value, list):
        return " / ".join(map(_short, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
