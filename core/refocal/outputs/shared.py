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
    typical_first,
    with_shared,
)
from refocal.io import atomic_write
from refocal.outputs.batch import Batch, Target
from refocal.outputs.failures import Failures
from refocal.outputs.names import read_keys
from refocal.outputs.provenance import digest, plugins
from refocal.pipeline.resolve import resolve
from refocal.pipeline.setup import Setup
from refocal.pipeline.workers import Workers
from refocal.recipe.dump import plain
from refocal.recipe.yaml_text import format_yaml

_DIGITS = 12
_METHOD = ("microscope", "camera", "channels", "operator", "solver")
"""The sections besides `input` on which estimates depend."""


class SharedEstimates:
    """One file for each instrument and recipe, written once and before any result that uses it.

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
            if self._workers and path not in self._tried and not path.exists():
                self._store(path, self._workers)
                self._tried.add(path)
        if not path.exists():
            return setup
        try:
            stored = plain(read_keys(path))["channels"]
            setup = with_shared(setup, {each["channel"]: each for each in stored})
            files = " and ".join(dict.fromkeys(each["estimated_on"] for each in stored))
            keys = dict.fromkeys(key for each in stored for key in _names(each))
        except (LookupError, TypeError, ValueError, RefocalError) as error:
            raise RefocalError(
                f"{path}: the batch's shared estimates cannot be read. Put the file back as it "
                "was, or delete it to have them estimated anew."
            ) from error
        note = f"The batch shares {', '.join(keys)}, as chosen on {files}."
        return replace(setup, findings=(*setup.findings, note))

    def _path(self, target: Target, setup: Setup) -> Path:
        recipe, folder = target.recipe, self._batch.marker.parent
        method = [recipe.input.but(path=None, positions=None)]
        method += [getattr(recipe, section) for section in _METHOD]
        others = target.hashes.of(recipe.but(input=method[0], truth=None), target.source)
        keys = plain([method, instrument(setup)], folder), list(others.values()), plugins()
        return folder / f".shared-estimates-{digest(keys)[:_DIGITS]}.yaml"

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
        members, found = self._members.get(path, []), dict[int, Shared]()
        indices = members[0][1] if members else {}
        stored = []
        # The clearest channel comes first, and gives the keys that all channels have in common.
        for index in sorted(indices, key=lambda it: -max(own[it] for _, own in members)):
            for number in typical_first([own[index] for _, own in members]):
                target = members[number][0]
                with suppress(RefocalError):  # The next file may serve.
                    setup = with_shared(resolve(target.recipe, replace(target.source)), found)
                    channels = tuple(each for each in setup.channels if each.index == index)
                    setup = replace(setup, channels=channels, copied=())
                    found[index] = workers.call(estimate_shared, setup, workers.resources)
                    name = target.label.replace(str(target.source.path), target.source.path.name)
                    stored.append({"channel": index, "estimated_on": name, **found[index]})
                    break
        if any(map(_names, stored)) and not path.exists():
            with atomic_write(path) as draft:
                draft.write_text(format_yaml({"channels": stored}), "utf-8")


def _names(entry: dict[str, Any]) -> list[str]:
    sections = (keys for keys in entry.values() if isinstance(keys, dict))
    return [key for keys in sections for key in keys if key != "held_out_seed"]
