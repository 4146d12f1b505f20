"""The folder beside an output in which an unfinished run keeps what it has done."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.files import Fact, whole
from refocal.pipeline.plan import Allowance, Plan
from refocal.pipeline.source import Source

_FINGERPRINT = re.compile(r"[0-9a-f]{24}")
_CHOICES = "choices.json"


@contextmanager
def unfinished(parts: Path, fingerprint: str) -> Iterator[Path]:
    """A folder that goes when the block succeeds. What other recipes or inputs left goes first."""
    folder = parts / fingerprint
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RefocalError(
            f"output: cannot write in {parts.parent} ({error.strerror}). Choose another folder."
        ) from error
    for other in parts.iterdir():
        if other != folder and _FINGERPRINT.fullmatch(other.name):
            shutil.rmtree(other, ignore_errors=True)
    try:
        yield folder
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        if not any(folder.glob("*.part")):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            parts.rmdir()


def remember_choices(folder: Path, plan: Plan) -> None:
    """Those that another start might make differently, and the parts would then not match."""
    setup = plan.setup
    found = {
        key: [getattr(setup.acquisition, key.removeprefix("input.")), setup.origins[key]]
        for key in ("input.first_focus_um", "input.z_direction")
        if key in setup.origins
    }
    with whole(folder / _CHOICES) as draft:
        draft.write_text(json.dumps({"memory_gb": plan.memory_gb, "facts": found}))


def with_earlier_choices(
    folder: Path, source: Source, allowance: Allowance
) -> tuple[Source, Allowance]:
    try:
        choices: dict[str, Any] = json.loads((folder / _CHOICES).read_text())
    except (OSError, ValueError):
        return source, allowance
    facts = {key: Fact(*fact) for key, fact in choices["facts"].items()}
    allowance = replace(allowance, memory_gb=allowance.memory_gb or choices["memory_gb"])
    return replace(source, facts={**facts, **source.facts}), allowance
