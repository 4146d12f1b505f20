"""The estimates that a batch's files share, stored beside its outputs for files that come later."""

import threading
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.estimation.sharing import (
    Shared,
    contrast,
    estimate_shared,
    instrument,
    shown_direction,
    typical_first,
    with_shared,
)
from refocal.io import atomic_write
from refocal.outputs.batch import Batch, Target
from refocal.outputs.failures import Failures
from refocal.outputs.names import read_keys
from refocal.outputs.provenance import digest, plugins
from refocal.pipeline.resolve import DEFAULT, resolve
from refocal.pipeline.setup import FROM_DATA, Setup
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import plain
from refocal.recipe.yaml_text import format_yaml

DIRECTION_FILES = 3
"""How many more files are asked for the z direction, if the typical one does not show it."""
_DIGITS = 12
_METHOD = ("microscope", "camera", "channels", "operator", "solver")
"""The sections besides `input` on which estimates depend."""


def shared_path(batch: Batch, target: Target, what: str, given: object = None) -> Path:
    """The file for values that follow from a target's method and from what is `given`."""
    recipe, folder = target.recipe, batch.marker.parent
    method = [recipe.input.but(path=None, positions=None)]
    method += [getattr(recipe, section) for section in _METHOD]
    others = target.hashes.of(recipe.but(input=method[0], truth=None), target.source)
    keys = plain([method, given], folder), list(others.values()), plugins()
    return folder / f".shared-{what}-{digest(keys)[:_DIGITS]}.yaml"


class SharedEstimates:
    """One file for each instrument and recipe. A value in it precedes its use, and never changes.

    The file on which the values were found is then restored with them like any other. So no result
    depends on the order of the files, or on which run wrote it.
    """

    def __init__(self, batch: Batch, workers: Workers | None = None) -> None:
        """Without `workers`, it has only what is already stored."""
        self._batch, self._workers = batch, workers
        self._estimating, self._tried = threading.Lock(), set[Path]()

    def applied(self, target: Target, setup: Setup) -> Setup:
        """A resolved setup with its instrument's values, if it is one of a batch."""
        if not target.is_in_batch:
            return setup
        path = self._path(target, setup)
        with self._estimating:
            found, stored = _with_stored(setup, path)
            if self._workers and path not in self._tried:
                known = {each["channel"] for each in stored}
                missing = (each for each in setup.channels if each.index not in known)
                if not stored or any(contrast(setup, each) for each in missing):
                    self._store(path, self._workers)
                    self._tried.add(path)
                    found, _ = _with_stored(setup, path)
        return found

    def _path(self, target: Target, setup: Setup) -> Path:
        return shared_path(self._batch, target, "estimates", instrument(setup))

    @cached_property
    def _members(self) -> dict[Path, list[tuple[Target, dict[int, float]]]]:
        """Each instrument's targets, with their channels' contrasts."""
        members: dict[Path, list[tuple[Target, dict[int, float]]]] = {}
        for target in self._batch.targets(Failures(is_quiet=True)):
            with suppress(Exception):  # Its own run says what is wrong with it.
                setup = resolve(target.recipe, target.source)
                contrasts = {each.index: contrast(setup, each) for each in setup.channels}
                closed = replace(target, source=replace(target.source))
                members.setdefault(self._path(target, setup), []).append((closed, contrasts))
        return members

    def _store(self, path: Path, workers: Workers) -> None:
        """Estimates each channel on a file of its own, as a control may lack one stain."""
        members, earlier = self._members.get(path, []), _read(path)
        found = {each["channel"]: each for each in earlier}
        indices = [index for index in members[0][1] if index not in found] if members else []
        # The clearest channel comes first, and gives the keys that all channels have in common.
        for index in sorted(indices, key=lambda it: -max(own[it] for _, own in members)):
            lit = [members[n][0] for n in typical_first([own[index] for _, own in members])]
            for target in lit:
                with suppress(RefocalError):  # The next file may serve.
                    others = [each for each in lit if each is not target]
                    keys = _estimated(target, others, index, found, workers)
                    name = target.label.replace(str(target.source.path), target.source.path.name)
                    late = {"added_later": True} if earlier else {}
                    found[index] = {"channel": index, "estimated_on": name, **late, **keys}
                    break
        is_news = len(found) > len(earlier) and any(map(_names, found.values()))
        if is_news and len(_read(path)) == len(earlier):  # Another run may have been quicker.
            with atomic_write(path) as draft:
                draft.write_text(format_yaml({"channels": list(found.values())}), "utf-8")


def _estimated(
    target: Target, others: list[Target], index: int, found: dict[int, Shared], workers: Workers
) -> Shared:
    """A channel's values on one file. Others tell the z direction, if that one cannot."""

    def alone(target: Target) -> Setup:
        setup = with_shared(resolve(target.recipe, replace(target.source)), found)
        channels = tuple(each for each in setup.channels if each.index == index)
        return replace(setup, channels=channels, copied=())

    setup, resources = alone(target), workers.resources
    keys = workers.call(estimate_shared, setup, resources)
    if keys["direction_origin"] != DEFAULT:
        return keys
    tallest = sorted(others, key=lambda each: -replace(each.source).recording.shape[2])
    for other in tallest[:DIRECTION_FILES]:
        with suppress(RefocalError):
            if direction := workers.call(shown_direction, alone(other), resources):
                if direction != keys["input"]["z_direction"]:
                    turned = replace(setup.acquisition, z_direction=direction)
                    setup = replace(setup, acquisition=turned)
                    keys = workers.call(estimate_shared, setup, resources)
                return keys | {"input": {"z_direction": direction}, "direction_origin": FROM_DATA}
    return keys


def _read(path: Path) -> list[Shared]:
    return list(plain(read_keys(path))["channels"]) if path.exists() else []


def _with_stored(setup: Setup, path: Path) -> tuple[Setup, list[Shared]]:
    """The setup with the stored values and a note of them, and all that is stored."""
    try:
        if not (stored := _read(path)):
            return setup, []
        channels = {each.index: each for each in setup.channels}
        # Files in which a channel is empty may have been finished before it had values.
        used = [
            each
            for each in stored
            if not each.get("added_later") or contrast(setup, channels[each["channel"]])
        ]
        setup = with_shared(setup, {each["channel"]: each for each in used})
        files = " and ".join(dict.fromkeys(each["estimated_on"] for each in used))
        keys = dict.fromkeys(key for each in used for key in _names(each))
        notes = [f"The batch shares {', '.join(keys)}, as chosen on {files}."]
        if any(each["direction_origin"] == DEFAULT for each in used):
            notes.append(
                "The batch does not show its z direction, so it is taken to run into the sample. "
                "If it does not, give input.z_direction."
            )
    except (AttributeError, LookupError, TypeError, ValueError, RefocalError) as error:
        raise RefocalError(
            f"{path}: the batch's shared estimates cannot be read. Put the file back as it "
            "was, or delete it to have them estimated anew."
        ) from error
    return replace(setup, findings=(*setup.findings, *notes)), stored


def _names(entry: dict[str, Any]) -> list[str]:
    sections = (keys for keys in entry.values() if isinstance(keys, dict))
    return [key for keys in sections for key in keys if key not in ("held_out_seed", "fit")]
