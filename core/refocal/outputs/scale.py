"""The scale of a result in uint16. It clips nothing, and a batch shares it where it can."""

import logging
import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from refocal.estimation.reference_frame import reference_time
from refocal.io import atomic_write
from refocal.io.recording import Pixels
from refocal.outputs.batch import Batch, Target
from refocal.outputs.failures import Failures
from refocal.outputs.names import read_keys, section
from refocal.outputs.shared import shared_path
from refocal.pipeline.resolve import resolve
from refocal.recipe.yaml_text import format_yaml

KEY = "counts_per_unit"
MOST_COUNTS = 2**16 - 1
HEADROOM = 4
"""How much brighter than a batch's first result another may be. Fine detail gains the most."""


class Scales:
    """Chooses each result's counts per unit: a power of two, so that dividing by it is exact."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._choosing = batch, threading.Lock()

    def brightest(self) -> tuple[int, Target] | None:
        """The target to restore first, with its number, if a batch has yet to get its scale."""
        recipe = self._batch.recipes[0]
        if recipe.output_dtype != "uint16" or recipe.input.simulate:
            return None
        found, highest = None, -math.inf
        for number, target in enumerate(self._batch.targets(Failures(is_quiet=True))):
            if not target.is_in_batch or self._given(target):
                return None
            with suppress(Exception):  # Its own run says what is wrong with it.
                if (height := _raw_height(target)) > highest:
                    found = number, replace(target, source=replace(target.source))
                    highest = height
        return found

    def chosen(self, target: Target, planes: Iterable[Pixels]) -> tuple[float | None, list[str]]:
        """The scale for a result's planes, or None for float32, and any note on it."""
        if target.recipe.output_dtype != "uint16":
            return None, []
        extremes = np.array([(plane.min(), plane.max()) for plane in planes], float)
        lowest, peak = float(extremes.min()), float(extremes.max())
        own, notes = own_scale(target.label, lowest, peak)
        if own is None:
            return None, notes
        with self._choosing:
            given = self._given(target)
            if not given and target.is_in_batch and peak > 0:
                given = own / HEADROOM
                with atomic_write(self._path(target)) as draft:
                    draft.write_text(format_yaml({KEY: given}), "utf-8")
        if not given or (peak * given <= MOST_COUNTS and lowest * given >= -0.5):
            return given or own, []
        whose = "recorded" if _scale_in(section(target.repeats)) else "batch's"
        return own, _warned(
            f"{target.label}: the {whose} {given:g} counts per unit would clip this result, so it "
            f"has {own:g}. Divide each file by its record.{KEY} before you compare them."
        )

    def _given(self, target: Target) -> float | None:
        """The scale of the record that is repeated, or else the one that the batch has stored."""
        if (recorded := _scale_in(section(target.repeats))) or not target.is_in_batch:
            return recorded
        return _scale_in(read_keys(self._path(target)))

    def _path(self, target: Target) -> Path:
        return shared_path(self._batch, target, "scale")


def own_scale(label: str, lowest: float, peak: float) -> tuple[float | None, list[str]]:
    """The largest scale that holds these values, or else None and a note of why."""
    scale = 2.0 ** math.floor(math.log2(MOST_COUNTS / peak)) if 0 < peak < math.inf else 1.0
    if math.isfinite(peak) and lowest * scale >= -0.5:
        return scale, []
    return None, _warned(
        f"{label}: the result runs from {lowest:.4g} to {peak:.4g}, which uint16 "
        "cannot hold without clipping. It is written as float32."
    )


def _scale_in(keys: dict[str, object]) -> float | None:
    with suppress(ValueError):  # The file may have been edited.
        if 0 < (scale := float(str(keys.get(KEY)))) < math.inf:
            return scale
    return None


def _raw_height(target: Target) -> float:
    """How far the brightest pixel of a reference frame rises above the darkest of its plane."""
    setup = resolve(target.recipe, target.source)
    recording, heights = setup.recording, [0.0]
    for c in setup.written:
        time = reference_time(recording, c, setup.times)
        for z in range(recording.shape[2])[setup.planes]:
            plane = recording.read(time, c, (slice(z, z + 1),))
            heights.append(float(plane.max()) - float(plane.min()))
    return float(np.nanmax(heights))


def _warned(note: str) -> list[str]:
    logging.getLogger("refocal").warning("%s", note)
    return [note]
