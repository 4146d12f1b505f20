"""The folder beside an output in which an unfinished run keeps what it has done.

It holds a lock, and a folder of parts that is named by the run's fingerprint.
"""

import errno
import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.io import MetadataValue, atomic_write
from refocal.io.atomic import DRAFT_PREFIX
from refocal.outputs.names import Outputs
from refocal.pipeline.plan import Plan, Resources
from refocal.pipeline.source import Source

_DIGITS = 8
"""Of the fingerprint. Windows ends a path at 260 characters."""
_ANY_RUN = "[0-9a-f]" * _DIGITS
_RETRY_SECONDS = 0.1
_CHOICES = "choices.json"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def claiming(outputs: Outputs) -> Iterator[None]:
    """Keeps other runs from an output. A failure leaves only what a later run can resume from."""
    try:
        with _locked(outputs.parts):
            try:
                yield
            finally:
                for folder in outputs.parts.glob(_ANY_RUN):
                    if not any(folder.glob("*.part")):
                        shutil.rmtree(folder, ignore_errors=True)
    except (OSError, RefocalError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not (isinstance(cause, OSError) and cause.errno in _NO_ROOM):
            raise
        raise RefocalError(
            f"{outputs.volume}: cannot be written ({cause.strerror}). "
            "Make room, and run the same command again."
        ) from cause


@contextmanager
def _locked(parts: Path) -> Iterator[None]:
    """The system frees the lock when its holder dies. The folders made for it go if left empty."""
    from filelock import FileLock, Timeout

    path, is_waiting = parts / ".lock", False
    made = [parts, *(folder for folder in parts.parents if not folder.exists())]
    lock = FileLock(path, timeout=0)
    while True:
        parts.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            if not is_waiting:
                logging.getLogger("refocal").warning("Waiting for the run that uses %s.", parts)
            is_waiting = True
            time.sleep(_RETRY_SECONDS)
        except FileNotFoundError:  # Its last holder has just removed the folder.
            continue
        except (OSError, NotImplementedError):  # Some network file systems have no locks.
            break
        else:
            if path.exists():
                break
            lock.release()
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes no open file. There, releasing it does.
            path.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def own_folder(parts: Path, fingerprint: str) -> Path:
    """Without the drafts of a killed run, and with what other recipes or inputs left deleted."""
    folder, drafts = parts / fingerprint[:_DIGITS], f"{DRAFT_PREFIX}*"
    for stale in {*parts.glob(_ANY_RUN), *parts.glob(drafts), *folder.glob(drafts)} - {folder}:
        shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    return folder


def remember_choices(folder: Path, plan: Plan) -> None:
    """Those that another start might make differently, and the parts would then not match."""
    setup = plan.setup
    found = {
        key: [getattr(setup.acquisition, key.removeprefix("input.")), setup.origins[key]]
        for key in ("input.first_focus_um", "input.z_direction")
        if key in setup.origins
    }
    with atomic_write(folder / _CHOICES) as draft:
        draft.write_text(json.dumps({"memory_gb": plan.memory_gb, "facts": found}))


def with_earlier_choices(
    parts: Path, fingerprint: Callable[[], str], source: Source, resources: Resources
) -> tuple[Source, Resources]:
    """Asks for the fingerprint, which reads all of the input, only if there is a run to resume."""
    if not any(parts.glob(_ANY_RUN)):
        return source, resources
    try:
        choices: dict[str, Any] = json.loads(
            (parts / fingerprint()[:_DIGITS] / _CHOICES).read_text()
        )
    except (OSError, ValueError):
        return source, resources
    facts = {key: MetadataValue(*fact) for key, fact in choices["facts"].items()}
    resources = replace(resources, memory_gb=resources.memory_gb or choices["memory_gb"])
    return replace(source, facts={**facts, **source.facts}), resources
